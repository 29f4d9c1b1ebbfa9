package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/plugins/health"
)

const (
	maxReason = 1024

	// Longer than these is taken for a mistake, such as one of units.
	maxRecheck    = 30 * 24 * time.Hour
	maxProbeDelay = time.Hour
	maxProbeTime  = 10 * time.Minute
	maxRetryAfter = time.Hour

	// Shorter than these is lengthened, so that no answer makes the host spin.
	minPause   = 10 * time.Millisecond
	minRefresh = 10 * time.Second
)

// Check says why the host would not obey a reply, if it would not. Otherwise it
// puts the reply in the form that the host acts on: indexes sorted and unique,
// and times within their bounds. The two messages must be of one hook.
func Check(req, reply abi.Message) error {
	if n := len(*reasonOf(reply)); n > maxReason {
		return fmt.Errorf("its reason has %d bytes, and the limit is %d", n, maxReason)
	}
	switch reply := reply.(type) {
	case *abi.RouteReply:
		return checkRoute(req.(*abi.RouteRequest), reply)
	case *abi.DiscoveryReply:
		return checkIndexes(&reply.Candidates, len(req.(*abi.DiscoveryRequest).Candidates), "candidate")
	case *abi.HealthReply:
		return checkHealth(req.(*abi.HealthRequest), reply)
	case *abi.LeaseReply:
		if reply.RecheckAfter > 0 {
			reply.RecheckAfter = max(reply.RecheckAfter, minPause)
		}
		return checkDelay("recheckAfter", reply.RecheckAfter, maxRecheck)
	case *abi.TokenReply:
		req := req.(*abi.TokenRequest)
		if earliest := req.Now.Add(minRefresh); reply.RefreshAt.Before(earliest) {
			reply.RefreshAt = earliest
		}
		if !req.Expiry.IsZero() && reply.RefreshAt.After(req.Expiry) {
			reply.RefreshAt = req.Expiry
		}
	}
	return nil
}

func checkRoute(req *abi.RouteRequest, reply *abi.RouteReply) error {
	switch reply.Status {
	case 0:
		if len(reply.Candidates) == 0 {
			return errors.New("it chose no backend and gave no status: refuse with 403, 429 or 503, or abstain")
		}
		reply.RetryAfter = 0
		return checkIndexes(&reply.Candidates, len(req.Candidates), "backend")
	case http.StatusForbidden, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		reply.Candidates = reply.Candidates[:0]
		return checkDelay("retryAfter", reply.RetryAfter, maxRetryAfter)
	}
	return fmt.Errorf("it refused with status %d, and only 403, 429 and 503 are allowed", reply.Status)
}

func checkIndexes(indexes *[]uint32, offered int, what string) error {
	for _, i := range *indexes {
		if uint64(i) >= uint64(offered) {
			return fmt.Errorf("it chose an unknown %s: index %d, of %d offered", what, i, offered)
		}
	}
	slices.Sort(*indexes)
	*indexes = slices.Compact(*indexes)
	return nil
}

func checkHealth(req *abi.HealthRequest, reply *abi.HealthReply) error {
	if len(reply.State) > abi.MaxHealthState {
		return fmt.Errorf("its state has %d bytes, and the limit is %d", len(reply.State), abi.MaxHealthState)
	}
	if err := cmp.Or(checkDelay("delay", reply.Delay, maxProbeDelay), checkDelay("timeout", reply.Timeout, maxProbeTime)); err != nil {
		return err
	}
	// Trying again at once cannot spin after a timeout, which took time itself,
	// nor on disconnecting a cluster, which happens once for each connection.
	cluster := req.Target == abi.TargetCluster
	if disconnects := cluster && req.Healthy && !reply.Keep; !disconnects && req.Outcome != abi.OutcomeTimeout {
		reply.Delay = max(reply.Delay, minPause)
	}
	switch {
	case reply.Timeout != 0:
		reply.Timeout = max(reply.Timeout, minPause)
	case cluster:
		reply.Timeout = health.Defaults().Cluster.Timeout
	default:
		reply.Timeout = health.Defaults().Backend.Timeout
	}
	return nil
}

func checkDelay(name string, d, limit time.Duration) error {
	if d < 0 || d > limit {
		return fmt.Errorf("its %s of %s is not between 0 and %s", name, d, limit)
	}
	return nil
}

func reasonOf(reply abi.Message) *string {
	switch reply := reply.(type) {
	case *abi.LeaseReply:
		return &reply.Reason
	case *abi.DiscoveryReply:
		return &reply.Reason
	case *abi.HealthReply:
		return &reply.Reason
	case *abi.TokenReply:
		return &reply.Reason
	}
	return &reply.(*abi.RouteReply).Reason
}

// Same says whether two checked replies would have the host do the same. Their
// wording does not count, nor does the state that a health plugin keeps for itself.
func Same(a, b abi.Message) bool {
	switch a := a.(type) {
	case *abi.LeaseReply:
		b := b.(*abi.LeaseReply)
		return a.Valid == b.Valid && a.RecheckAfter == b.RecheckAfter
	case *abi.DiscoveryReply:
		return slices.Equal(a.Candidates, b.(*abi.DiscoveryReply).Candidates)
	case *abi.HealthReply:
		b := b.(*abi.HealthReply)
		return a.Keep == b.Keep && a.Delay == b.Delay && a.Timeout == b.Timeout
	case *abi.TokenReply:
		return a.RefreshAt.Equal(b.(*abi.TokenReply).RefreshAt)
	case *abi.RouteReply:
		b := b.(*abi.RouteReply)
		return a.Status == b.Status && a.RetryAfter == b.RetryAfter && slices.Equal(a.Candidates, b.Candidates)
	}
	return false
}
