// Package token is the built-in token policy. It refreshes a token when a fixed
// share of its lifetime is left.
package token

import (
	"errors"
	"time"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

// Settings configure the policy.
type Settings struct {
	// LeewayPercent is the share of the lifetime that is left at the refresh.
	LeewayPercent int `json:"leewayPercent"`
}

// Defaults returns the settings that apply when none are given.
func Defaults() Settings { return Settings{LeewayPercent: 20} }

// Validate reports a setting that is out of range.
func (s *Settings) Validate() error {
	if s.LeewayPercent < 0 || s.LeewayPercent > 100 {
		return errors.New("leewayPercent: must be from 0 to 100")
	}
	return nil
}

// Decide says when to refresh. It goes by the lifetime that was granted, which
// may be shorter than the one requested.
func Decide(s *Settings, req *abi.TokenRequest, reply *abi.TokenReply) sdk.Result {
	lifetime := max(req.Expiry.Sub(req.Received), 0)
	reply.RefreshAt = req.Expiry.Add(-lifetime / 100 * time.Duration(s.LeewayPercent))
	return sdk.Decided
}
