package catalog

import (
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apidiscoveryv2beta1 "k8s.io/api/apidiscovery/v2beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/policyhost/policyhost/abi"
)

const (
	asV2      = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	asV2Beta1 = ";g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"
	proto     = runtime.ContentTypeProtobuf
)

func sample() *View {
	return merge(server("127.0.0.11:6443", "v1 pods pods/log", "apps/v2!", "apps/v1 sets only/scale"), down(server("z", "dead/v1 x")))
}

func TestNegotiation(t *testing.T) {
	for accept, want := range map[string]string{
		"":                                   "application/json",
		"*/*":                                "application/json",
		"text/html, application/*;q=0.5":     "application/json",
		"application/json;q=0.1," + proto:    proto,
		"application/yaml, application/json": "application/yaml",
		acceptAny:                            acceptV2,
		"application/json," + acceptV2:       acceptV2,
		acceptV2 + ";q=0.5," + acceptV2Beta1: acceptV2Beta1,
		"application/json; as=APIGroupDiscoveryList; v=v2; g=apidiscovery.k8s.io":       acceptV2,
		"application/json;g=apidiscovery.k8s.io;v=v3;as=APIGroupDiscoveryList," + proto: proto,
		"application/json;g=meta.k8s.io;v=v1;as=Table":                                  "",
		"text/html": "",
	} {
		w := get(sample(), "/apis", "Accept", accept)
		if want == "" {
			if w.Code != 406 || !strings.Contains(w.Body.String(), `"reason":"NotAcceptable"`) {
				t.Errorf("%q: got %d %s", accept, w.Code, w.Body)
			}
		} else if got := w.Header().Get("Content-Type"); w.Code != 200 || got != want {
			t.Errorf("%q: got %d %s, want %s", accept, w.Code, got, want)
		}
	}
	if a, b := get(sample(), "/api/v1", "Accept", acceptV2), get(sample(), "/api/v1", "Accept", acceptAny); a.Code != 406 || b.Code != 200 {
		t.Errorf("below the roots there is only the legacy form, but got %d and %d", a.Code, b.Code)
	}
}

func TestEveryEncodingSaysTheSameUnderOneETag(t *testing.T) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(apidiscoveryv2.AddToScheme, apidiscoveryv2beta1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	decoder, v := serializer.NewCodecFactory(scheme).UniversalDeserializer(), sample()

	for _, c := range [][2]string{{"/api", asV2}, {"/apis", asV2}, {"/apis", asV2Beta1}, {"/api"}, {"/apis"}, {"/api/v1"}, {"/apis/apps"}, {"/apis/apps/v1"}} {
		var want runtime.Object
		for _, mediaType := range mediaTypes() {
			w := get(v, c[0], "Accept", mediaType+c[1])
			got, _, err := decoder.Decode(w.Body.Bytes(), &schema.GroupVersionKind{Version: "v1"}, nil)
			if err != nil {
				t.Fatalf("%v as %s: %v", c, mediaType, err)
			}
			got.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
			if want == nil {
				want = got
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%v as %s: got %+v, want %+v", c, mediaType, got, want)
			}
			if etag := fmt.Sprintf(`"%X"`, sha512.Sum512(marshal(want))); c[1] != "" && w.Header().Get("ETag") != etag {
				t.Errorf("%v as %s: the ETag is not the hash of the list", c, mediaType)
			}
		}
	}
}

func TestOnlyTheExactETagGives304(t *testing.T) {
	v := sample()
	first := get(v, "/apis", "Accept", acceptV2).Header()
	if first.Get("Vary") != "Accept" || first.Get("Cache-Control") != "public" {
		t.Errorf("got %v", first)
	}
	etag := first.Get("ETag")
	for condition, want := range map[string]int{etag: 304, "W/" + etag: 200, strings.Trim(etag, `"`): 200, "*": 200} {
		w := get(v, "/apis", "Accept", acceptV2, "If-None-Match", condition)
		if w.Code != want || (w.Body.Len() == 0) != (want == 304) || w.Header().Get("ETag") != etag {
			t.Errorf("%.12s: got %d with %d bytes, want %d", condition, w.Code, w.Body.Len(), want)
		}
	}
}

func TestLegacyDocuments(t *testing.T) {
	const (
		v1   = `{"groupVersion":"apps/v1","version":"v1"}`
		apps = `"name":"apps","versions":[{"groupVersion":"apps/v2","version":"v2"},` + v1 + `],"preferredVersion":` + v1
		dead = `{"groupVersion":"dead/v1","version":"v1"}`
		rest = `","singularName":"","namespaced":false,"kind":"Kind","verbs":["get"]}`
	)
	for path, want := range map[string]string{
		"/api":          `{"kind":"APIVersions","versions":["v1"],"serverAddressByClientCIDRs":[{"clientCIDR":"0.0.0.0/0","serverAddress":"127.0.0.11:6443"}]}`,
		"/api/v1":       `{"kind":"APIResourceList","groupVersion":"v1","resources":[{"name":"pods` + rest + `,{"name":"pods/log` + rest + `]}`,
		"/apis":         `{"kind":"APIGroupList","apiVersion":"v1","groups":[{` + apps + `},{"name":"dead","versions":[` + dead + `],"preferredVersion":` + dead + `}]}`,
		"/apis/apps":    `{"kind":"APIGroup","apiVersion":"v1",` + apps + `}`,
		"/apis/apps/v1": `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"apps/v1","resources":[{"name":"sets` + rest + `,{"name":"only/scale` + rest + `]}`,
		"/apis/dead/v1": `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"dead/v1","resources":[{"name":"x` + rest + `]}`,
	} {
		for _, path := range []string{path, path + "/"} {
			if got := get(sample(), path).Body.String(); got != want+"\n" {
				t.Errorf("%s:\n got %s\nwant %s", path, got, want)
			}
		}
	}
	if w := get(sample(), "/apis/apps/v2"); w.Code != 503 {
		t.Errorf("a stale version with no known resources: got %d, want 503", w.Code)
	}
}

func TestWhatIsNotListedIsLeftAlone(t *testing.T) {
	for _, path := range []string{"/", "/apix", "/api/v2", "/api//", "/apis//", "/apis//v1", "/apis/none", "/apis/apps/v3", "/apis/apps//", "/apis/apps/v1/sets", "/api/v1/pods"} {
		if w := get(sample(), path); w != nil {
			t.Errorf("%s: got %d", path, w.Code)
		}
	}
	if sample().Serve(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/apis", nil)) {
		t.Error("a POST was answered")
	}
	if get(nil, "/apis") != nil || get(Merge(Input{Servers: []Server{{}}, Local: registry(0, "g/v1")}), "/apis") != nil {
		t.Error("/apis was served before any server was known")
	}
}

func TestHeadHasTheHeadersOfGet(t *testing.T) {
	w := httptest.NewRecorder()
	sample().Serve(w, httptest.NewRequest(http.MethodHead, "/apis", nil))
	if want := get(sample(), "/apis").Header(); w.Body.Len() > 0 || !reflect.DeepEqual(w.Header(), want) {
		t.Errorf("got %v and %d bytes, want %v", w.Header(), w.Body.Len(), want)
	}
}

func TestPeopleGetIndentedJSON(t *testing.T) {
	for _, c := range []struct {
		path, agent string
		pretty      bool
	}{{"/apis", "curl/8", true}, {"/apis?pretty=false", "curl/8", false}, {"/apis?pretty=true", "kubectl", true}, {"/apis", "kubectl", false}} {
		if got := strings.HasPrefix(get(sample(), c.path, "User-Agent", c.agent).Body.String(), "{\n  "); got != c.pretty {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestOnlyLargeDocumentsAreCompressed(t *testing.T) {
	var lines []string
	for i := range 1000 {
		lines = append(lines, fmt.Sprintf("g%d/v1 things", i))
	}
	large := merge(server("a", lines...))
	w := get(large, "/apis", "Accept", acceptV2, "Accept-Encoding", "br, gzip")
	if h := w.Header(); h.Get("Content-Encoding") != "gzip" || fmt.Sprint(h["Vary"]) != "[Accept Accept-Encoding]" {
		t.Fatalf("got %v", h)
	}
	reader, err := gzip.NewReader(w.Body)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(reader); !bytes.Equal(got, get(large, "/apis", "Accept", acceptV2).Body.Bytes()) {
		t.Error("the compressed document differs")
	}
	if got := get(sample(), "/apis", "Accept-Encoding", "gzip").Header().Get("Content-Encoding"); got != "" {
		t.Errorf("a small document came as %s", got)
	}
}

func TestAMissingResponseKindIsFilledIn(t *testing.T) {
	given := []apidiscoveryv2.APIResourceDiscovery{{Resource: "x", Subresources: []apidiscoveryv2.APISubresourceDiscovery{{Subresource: "s"}}}}
	r := new(Registry)
	r.Add(abi.SourceBuiltin, "g", apidiscoveryv2.APIVersionDiscovery{Version: "v1", Resources: given})
	if body := get(r.View(), "/apis", "Accept", acceptV2).Body.String(); strings.Count(body, `"responseKind":{`) != 2 {
		t.Errorf("got %s", body)
	}
	if given[0].ResponseKind != nil || given[0].Subresources[0].ResponseKind != nil {
		t.Error("the caller's value was changed")
	}
}

func FuzzSplicedJSONIsWhatTheEncoderGives(f *testing.F) {
	f.Add("apps", "v1", "Current", "sets")
	f.Add("", "", "", "")
	f.Add(`<"\`, "\x00\u2028", "é", "&")
	f.Fuzz(func(t *testing.T, name, versionName, freshness, resource string) {
		in := apidiscoveryv2.APIVersionDiscovery{Version: versionName, Freshness: apidiscoveryv2.DiscoveryFreshness(freshness)}
		if resource != "" {
			in.Resources = []apidiscoveryv2.APIResourceDiscovery{{Resource: strings.ToValidUTF8(resource, "")}}
		}
		g := group{name: name, versions: []version{newVersion(in), newVersion(in)}}
		for _, groups := range [][]group{nil, {g, g}} {
			list := listObject("", groups)
			list.Kind = ""
			if want, _ := json.Marshal(list); !bytes.Equal(listJSON("", groups), want) {
				t.Errorf("got  %s\nwant %s", listJSON("", groups), want)
			}
		}
	})
}

func FuzzServe(f *testing.F) {
	f.Add("/apis/apps/v1/", acceptAny)
	f.Add("/api", "*/*;q=x,;")
	v := sample()
	f.Fuzz(func(t *testing.T, path, accept string) {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.URL.Path, r.Header["Accept"] = path, []string{accept}
		if served := v.Serve(w, r); served != v.Has(path) || served != (w.Body.Len() > 0) || w.Code == 500 {
			t.Errorf("served %v with %d: %s", served, w.Code, w.Body)
		}
	})
}
