// Package discovery is the built-in discovery policy. It unites every candidate
// of the lowest source, unless the group-version is to be hidden.
package discovery

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

// Settings configure the policy.
type Settings struct {
	// Hide lists group-versions to leave out of discovery, each written as in an
	// apiVersion. They are still served.
	Hide []string `json:"hide"`
}

// Defaults returns the settings that apply when none are given.
func Defaults() Settings { return Settings{} }

// Validate reports an entry that could never match.
func (s *Settings) Validate() error {
	for _, entry := range s.Hide {
		group, version, _ := strings.Cut(entry, "/")
		if entry != "v1" && (group == "" || version == "" || strings.Count(entry, "/") > 1 || strings.Contains(entry, "*")) {
			return errors.New(`hide: want group/version, such as "batch/v1", got "` + entry + `"`)
		}
	}
	return nil
}

// Decide chooses the candidates to unite.
func Decide(s *Settings, req *abi.DiscoveryRequest, reply *abi.DiscoveryReply) sdk.Result {
	if slices.Contains(s.Hide, strings.TrimPrefix(req.Group+"/"+req.Version, "/")) {
		reply.Reason = "listed in the hide setting"
		return sdk.Decided
	}
	lowest := abi.Source(math.MaxUint32)
	for i := range req.Candidates {
		lowest = min(lowest, req.Candidates[i].Source)
	}
	for i := range req.Candidates {
		if req.Candidates[i].Source == lowest {
			reply.Candidates = append(reply.Candidates, uint32(i))
		}
	}
	return sdk.Decided
}
