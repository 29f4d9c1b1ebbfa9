package proxy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// audited is a collection that only these tests read.
const audited = "/api/v1/namespaces/default/podtemplates"

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, resources: [{resources: [podtemplates]}]}
- {level: Metadata, nonResourceURLs: [/readyz]}
- {level: Metadata, users: [policyhost]}
`

type auditEvent struct {
	AuditID, RequestURI, Verb string
	SourceIPs                 []string
	User                      struct{ Username string }
	ObjectRef                 struct{ Resource string }
	ResponseStatus            struct{ Code int }
}

func (w *world) auditLog(s *lab.Server) string {
	return filepath.Join(w.Group.Dir, s.Hostname+".audit")
}

func (w *world) enableAudit(t *testing.T) {
	policy := filepath.Join(w.Group.Dir, "audit.yaml")
	writeFile(t, policy, []byte(auditPolicy))
	for _, s := range w.Servers {
		writeFile(t, w.auditLog(s), nil)
		s.Flags = append(s.Flags, "--audit-policy-file="+policy, "--audit-log-path="+w.auditLog(s))
	}
}

// auditEvents returns what the servers have logged so far.
func (w *world) auditEvents(t *testing.T, servers ...*lab.Server) []auditEvent {
	var events []auditEvent
	for _, s := range servers {
		for line := range strings.Lines(readFile(t, w.auditLog(s))) {
			var event auditEvent
			if json.Unmarshal([]byte(line), &event) == nil { // the last may be half written
				events = append(events, event)
			}
		}
	}
	return events
}

func (w *world) awaitAudit(t *testing.T, what string, wanted func(auditEvent) bool) (found auditEvent) {
	t.Helper()
	harness.Eventually(t, what+" in an audit log", func() error {
		events := w.auditEvents(t, w.Servers...)
		i := slices.IndexFunc(events, wanted)
		if i < 0 {
			return fmt.Errorf("it is none of %d events", len(events))
		}
		found = events[i]
		return nil
	})
	return found
}

// awaitTraffic sends requests through a gateway until a server has logged one.
func (w *world) awaitTraffic(t *testing.T, g *harness.Gateway, s *lab.Server) {
	t.Helper()
	uri := audited + "?mark=" + rand.Text()
	harness.Eventually(t, "traffic to "+s.Hostname, func() error {
		expect(t, harness.Get(t, w.admin, g.URL()+uri), http.StatusOK, "PodTemplateList")
		if !slices.ContainsFunc(w.auditEvents(t, s), func(e auditEvent) bool { return e.RequestURI == uri }) {
			return fmt.Errorf("%s has logged no request for %s", s.Address, uri)
		}
		return nil
	})
}

func (w *world) testAuditAddress(t *testing.T) {
	const client, balancer, behindBalancer = "127.0.0.77", "127.0.0.78", "192.0.2.7"
	const proxyHeader = "PROXY TCP4 " + behindBalancer + " 127.0.0.1 50000 443\r\n"
	if !strings.HasPrefix(w.Servers[0].Address, "127.0.0.11:") {
		harness.LeaveOut(t, errors.New("telling clients apart needs more loopback addresses than 127.0.0.1"))
	}
	listening := serve(t, harness.Config(w.Lab)+"proxyProtocol: {allowedAddresses: ["+balancer+"]}\n", 2)
	for _, tc := range []struct {
		name             string
		gateway          *harness.Gateway
		from, says, want string
	}{
		{"direct", w.gateway, client, "", client},
		{"behind a listed balancer", listening, balancer, proxyHeader, behindBalancer},
		{"beside a listed balancer", listening, client, "", client},
		{"PROXY header from an unlisted address", listening, client, proxyHeader, ""},
		{"PROXY header where it is off", w.gateway, balancer, proxyHeader, ""},
	} {
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(tc.from)}}).DialContext(ctx, network, address)
			if err == nil {
				_, err = io.WriteString(conn, tc.says)
			}
			return conn, err
		}
		for _, caller := range []keys.Caller{{}, keys.Admin(), w.alice} {
			c := w.adjustedClient(t, caller, func(base *http.Transport) { base.DialContext = dial })
			reply, err := harness.Send(patient(t), c, http.MethodGet, tc.gateway.URL()+audited, "",
				"X-Forwarded-For", "198.51.100.1", "X-Real-Ip", "198.51.100.2")
			if tc.want == "" {
				if err == nil {
					t.Errorf("%s: answered %s", tc.name, reply)
				}
				continue
			}
			harness.Must(t, err)
			event := w.awaitAudit(t, "the request", func(e auditEvent) bool { return e.AuditID == reply.Header.Get("Audit-Id") })
			// The server adds the gateway's own address.
			if len(event.SourceIPs) != 2 || event.SourceIPs[0] != tc.want {
				t.Errorf("%s, as %s: sourceIPs %v, want %s first", tc.name, event.User.Username, event.SourceIPs, tc.want)
			}
		}
	}
}
