//go:build !linux

package firstday

import (
	"errors"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

func TestFirstDay(t *testing.T) {
	harness.LeaveOut(t, errors.New("kubeadm needs Linux"))
}
