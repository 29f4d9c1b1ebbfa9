package health

import "time"

const (
	// A backend that is ejected this soon after its readmission has flapped.
	flapWindow = time.Minute
	// maxFlaps caps the penalty at 31 probes.
	maxFlaps = 5

	// The host hands over state that another plugin may have written.
	historyMark = 0xb1
	historySize = 10
)

// history is what the policy remembers of a backend, in the state that the host
// keeps for it. Only a backend that has been ejected has any.
type history struct {
	failed     bool
	flaps      uint8
	readmitted int64 // Unix seconds; 0 before the first readmission
}

// penalty is how many more successes it takes to come back: none after an
// ordinary restart, then 1, 3, 7 and so on.
func (h *history) penalty() uint64 { return 1<<h.flaps - 1 }

func (h *history) record(now time.Time, was, is bool) {
	switch {
	case was && !is:
		h.failed = true
		if h.readmitted != 0 && now.Sub(time.Unix(h.readmitted, 0)) < flapWindow {
			h.flaps = min(h.flaps+1, maxFlaps)
		} else {
			h.flaps = 0
		}
	case !was && is && h.failed:
		h.readmitted = now.Unix()
	}
}

func readHistory(state []byte) history {
	if len(state) != historySize || state[0] != historyMark {
		return history{}
	}
	h := history{failed: true, flaps: min(state[1], maxFlaps)}
	for _, b := range state[2:] {
		h.readmitted = h.readmitted<<8 | int64(b)
	}
	return h
}

func (h *history) append(state []byte) []byte {
	if !h.failed {
		return state
	}
	state = append(state, historyMark, h.flaps)
	for shift := 56; shift >= 0; shift -= 8 {
		state = append(state, byte(h.readmitted>>shift))
	}
	return state
}
