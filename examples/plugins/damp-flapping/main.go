// Command damp-flapping is a health plugin that suppresses an unsteady server
// the way BGP suppresses an unsteady route: each ejection adds to a penalty that
// decays, and the server stays out while the penalty is high.
package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/plugins/health"
	"github.com/policyhost/policyhost/sdk"
)

type settings struct {
	health.Settings
	HalfLife time.Duration `json:"halfLife"`
	// An ejection adds 1. A penalty of Suppress keeps the server out until the
	// penalty has fallen below Reuse.
	Suppress float64 `json:"suppress"`
	Reuse    float64 `json:"reuse"`
}

func (s *settings) Validate() error {
	if s.HalfLife <= 0 {
		return errors.New("halfLife: must be more than 0")
	}
	if s.Reuse <= 0 || s.Reuse >= s.Suppress {
		return errors.New("reuse: must be more than 0 and less than suppress")
	}
	return s.Settings.Validate()
}

// record is kept by the host as the text "damp <penalty> <Unix seconds>".
type record struct {
	penalty float64 // just after the last ejection
	ejected int64
}

func decide(s *settings, req *abi.HealthRequest, reply *abi.HealthReply) sdk.Result {
	last := read(req.State)
	req.State = nil // so that the built-in policy adds no damping of its own
	health.Decide(&s.Settings, req, reply)
	if req.Target != abi.TargetBackend {
		return sdk.Decided
	}
	elapsed := max(req.Now.Sub(time.Unix(last.ejected, 0)), 0)
	penalty := last.penalty * math.Exp2(-elapsed.Seconds()/s.HalfLife.Seconds())
	switch {
	case req.Healthy && !reply.Keep:
		last = record{penalty: penalty + 1, ejected: req.Now.Unix()}
	case !req.Healthy && reply.Keep && last.penalty >= s.Suppress && penalty >= s.Reuse:
		left := time.Duration(math.Log2(penalty/s.Reuse) * float64(s.HalfLife))
		reply.Keep, reply.Reason = false, "flapping: suppressed for another "+left.Round(time.Second).String()
	case !req.Healthy && req.Outcome == abi.OutcomeSuccess && last.penalty > 0 && req.Successes < s.Backend.SuccessThreshold:
		reply.Keep, reply.Reason = false, "recovering"
	}
	reply.State = []byte("damp " + strconv.FormatFloat(last.penalty, 'f', 3, 64) + " " + strconv.FormatInt(last.ejected, 10))
	return sdk.Decided
}

// read starts afresh from state that another plugin left behind.
func read(state []byte) (r record) {
	if words := strings.Fields(string(state)); len(words) == 3 && words[0] == "damp" {
		r.penalty, _ = strconv.ParseFloat(words[1], 64)
		r.ejected, _ = strconv.ParseInt(words[2], 10, 64)
	}
	return r
}

func main() {
	defaults := settings{Settings: health.Defaults(), HalfLife: 5 * time.Minute, Suppress: 2.5, Reuse: 1}
	sdk.Serve("damp-flapping", "1.0.0", sdk.Health(defaults, decide))
}
