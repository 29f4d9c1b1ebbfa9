package catalog

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.uber.org/goleak"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/policyhost/policyhost/abi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// describe reads "apps/v1 deployments deployments/scale". A version that ends
// in "!" is stale.
func describe(line string) (group string, v apidiscoveryv2.APIVersionDiscovery) {
	fields := strings.Fields(line)
	name, stale := strings.CutSuffix(fields[0], "!")
	gv, _ := schema.ParseGroupVersion(name)
	var list []metav1.APIResource
	for _, name := range fields[1:] {
		list = append(list, metav1.APIResource{Name: name, Kind: "Kind", Verbs: []string{"get"}})
	}
	v = apidiscoveryv2.APIVersionDiscovery{Version: gv.Version, Resources: fromLegacy(list).decode(), Freshness: "Current"}
	if stale {
		v.Freshness = "Stale"
	}
	return gv.Group, v
}

// server returns a healthy member that lists the lines in that order.
func server(address string, lines ...string) Server {
	var groups []group
	for _, line := range lines {
		name, v := describe(line)
		if len(groups) == 0 || groups[len(groups)-1].name != name {
			groups = append(groups, group{name: name})
		}
		last := &groups[len(groups)-1]
		last.versions = append(last.versions, newVersion(v))
	}
	return Server{Backend: abi.Backend{Address: address}, Member: true, Healthy: true, Document: newDocument(groups)}
}

func down(s Server) Server {
	s.Healthy = false
	return s
}

func merge(servers ...Server) *View { return Merge(Input{Servers: servers}) }

func registry(source abi.Source, lines ...string) *Registry {
	r := new(Registry)
	for _, line := range lines {
		group, v := describe(line)
		r.Add(source, group, v)
	}
	return r
}

func gv(name string) schema.GroupVersion {
	parsed, _ := schema.ParseGroupVersion(name)
	return parsed
}

// get returns a view's answer, or nil if it gives none. Headers come in pairs.
func get(v *View, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if !v.Serve(w, r) {
		return nil
	}
	return w
}

// wantListing checks what a client is told, written as describe reads it.
func wantListing(t *testing.T, v *View, want ...string) {
	t.Helper()
	var got []string
	for _, root := range []string{corePath, groupsPath} {
		var list apidiscoveryv2.APIGroupDiscoveryList
		if err := json.Unmarshal(get(v, root, "Accept", acceptV2).Body.Bytes(), &list); err != nil {
			t.Fatal(err)
		}
		for _, g := range list.Items {
			for _, v := range g.Versions {
				line := schema.GroupVersion{Group: g.Name, Version: v.Version}.String()
				if v.Freshness == "Stale" {
					line += "!"
				}
				for _, r := range v.Resources {
					line += " " + r.Resource
					for _, s := range r.Subresources {
						line += " " + r.Resource + "/" + s.Subresource
					}
				}
				got = append(got, line)
			}
		}
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("listed:\n%s\nwant:\n%s", got, want)
	}
}
