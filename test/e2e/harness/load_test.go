package harness_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

type silentServer struct{}

func (silentServer) RoundTrip(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, context.Cause(r.Context())
}

func TestALoadCountsARequestThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 5 * time.Second
		load := harness.StartLoad(t.Context(), harness.LoadOptions{
			Client: &http.Client{Transport: silentServer{}}, URLs: []string{"https://127.0.0.1/"}, Timeout: timeout,
		})
		synctest.Wait()
		if report := load.Stop(); report.Slowest != timeout || !strings.Contains(fmt.Sprint(report.Err()), "no answer within 5s") {
			t.Errorf("got %+v", report)
		}
	})
}
