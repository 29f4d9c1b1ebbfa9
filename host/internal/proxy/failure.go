package proxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/policyhost/policyhost/host/internal/peers"
)

const (
	shortWait = time.Second
	// codeClientGone is, by convention, what logs show when nobody was left to answer.
	codeClientGone = 499
)

// failure is an answer of the gateway's own. Callers need no credentials to get
// one, so it names no backend; /status does.
type failure struct {
	code       int
	message    string
	retryAfter time.Duration
	unanswered bool // it stands in for a backend's answer
}

func unavailable(message string) *failure {
	return &failure{code: http.StatusServiceUnavailable, message: message, retryAfter: shortWait, unanswered: true}
}

func tooMany(message string) *failure {
	return &failure{code: http.StatusTooManyRequests, message: message, retryAfter: shortWait}
}

// unavailable explains why no backend is left to try.
func (x *exchange) unavailable(snapshot *peers.Snapshot) *failure {
	switch {
	case len(snapshot.Peers) == 0:
		return unavailable("the gateway has no access to this cluster yet")
	case snapshot.Best == peers.Excluded:
		return unavailable("the gateway knows no API server: its upstream address leads back to itself, in a loop")
	case x.cause == causeNotReady:
		return unavailable("no API server that answers is ready")
	case x.topic == topicResource && slices.ContainsFunc(snapshot.Peers, func(p peers.Peer) bool { return x.listedBy(snapshot, &p) }):
		return unavailable(fmt.Sprintf("no API server that serves %s is available", x.subject()))
	}
	return unavailable("no API server is available")
}

// subject names what the request is about.
func (x *exchange) subject() string {
	if x.topic != topicResource {
		return strconv.Quote(x.r.URL.Path)
	}
	return strconv.Quote(path.Join(x.info.APIGroup, x.info.APIVersion, x.info.Resource, x.info.Subresource))
}

// fail answers the client. It returns nil, for callers that return a reply.
func (x *exchange) fail(f *failure) *reply {
	if f.unanswered {
		x.h.traffic.proxyErrors.Add(1)
	}
	x.answered(f.code)
	WriteStatus(x.w, f.code, f.message, f.retryAfter)
	return nil
}

// WriteStatus answers with a Status, and with Retry-After if wait is not zero.
func WriteStatus(w http.ResponseWriter, code int, message string, wait time.Duration) {
	status := metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure,
		Code:     int32(code),
		Reason:   reasonFor(code),
		Message:  message,
	}
	if wait > 0 {
		seconds := int32((wait + time.Second - 1) / time.Second)
		status.Details = &metav1.StatusDetails{RetryAfterSeconds: seconds}
		w.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-cache, private")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(&status) // only the client can make it fail
}

func reasonFor(code int) metav1.StatusReason {
	switch code {
	case http.StatusBadRequest, http.StatusMisdirectedRequest:
		return metav1.StatusReasonBadRequest
	case http.StatusUnauthorized:
		return metav1.StatusReasonUnauthorized
	case http.StatusForbidden:
		return metav1.StatusReasonForbidden
	case http.StatusTooManyRequests:
		return metav1.StatusReasonTooManyRequests
	case http.StatusServiceUnavailable:
		return metav1.StatusReasonServiceUnavailable
	}
	return metav1.StatusReasonInternalError
}
