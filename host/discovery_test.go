package host_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"

	"github.com/policyhost/policyhost/host"
	"github.com/policyhost/policyhost/host/discovery"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

func TestDiscoveryIsTheUnionAndTheSameOnEveryCall(t *testing.T) {
	f := prepare(t, "1.25.0", older, newer)
	f.Server(0).AddAPIs(widgetAPI())
	f.start()
	first := f.want(f.get("/apis", "Accept", aggregated), 200)
	if !strings.Contains(first.body, "deviceclasses") || !strings.Contains(first.body, "widgets") {
		t.Fatalf("got %s", first.body)
	}
	for range 6 {
		if a := f.get("/apis", "Accept", aggregated); a.body != first.body {
			t.Fatal("discovery changed between calls")
		}
		f.want(f.get("/apis", "Accept", aggregated, "If-None-Match", first.header.Get("Etag")), 304)
	}
}

func TestDiscoveryNeedsTheCallersOwnAuthorization(t *testing.T) {
	f := start(t, older, newer)
	for _, path := range []string{"/api", "/apis", "/apis/", "/api/v1", "/apis/storage.k8s.io", "/apis/storage.k8s.io/v1", "/openapi/v3"} {
		f.want(exchange(f.clientFor(keys.Caller{}), f.request("GET", path, "")), 403)
		f.want(exchange(f.clientFor(keys.Caller{Token: "wrong"}), f.request("GET", path, "")), 401)
		f.want(exchange(f.clientFor(keys.Caller{Token: keys.ViewerToken}), f.request("GET", path, "")), 200)
	}
}

func TestANewAPIIsListedBeforeTheNextPoll(t *testing.T) {
	for _, version := range []string{"1.25.0", newer} {
		f := start(t, version, version)
		f.want(f.get("/apis"), 200)
		for _, s := range f.Servers() {
			s.AddAPIs(widgetAPI())
		}
		if a := f.get("/apis", "Accept", aggregated); !strings.Contains(a.body, "widgets") {
			t.Errorf("%s: got %.200s", version, a.body)
		}
	}
}

func TestVersionComesFromTheOldestHealthyMember(t *testing.T) {
	f := start(t, newer, older, "1.9.0")
	f.Server(2).Kill()
	for range 6 {
		if a := f.want(f.get("/version"), 200); !strings.Contains(a.body, older) {
			t.Fatalf("got %s", a.body)
		}
	}
}

func TestEachOpenAPIDocumentComesFromAServerThatHasItsHash(t *testing.T) {
	f := prepare(t, older, newer)
	f.Server(0).AddAPIs(widgetAPI())
	f.start()
	var index struct {
		Paths map[string]struct{ ServerRelativeURL string }
	}
	must(t, json.Unmarshal([]byte(f.want(f.get("/openapi/v3"), 200).body), &index))
	for path, server := range map[string]string{"apis/example.test/v1": "cp-1", "apis/resource.k8s.io/v1": "cp-2", "apis/storage.k8s.io/v1": "cp-2"} {
		url := index.Paths[path].ServerRelativeURL
		if seen := f.servers(4, url); url == "" || seen[server] != 4 {
			t.Errorf("%s (%q) came from %v, want %s", path, url, seen, server)
		}
		for range 4 {
			if to := f.want(f.get("/openapi/v3/"+path+"?hash=unknown"), 301).header.Get("Location"); to != url {
				t.Errorf("redirected to %s, want %s", to, url)
			}
		}
	}
}

func TestAnEmbeddersGroupsJoinDiscoveryAndAreServedByItsHandler(t *testing.T) {
	f := prepare(t, newer)
	manager := discovery.NewManager()
	f.options = append(f.options, host.WithDiscovery("prod", manager, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "local", r.Header.Get("X-Remote-User"))
	})))
	f.start()
	f.want(f.get(widgets), 404)

	manager.AddGroupVersion("example.test", apidiscoveryv2.APIVersionDiscovery{Version: "v1", Resources: []apidiscoveryv2.APIResourceDiscovery{{Resource: "widgets"}}})
	for _, path := range []string{"/apis", "/apis/example.test/v1"} {
		if a := f.want(f.get(path), 200); !strings.Contains(a.body, "example.test") {
			t.Errorf("%s: got %s", path, a.body)
		}
	}
	if a := f.want(f.get(widgets, "X-Remote-User", "forged"), 200); a.body != "local" {
		t.Errorf("got %q", a.body)
	}
}

func TestADiscoveryDocumentOverTheLimitIsReported(t *testing.T) {
	f := prepare(t, newer)
	f.config.Limits.MaxDiscoveryBytes = 1 << 10
	f.start()
	if b := f.backend(f.Server(0)); !strings.Contains(b.Reason, "discovery") {
		t.Errorf("reason = %q", b.Reason)
	}
	f.want(f.get(configMaps), 200)
	f.want(f.get("/apis"), 200) // the server's own
	f.want(f.get(widgets), 404)
}
