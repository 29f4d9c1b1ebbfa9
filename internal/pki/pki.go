// Package pki is a small certificate authority. It makes or loads a CA and
// issues the serving and client certificates that Kubernetes understands.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"time"
)

// backdate lets a peer whose clock runs a little behind accept a new certificate.
const backdate = 5 * time.Minute

// Validity is the period in which a certificate is accepted.
type Validity struct {
	NotBefore, NotAfter time.Time
}

// ValidFor returns the period that starts just before now and ends after lifetime.
func ValidFor(now time.Time, lifetime time.Duration) Validity {
	return Validity{NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime)}
}

// KeyPair is a certificate with its private key.
type KeyPair struct {
	// TLS is ready for a tls.Config. Its Leaf is the parsed certificate.
	TLS             tls.Certificate
	CertPEM, KeyPEM []byte
}

// WriteFiles writes the pair as PEM files that only their owner can read.
func (p *KeyPair) WriteFiles(certFile, keyFile string) error {
	if err := os.WriteFile(keyFile, p.KeyPEM, 0o600); err != nil {
		return err
	}
	return os.WriteFile(certFile, p.CertPEM, 0o600)
}

// CA issues certificates.
type CA struct {
	KeyPair
}

// NewCA makes a self-signed CA.
func NewCA(name string, validity Validity) (*CA, error) {
	pair, err := sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true,
	}, validity, nil)
	if err != nil {
		return nil, fmt.Errorf("making the CA %q: %w", name, err)
	}
	return &CA{*pair}, nil
}

// LoadCA reads an existing CA, whose key may be RSA, ECDSA or Ed25519. If
// certPEM is a bundle, the key must belong to its first certificate.
func LoadCA(certPEM, keyPEM []byte) (*CA, error) {
	pair, err := parse(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("loading a CA: %w", err)
	}
	if !pair.TLS.Leaf.IsCA {
		return nil, fmt.Errorf("loading a CA: the certificate of %q may not sign others", pair.TLS.Leaf.Subject)
	}
	return &CA{*pair}, nil
}

// Pool returns a new pool that trusts this CA alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.TLS.Leaf)
	return pool
}

// Serving issues a server's certificate for DNS names and IP addresses.
func (ca *CA) Serving(hosts []string, validity Validity) (*KeyPair, error) {
	if len(hosts) == 0 {
		return nil, fmt.Errorf("issuing a serving certificate from %q: no host was named", ca.TLS.Leaf.Subject)
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.issue(template, x509.ExtKeyUsageServerAuth, validity)
}

// User is whom a client certificate stands for. A front-proxy certificate is a
// client certificate from the front-proxy CA, with a Name that the servers allow.
type User struct {
	Name   string
	Groups []string
	UID    string
}

// Client issues a client's certificate.
func (ca *CA) Client(user User, validity Validity) (*KeyPair, error) {
	subject := pkix.Name{CommonName: user.Name}
	// Organization would put all groups in one set, which DER sorts.
	for _, group := range user.Groups {
		organization := asn1.ObjectIdentifier{2, 5, 4, 10}
		subject.ExtraNames = append(subject.ExtraNames, pkix.AttributeTypeAndValue{Type: organization, Value: group})
	}
	if user.UID != "" {
		subject.ExtraNames = append(subject.ExtraNames, pkix.AttributeTypeAndValue{Type: uidAttribute(), Value: user.UID})
	}
	return ca.issue(&x509.Certificate{Subject: subject}, x509.ExtKeyUsageClientAuth, validity)
}

// uidAttribute is where Kubernetes looks for a user's UID in a subject.
func uidAttribute() asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}
}

func (ca *CA) issue(template *x509.Certificate, usage x509.ExtKeyUsage, validity Validity) (*KeyPair, error) {
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{usage}
	pair, err := sign(template, validity, ca)
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate for %q: %w", template.Subject.CommonName, err)
	}
	return pair, nil
}

// sign gives template a new key and has ca sign it, or that key if ca is nil.
func sign(template *x509.Certificate, validity Validity, ca *CA) (*KeyPair, error) {
	if !validity.NotAfter.After(validity.NotBefore) {
		return nil, fmt.Errorf("its validity, from %s to %s, is empty", validity.NotBefore, validity.NotAfter)
	}
	template.NotBefore, template.NotAfter = validity.NotBefore, validity.NotAfter
	template.BasicConstraintsValid = true
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	parent, signer := template, crypto.PrivateKey(key)
	if ca != nil {
		parent, signer = ca.TLS.Leaf, ca.TLS.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return parse(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	)
}

func parse(certPEM, keyPEM []byte) (*KeyPair, error) {
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	// GODEBUG can make X509KeyPair leave the leaf out.
	if certificate.Leaf, err = x509.ParseCertificate(certificate.Certificate[0]); err != nil {
		return nil, err
	}
	return &KeyPair{TLS: certificate, CertPEM: certPEM, KeyPEM: keyPEM}, nil
}
