package link

import (
	"context"
	"errors"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/policyhost/policyhost/abi"
)

const (
	// firstTimeout holds until the health hook has answered once.
	firstTimeout = 5 * time.Second
	// minDelay keeps a policy from making the host spin.
	minDelay = 100 * time.Millisecond
)

// history is what the health hook is told of the past.
type history struct {
	failures, successes uint32
	state               []byte
	unauthorized        bool // the latest outcome was a 401
}

// The methods below need l.mu. Asking the hook under it keeps the answers in the
// order of the outcomes; a call is bounded by its time budget and does no I/O.

// connected takes the outcome of a connect, and returns a session to close.
func (l *Link) connected(session Session, err error, latency time.Duration) (discard Session, kept bool) {
	now, before := l.o.Clock.Now(), l.history
	reply := l.decide(err, latency, false)
	if err == nil && reply.Keep {
		discard, l.session = l.session, session
		l.status.Connected, l.status.Reason, l.status.ProbeOK = true, "", true
		l.status.LastProbe, l.status.LastProbeSuccess = now, now
		l.o.Logger.Info("cluster connected", "cluster", l.o.Cluster)
		l.schedule(max(reply.Delay, minDelay))
		return discard, true
	}

	l.status.LastConnectFailure = now
	reason, delay := explain(err, reply), max(reply.Delay, minDelay)
	if l.session != nil {
		// Probes go on judging the old session by its own record.
		reason = "keeping the previous connection: " + reason
		l.history.failures, l.history.successes = before.failures, before.successes
		l.replaceAt, delay = now.Add(delay), minDelay
	}
	if reason != l.status.Reason {
		l.o.Logger.Warn("cannot connect to cluster", "cluster", l.o.Cluster, "reason", reason)
	}
	l.status.Reason = reason
	l.schedule(delay)
	return session, false
}

// probed takes the outcome of a probe, and returns a session to close.
func (l *Link) probed(err error, latency time.Duration) (discard Session) {
	now := l.o.Clock.Now()
	l.status.LastProbe, l.status.ProbeOK = now, err == nil
	if err == nil {
		l.status.LastProbeSuccess = now
		l.status.ProbeSuccesses++
	} else {
		l.status.ProbeErrors++
	}
	reply := l.decide(err, latency, true)
	if reply.Keep {
		if err != nil {
			l.status.Reason = err.Error()
		} else if l.replaceAt.IsZero() {
			l.status.Reason = ""
		}
		l.schedule(max(reply.Delay, minDelay))
		return nil
	}
	discard, l.session = l.session, nil
	if l.replaceAt.After(now) { // the policy's delay takes the place of this one
		l.replaceAt = time.Time{}
	}
	l.status.Connected, l.status.Reason = false, explain(err, reply)
	l.o.Logger.Warn("cluster disconnected", "cluster", l.o.Cluster, "reason", l.status.Reason)
	// No floor is needed here: every connect is followed by one.
	l.schedule(reply.Delay)
	return discard
}

func (l *Link) decide(err error, latency time.Duration, healthy bool) abi.HealthReply {
	h, outcome := &l.history, classify(err)
	if err == nil {
		h.failures, h.successes = 0, h.successes+1
	} else {
		h.failures, h.successes = h.failures+1, 0
	}
	h.unauthorized = outcome == abi.OutcomeUnauthorized
	reply := l.o.Decider.Health(&abi.HealthRequest{
		Env:         abi.Env{Now: l.o.Clock.Now(), Cluster: l.o.Cluster},
		Target:      abi.TargetCluster,
		Outcome:     outcome,
		Latency:     latency,
		Failures:    h.failures,
		Successes:   h.successes,
		LastSuccess: l.status.LastProbeSuccess,
		Healthy:     healthy,
		State:       h.state,
	})
	h.state = reply.State
	if reply.Timeout > 0 {
		l.timeout = reply.Timeout
	}
	return reply
}

func classify(err error) abi.Outcome {
	var answer apierrors.APIStatus
	var network net.Error
	switch {
	case err == nil:
		return abi.OutcomeSuccess
	case apierrors.IsUnauthorized(err):
		return abi.OutcomeUnauthorized
	case errors.As(err, &answer):
		return abi.OutcomeNotReady
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network) && network.Timeout():
		return abi.OutcomeTimeout
	default:
		return abi.OutcomeConnectError
	}
}

// explain puts the cause first, and then what the policy made of it.
func explain(err error, reply abi.HealthReply) string {
	switch {
	case err == nil:
		return reply.Reason
	case reply.Reason == "":
		return err.Error()
	default:
		return err.Error() + " (" + reply.Reason + ")"
	}
}
