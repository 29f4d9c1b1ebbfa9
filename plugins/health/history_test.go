package health

import (
	"slices"
	"testing"
	"time"

	"github.com/policyhost/policyhost/abi"
)

// backend plays the host's part, with one probe a second.
type backend struct {
	settings Settings
	req      abi.HealthRequest
}

func (b *backend) probe(outcome abi.Outcome) bool {
	b.req.Now, b.req.Outcome = b.req.Now.Add(time.Second), outcome
	if b.req.Successes++; outcome != abi.OutcomeSuccess {
		b.req.Successes = 0
	}
	var reply abi.HealthReply
	Decide(&b.settings, &b.req, &reply)
	b.req.Healthy, b.req.State = reply.Keep, reply.State
	return reply.Keep
}

// outages fails the backend after each of these uptimes, in seconds, and returns
// how many good probes it took each time to come back.
func outages(settings Settings, uptimes ...int) (probes []int) {
	b := backend{settings: settings}
	b.req.Now = time.Unix(1_800_000_000, 0)
	for _, uptime := range uptimes {
		for range uptime {
			b.probe(abi.OutcomeSuccess)
		}
		b.probe(abi.OutcomeConnectError)
		b.probe(abi.OutcomeNotReady)
		n := 1
		for n < 100 && !b.probe(abi.OutcomeSuccess) {
			n++
		}
		probes = append(probes, n)
	}
	return probes
}

func TestReadmission(t *testing.T) {
	strict := Defaults()
	strict.Backend.SuccessThreshold = 3
	for name, test := range map[string]struct{ got, want []int }{
		"restarts are not held against a server": {outages(Defaults(), 1, 120, 120, 120), []int{1, 1, 1, 1}},
		"flapping slows it, up to a limit":       {outages(Defaults(), 5, 5, 5, 5, 5, 5, 5, 5), []int{1, 2, 4, 8, 16, 32, 32, 32}},
		"a steady minute is forgiveness":         {outages(Defaults(), 5, 5, 5, 60, 5), []int{1, 2, 4, 1, 2}},
		"the threshold adds to the penalty":      {outages(strict, 5, 5, 5), []int{3, 4, 6}},
	} {
		if !slices.Equal(test.got, test.want) {
			t.Errorf("%s: came back after %v probes, want %v", name, test.got, test.want)
		}
	}
}
