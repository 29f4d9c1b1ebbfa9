// Package keys owns the certificates of a test control plane, real or
// simulated, and makes the kubeconfigs and clients that use them.
package keys

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/policyhost/policyhost/internal/pki"
)

// What every test control plane accepts.
const (
	// AdminToken stands for the user admin, in system:masters.
	AdminToken = "admin-token"
	// ViewerToken stands for the user viewer, in the group viewers, who has no rights.
	ViewerToken = "viewer-token"
	// FrontProxyName is the one name that is allowed to vouch for others.
	FrontProxyName = "front-proxy-client"
	// ServerName is on every server's certificate.
	ServerName = "kubernetes.default.svc"
)

// Set is the certificates of one control plane.
type Set struct {
	CA, FrontProxyCA *pki.CA
	// Serving suits the API servers and a gateway in front of them.
	Serving    *pki.KeyPair
	FrontProxy *pki.KeyPair
	// Admin stands for the user admin, in system:masters.
	Admin *pki.KeyPair
}

// New makes two CAs and their certificates. Serving is valid for ServerName,
// localhost, ::1, 127.0.0.1, 127.0.0.11 to 127.0.0.19, and hosts.
func New(hosts ...string) (*Set, error) {
	ca, caErr := pki.NewCA("kubernetes", Valid())
	frontProxyCA, frontProxyErr := pki.NewCA("front-proxy-ca", Valid())
	if err := errors.Join(caErr, frontProxyErr); err != nil {
		return nil, err
	}
	return issue(ca, frontProxyCA, hosts)
}

// Load is New with the two CAs of a folder that kubeadm or Write filled.
func Load(dir string, hosts ...string) (*Set, error) {
	ca, caErr := loadCA(filepath.Join(dir, "ca"))
	frontProxyCA, frontProxyErr := loadCA(filepath.Join(dir, "front-proxy-ca"))
	if err := errors.Join(caErr, frontProxyErr); err != nil {
		return nil, err
	}
	return issue(ca, frontProxyCA, hosts)
}

// Valid is a period that outlasts any test, and a demo that is kept running.
func Valid() pki.Validity { return pki.ValidFor(time.Now(), 30*24*time.Hour) }

func loadCA(stem string) (*pki.CA, error) {
	certPEM, certErr := os.ReadFile(stem + ".crt")
	keyPEM, keyErr := os.ReadFile(stem + ".key")
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	ca, err := pki.LoadCA(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s.crt: %w", stem, err)
	}
	return ca, nil
}

func issue(ca, frontProxyCA *pki.CA, hosts []string) (*Set, error) {
	names := append([]string{ServerName, "localhost", "::1", "127.0.0.1"}, hosts...)
	for n := 11; n <= 19; n++ {
		names = append(names, fmt.Sprint("127.0.0.", n))
	}
	serving, servingErr := ca.Serving(names, Valid())
	admin, adminErr := ca.Client(pki.User{Name: "admin", Groups: []string{"system:masters"}}, Valid())
	frontProxy, frontProxyErr := frontProxyCA.Client(pki.User{Name: FrontProxyName}, Valid())
	if err := errors.Join(servingErr, adminErr, frontProxyErr); err != nil {
		return nil, err
	}
	return &Set{CA: ca, FrontProxyCA: frontProxyCA, Serving: serving, FrontProxy: frontProxy, Admin: admin}, nil
}

// Write fills dir with a .crt and a .key for each of ca, front-proxy-ca,
// apiserver, front-proxy-client and admin. The names are kubeadm's.
func (s *Set) Write(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, pair := range map[string]*pki.KeyPair{
		"ca": &s.CA.KeyPair, "front-proxy-ca": &s.FrontProxyCA.KeyPair,
		"apiserver": s.Serving, FrontProxyName: s.FrontProxy, "admin": s.Admin,
	} {
		stem := filepath.Join(dir, name)
		if err := pair.WriteFiles(stem+".crt", stem+".key"); err != nil {
			return err
		}
	}
	return nil
}
