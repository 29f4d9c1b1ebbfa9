package proxy

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

type call struct {
	method, path, body string
	headers            []string
}

func get(path string, headers ...string) call { return call{http.MethodGet, path, "", headers} }

// calls changes nothing: its writes are dry runs or are refused. The collection
// maps holds the objects a and large, and is read as of the version at.
func calls(maps, at string) []call {
	const (
		dry        = "?dryRun=All"
		aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
		protobuf   = "application/vnd.kubernetes.protobuf"
	)
	a, list := maps+"/a", maps+"?resourceVersionMatch=Exact&resourceVersion="+at
	typed := func(method, path, contentType, body string) call {
		return call{method, path, body, []string{"Content-Type", contentType}}
	}
	patch := func(kind, body string) call {
		return typed(http.MethodPatch, a+dry+"&fieldManager=test", "application/"+kind, body)
	}
	return []call{
		// Reads and their encodings.
		get(a), get(a + "?pretty=true"), get(a, "User-Agent", "curl/8"), get(a, "User-Agent", ""),
		get(a, "Accept", "application/yaml"), get(a, "Accept", protobuf), get(a, "Accept", "text/html"),
		get(a, "Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"),
		get(a, "Accept", "application/json;as=Table;g=meta.k8s.io;v=v1"),
		get(a, "Audit-Id", "chosen-by-the-client"), get(a, "Range", "bytes=0-9"),
		get(maps + "/large"), get(maps+"/large", "Accept-Encoding", "gzip"),
		get(list + "&limit=1"), get(list + "&labelSelector=a%20in%20(b,c)"), get(list + "&fieldSelector=metadata.name%3Da"),
		get("/api/v1/namespaces/default/status"),
		{method: http.MethodHead, path: a}, {method: http.MethodOptions, path: a}, {method: "PURGE", path: a},

		// Writes.
		{method: http.MethodPost, path: maps + dry, body: named("b")},
		{method: http.MethodPost, path: maps + dry, body: `{"metadata": {"name": "b"}, "unknown": 1}`},
		{method: http.MethodPost, path: maps + dry + "&fieldValidation=Strict", body: `{"metadata": {"name": "b"}, "unknown": 1}`},
		{http.MethodPost, maps + dry, named("b"), []string{"Expect", "100-continue"}},
		typed(http.MethodPost, maps+dry, "application/yaml", "metadata: {name: b}\ndata: {text: é}"),
		{method: http.MethodPut, path: a + dry, body: named("a")},
		patch("merge-patch+json", `{"data": {"k": "merged"}}`),
		patch("strategic-merge-patch+json", `{"data": {"k": null}}`),
		patch("json-patch+json", `[{"op": "replace", "path": "/data/k", "value": "patched"}]`),
		patch("apply-patch+yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: conflicting}}"),
		{method: http.MethodDelete, path: a, body: `{"dryRun": ["All"]}`},
		{method: http.MethodDelete, path: maps + dry + "&labelSelector=none"},

		// Errors.
		get(maps + "/missing"), get(maps+"/missing", "Accept", protobuf), get(maps + "?labelSelector=%3D%3D"),
		get(maps + "?continue=garbage"), get(maps + "?watch=true&fieldSelector=no.such%3Dfield"),
		get(a + "/nosuch"), get("/api/v1/nosuch"), get("/api/v2/pods"), get("/apis/apps/v1/nosuch"),
		get("/apis/no.such/v1/things"), get("/apis/apps/v9/deployments"), get("/nosuch"),
		get("/api/v1/namespaces/default/services/missing/proxy/x"), get("/api/v1/namespaces/default/pods/missing/log"),
		{method: http.MethodPost, path: maps, body: named("a")},
		{method: http.MethodPost, path: maps, body: named("Not Valid")},
		{method: http.MethodPost, path: maps, body: "{"},
		{method: http.MethodPost, path: maps},
		{method: http.MethodPost, path: "/apis/no.such/v1/things", body: named("a")},
		{method: http.MethodPut, path: a, body: `{"metadata": {"name": "a", "resourceVersion": "1"}}`},
		typed(http.MethodPost, maps, "text/plain", "a"),

		// Odd paths and queries.
		get(a + "/"), get("/" + a), get(maps + "//a"), get(maps + "/./a"), get(maps + "/../configmaps/a"),
		get(maps + "/%61"), get(maps + "/a%2Fb"), get(maps + "/%C3%A9%20x"), get(maps + "%2Fa"), get("/api/v1/watch"),
		get(a + "?"), get(a + "?a;b&c=%zz&pretty=1&pretty=0"), get(a + "?timeout=never"),

		// Discovery and the rest.
		get("/"), get("/version"), get("/version/"), get("/healthz"), get("/livez/ping"), get("/openid/v1/jwks"),
		get("/apis"), get("/apis/"), get("/api/v1"), get("/apis/apps"), get("/apis/apps/v1"), get("/apis/apps/v1/"),
		get("/apis/no.such"), get("/apis/no.such/v1"), get("/apis/apps/v1", "Accept", protobuf),
		get("/api", "Accept", aggregated), get("/apis", "Accept", aggregated),
		{method: http.MethodPost, path: "/apis", body: "{}"},
		get("/openapi/v3"), get("/openapi/v3/version"), get("/openapi/v3/version?hash=STALE"), get("/openapi/v3/no/such"),
	}
}

// varying matches what differs between two equal requests to one server: the
// marks of a dry run's new object, and the age at the end of a table's row.
var varying = regexp.MustCompile(`"(uid|creationTimestamp|time|resourceVersion)": ?"[^"]*"|"[0-9hms]+"\]`)

// essence leaves out of a reply what belongs to the connection or the moment.
func essence(t *testing.T, c call, reply harness.Reply) harness.Reply {
	if reply.Header.Get("Content-Encoding") == "gzip" {
		r, err := gzip.NewReader(strings.NewReader(reply.Body))
		harness.Must(t, err)
		body, err := io.ReadAll(r)
		harness.Must(t, err)
		reply.Body = string(body)
	}
	reply.Body = varying.ReplaceAllString(reply.Body, "$1")
	for _, name := range []string{"Date", "Audit-Id", "Last-Modified", "Expires"} {
		if value := reply.Header.Get(name); value != "" && value != "chosen-by-the-client" {
			reply.Header.Set(name, "present")
		}
	}
	reply.Header.Del("Content-Length")

	// The gateway differs in two ways on purpose. Its index is a union, with a
	// hash in place of a date. And it asks for /api and /apis in a form of its own
	// choosing, so their refusals may be indented differently.
	var compact bytes.Buffer
	switch {
	case c.path == "/openapi/v3":
		reply.Header.Del("Etag")
		reply.Header.Del("Last-Modified")
	case (c.path == "/api" || c.path == "/apis") && reply.Code >= 400 && json.Compact(&compact, []byte(reply.Body)) == nil:
		reply.Body = compact.String()
	}
	return reply
}

func (w *world) testDifferential(t *testing.T) {
	maps := w.namespace(t, "differential")
	w.create(t, maps, `{"metadata": {"name": "a"}, "data": {"k": "v"}}`)
	last := w.create(t, maps, fmt.Sprintf(`{"metadata": {"name": "large"}, "data": {"k": %q}}`, strings.Repeat("x", 200<<10)))
	for _, s := range w.Servers {
		awaitReply(t, w.client(t, w.alice), s.URL()+maps+"/a", http.StatusOK, "")
	}
	for name, caller := range map[string]keys.Caller{
		"administrator's token":       keys.Admin(),
		"administrator's certificate": {Cert: w.Admin},
		"reader's certificate":        w.alice,
		"certificate and token":       {Cert: w.alice.Cert, Token: keys.AdminToken},
		"token with no rights":        {Token: keys.ViewerToken},
		"wrong token":                 {Token: "wrong"},
		"anonymous":                   {},
	} {
		for protocol, http1 := range map[string]bool{"HTTP2": false, "HTTP1": true} {
			t.Run(name+" over "+protocol, func(t *testing.T) {
				caller.HTTP1 = http1
				client := w.client(t, caller)
				for _, c := range calls(maps, last.Metadata.ResourceVersion) {
					direct := essence(t, c, send(t, client, c.method, w.Servers[0].URL()+c.path, c.body, c.headers...))
					proxied := essence(t, c, send(t, client, c.method, w.gateway.URL()+c.path, c.body, c.headers...))
					if diff := cmp.Diff(direct, proxied); diff != "" {
						t.Errorf("%s %s %q (-server +gateway):\n%.1500s", c.method, c.path, c.headers, diff)
					}
				}
			})
		}
	}

	t.Run("bodies at the size limit", func(t *testing.T) {
		padded := func(size int) string { return named("b") + strings.Repeat(" ", size-len(named("b"))) }
		expect(t, send(t, w.admin, http.MethodPost, w.gateway.URL()+maps+"?dryRun=All", padded(3<<20)), http.StatusCreated, "")
		expect(t, send(t, w.admin, http.MethodPost, w.gateway.URL()+maps, padded(3<<20+1)), http.StatusRequestEntityTooLarge, "limit is 3145728")
	})
}
