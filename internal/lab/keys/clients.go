package keys

import (
	"crypto/tls"
	"encoding/json"
	"net/http"

	"k8s.io/client-go/rest"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/policyhost/policyhost/internal/pki"
)

// Caller is how a client presents itself. The zero value is anonymous.
type Caller struct {
	Token string
	Cert  *pki.KeyPair
	// ServerName is sent as SNI and expected on the server's certificate.
	ServerName string
	// HTTP1 keeps a Client or a RESTConfig from using HTTP/2.
	HTTP1 bool
}

// Admin is the caller who holds AdminToken.
func Admin() Caller { return Caller{Token: AdminToken} }

// RESTConfig returns a config, with no rate limit, for a host:port.
func (s *Set) RESTConfig(address string, caller Caller) *rest.Config {
	config := &rest.Config{
		Host: "https://" + address, BearerToken: caller.Token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.CA.CertPEM, ServerName: caller.ServerName},
	}
	if caller.Cert != nil {
		config.CertData, config.KeyData = caller.Cert.CertPEM, caller.Cert.KeyPEM
	}
	if caller.HTTP1 {
		config.NextProtos = []string{"http/1.1"}
	}
	return config
}

// Kubeconfig returns a self-contained kubeconfig for a host:port.
func (s *Set) Kubeconfig(address string, caller Caller) []byte {
	const name = "lab"
	c := s.RESTConfig(address, caller)
	// These types hold only strings and bytes, which always encode.
	data, _ := json.MarshalIndent(clientcmdv1.Config{
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters: []clientcmdv1.NamedCluster{{Name: name, Cluster: clientcmdv1.Cluster{
			Server: c.Host, CertificateAuthorityData: c.CAData, TLSServerName: c.ServerName,
		}}},
		AuthInfos: []clientcmdv1.NamedAuthInfo{{Name: name, AuthInfo: clientcmdv1.AuthInfo{
			Token: c.BearerToken, ClientCertificateData: c.CertData, ClientKeyData: c.KeyData,
		}}},
		Contexts: []clientcmdv1.NamedContext{{Name: name, Context: clientcmdv1.Context{Cluster: name, AuthInfo: name}}},
	}, "", "  ")
	return data
}

// TLSConfig trusts the CA and presents the caller's certificate, whichever CAs
// the server asks for, as client-go does.
func (s *Set) TLSConfig(caller Caller) *tls.Config {
	config := &tls.Config{RootCAs: s.CA.Pool(), ServerName: caller.ServerName, MinVersion: tls.VersionTLS12}
	if caller.Cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &caller.Cert.TLS, nil
		}
	}
	return config
}

// Client returns a client with connections of its own. It follows no redirect
// and asks for no compression. End it with CloseIdleConnections.
func (s *Set) Client(caller Caller) *http.Client {
	transport := &http.Transport{
		TLSClientConfig: s.TLSConfig(caller), ForceAttemptHTTP2: !caller.HTTP1,
		DisableCompression: true, MaxIdleConnsPerHost: 64,
	}
	return &http.Client{
		Transport:     bearer{transport, caller.Token},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// bearer adds a token to requests that have no Authorization header.
type bearer struct {
	*http.Transport
	token string
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if b.token != "" && r.Header.Get("Authorization") == "" {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+b.token)
	}
	return b.Transport.RoundTrip(r)
}
