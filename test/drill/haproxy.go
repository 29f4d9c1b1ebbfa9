package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
	"github.com/policyhost/policyhost/internal/lab/ports"
	"github.com/policyhost/policyhost/internal/lab/process"
)

// haproxyConfig probes as often as the gateway does. A server that fails
// /readyz is drained, while one that does not answer has its sessions cut, so
// that neither a graceful shutdown nor a freeze costs more than it must.
const haproxyConfig = `
global
  maxconn 1000
defaults
  timeout connect 1s
  timeout check 1s
  timeout client 1h
  timeout server 1h
  retries 3
  option redispatch 1
listen stats
  mode http
  bind ${STATS}
  stats uri /stats
listen servers
  balance roundrobin
  option httpchk
  http-check connect ssl alpn http/1.1
  http-check send meth GET uri /readyz
  http-check disable-on-404
  http-check expect error-status L7OKC status 200
  default-server check inter 1s fastinter 100ms downinter 1s fall 2 rise 1 on-marked-down shutdown-sessions ca-file ${CA} verifyhost ${NAME}
`

const tcpMode = `
  mode tcp
  bind ${LISTEN}
`

// httpMode balances each request. It repeats reads elsewhere, also when a
// server is silent, and never a write that was sent.
const httpMode = `
  mode http
  bind ${LISTEN} ssl crt ${PEM} alpn h2,http/1.1
  default-server ssl alpn h2
  http-reuse always
  retry-on conn-failure empty-response response-timeout
  http-request disable-l7-retry unless METH_GET
  http-request set-timeout server 1500ms if METH_GET !{ url_param(watch) -m found }
`

type haproxy struct {
	*process.Process
	listen, stats *ports.Port
	client        *http.Client
}

func haproxyIn(mode string) func(context.Context, *lab.Lab) (front, error) {
	return func(_ context.Context, l *lab.Lab) (_ front, err error) {
		program, err := exec.LookPath("haproxy")
		if err != nil {
			if program, err = exec.LookPath("/usr/sbin/haproxy"); err != nil {
				return nil, errors.New("HAProxy is not installed; on Debian: apt-get install haproxy")
			}
		}
		h := &haproxy{client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
		if h.listen, err = ports.Reserve("127.0.0.1"); err != nil {
			return nil, err
		}
		if h.stats, err = ports.Reserve("127.0.0.1"); err != nil {
			h.listen.Release()
			return nil, err
		}

		file, pem := filepath.Join(l.Group.Dir, "haproxy.cfg"), filepath.Join(l.Group.Dir, "haproxy.pem")
		config := strings.NewReplacer("${LISTEN}", h.listen.String(), "${STATS}", h.stats.String(), "${PEM}", pem,
			"${CA}", filepath.Join(l.PKI, "ca.crt"), "${NAME}", keys.ServerName).Replace(haproxyConfig + mode)
		for _, s := range l.Servers {
			config += fmt.Sprintf("  server %s %s\n", s.Hostname, s.Address)
		}
		err = errors.Join(os.WriteFile(file, []byte(config), 0o600), os.WriteFile(pem, slices.Concat(l.Serving.CertPEM, l.Serving.KeyPEM), 0o600))
		if err == nil {
			h.Process, err = l.Group.Start("haproxy", exec.Command(program, "-W", "-db", "-f", file))
		}
		if err != nil {
			h.close()
			return nil, err
		}
		return h, nil
	}
}

func (h *haproxy) address() string { return h.listen.String() }
func (h *haproxy) log() string     { return h.Log() }

func (*haproxy) sentTo() map[string]string { return nil }

// close leaves the process to the lab, which started it.
func (h *haproxy) close() {
	h.listen.Release()
	h.stats.Release()
}

// awaitStats waits until the statistics, as CSV, match a pattern.
func (h *haproxy) awaitStats(ctx context.Context, pattern string) error {
	return h.Await(ctx, func(ctx context.Context) error {
		csv, err := process.Fetch(ctx, h.client, "http://"+h.stats.String()+"/stats;csv")
		if err == nil && !regexp.MustCompile(pattern).Match(csv) {
			err = fmt.Errorf("HAProxy's statistics do not match %s", pattern)
		}
		return err
	})
}

func (h *haproxy) await(ctx context.Context, s *lab.Server) error {
	return h.awaitStats(ctx, `(?m)^servers,`+s.Hostname+`,.*,UP,.*L7OK,`)
}

func (h *haproxy) reload(ctx context.Context) error {
	const loaded = "Loading success"
	before := strings.Count(h.Log(), loaded)
	h.Signal(syscall.SIGUSR2)
	return h.Await(ctx, func(context.Context) error {
		if strings.Count(h.Log(), loaded) == before {
			return errors.New("HAProxy has not reloaded")
		}
		return nil
	})
}
