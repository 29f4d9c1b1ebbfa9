package pki

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func anHour() Validity { return ValidFor(time.Now(), time.Hour) }

func TestServingCertificateIsValidForItsHostsOnly(t *testing.T) {
	ca := must(NewCA("ca", anHour()))
	leaf := must(ca.Serving([]string{"api.example.test", "127.0.0.1", "::1"}, anHour())).TLS.Leaf
	for host, valid := range map[string]bool{"api.example.test": true, "127.0.0.1": true, "::1": true, "other.test": false} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: host}); (err == nil) != valid {
			t.Errorf("%s: got %v, want valid = %t", host, err, valid)
		}
	}
}

func TestReloadedCAIssuesClientCertificatesThatKeepTheirIdentity(t *testing.T) {
	original := must(NewCA("ca", anHour()))
	ca := must(LoadCA(original.CertPEM, original.KeyPEM))
	user := User{Name: "alice", Groups: []string{"operators", "dev"}, UID: "7"}
	leaf := must(ca.Client(user, anHour())).TLS.Leaf

	options := x509.VerifyOptions{Roots: original.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := leaf.Verify(options); err != nil {
		t.Error(err)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: original.Pool()}); err == nil {
		t.Error("a client certificate was accepted as a server's")
	}
	if leaf.Subject.CommonName != user.Name || !slices.Equal(leaf.Subject.Organization, user.Groups) {
		t.Errorf("subject is %v, want %+v", leaf.Subject, user)
	}
	if last := leaf.Subject.Names[len(leaf.Subject.Names)-1]; !last.Type.Equal(uidAttribute()) || last.Value != user.UID {
		t.Errorf("last attribute is %v, want the UID", last)
	}
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	ca, other := must(NewCA("ca", anHour())), must(NewCA("other", anHour()))
	leaf := must(ca.Client(User{Name: "alice"}, anHour()))
	failure := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"may not sign":   failure(LoadCA(leaf.CertPEM, leaf.KeyPEM)),
		"does not match": failure(LoadCA(ca.CertPEM, other.KeyPEM)),
		"PEM":            failure(LoadCA(nil, nil)),
		"no host":        failure(ca.Serving(nil, anHour())),
		"is empty":       failure(ca.Client(User{Name: "alice"}, Validity{})),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %q", err, cause)
		}
	}
}
