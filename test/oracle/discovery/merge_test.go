package discovery_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/discovery"
	"github.com/policyhost/policyhost/host/internal/catalog"
)

// peers holds each server's groups, by ID.
type peers map[string][]apidiscoveryv2.APIGroupDiscovery

func (p peers) GetPeerResources() map[string][]apidiscoveryv2.APIGroupDiscovery { return p }

// documents is a server that has one document for each path.
type documents map[string]any

func (d documents) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	document, ok := d[r.URL.Path]
	if _, isAggregated := document.(apidiscoveryv2.APIGroupDiscoveryList); isAggregated {
		w.Header().Set("Content-Type", acceptV2)
	} else if !ok {
		w.WriteHeader(http.StatusNotFound)
	}
	err := json.NewEncoder(w).Encode(document)
	return w.Result(), err
}

func (d documents) server(t *testing.T, id string) catalog.Server {
	document, err := catalog.Fetch(t.Context(), d, "", nil, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	return catalog.Server{Backend: abi.Backend{Address: id}, Member: true, Healthy: true, Document: document}
}

func (p peers) servers(t *testing.T) []catalog.Server {
	var servers []catalog.Server
	for id, groups := range p {
		list := apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{Kind: "APIGroupDiscoveryList"}, Items: groups}
		servers = append(servers, documents{"/apis": list}.server(t, id))
	}
	return servers
}

func handler(in catalog.Input) http.Handler {
	view := catalog.Merge(in)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { view.Serve(w, r) })
}

func ourMerge(t *testing.T, servers ...catalog.Server) []apidiscoveryv2.APIGroupDiscovery {
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(get(handler(catalog.Input{Servers: servers}), "/apis").Body.Bytes(), &list); err != nil {
		t.Fatal(err)
	}
	return list.Items
}

func TestRandomPeersMergeAlike(t *testing.T) {
	for seed := range 400 {
		d, p := newDice(seed), peers{}
		for i := range 1 + d.IntN(4) {
			p[fmt.Sprint("server-", i)] = d.groups()
		}
		self := fmt.Sprint("server-", d.IntN(len(p)))
		theirs := aggregated.TestMergeResources(self, p[self], p)
		if diff := cmp.Diff(theirs, ourMerge(t, p.servers(t)...), cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("seed %d (-theirs +ours):\n%s", seed, diff)
		}
	}
}

func TestRandomLegacyListsConvertAlike(t *testing.T) {
	for seed := range 200 {
		d := newDice(seed)
		var list []metav1.APIResource
		for _, name := range d.some("jobs", "jobs/status", "sets", "sets/scale", "sets/status", "things", "things/a/b") {
			list = append(list, metav1.APIResource{
				Name: name, SingularName: "one", Namespaced: name < "sets", Version: d.pick("", "v2"), Kind: d.pick("One", "Other"),
				Verbs: d.some("get", "list"), ShortNames: d.some("s"), Categories: d.some("all"),
			})
		}
		theirs, err := endpoints.ConvertGroupVersionIntoToDiscovery(list)
		if err != nil {
			t.Fatal(err)
		}
		ours := ourMerge(t, documents{
			"/apis":      metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "g", Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}}},
			"/apis/g/v1": metav1.APIResourceList{APIResources: list},
		}.server(t, "old"))[0].Versions[0].Resources

		// Upstream puts the parents that it makes up last, and we put them in place.
		byName := cmpopts.SortSlices(func(a, b apidiscoveryv2.APIResourceDiscovery) bool { return a.Resource < b.Resource })
		if diff := cmp.Diff(theirs, ours, cmpopts.EquateEmpty(), byName); diff != "" {
			t.Fatalf("seed %d (-theirs +ours):\n%s", seed, diff)
		}
	}
}

func oneGroup(name string, freshness apidiscoveryv2.DiscoveryFreshness) []apidiscoveryv2.APIGroupDiscovery {
	return []apidiscoveryv2.APIGroupDiscovery{{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Versions:   []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Freshness: freshness}},
	}}
}

func TestFreshnessDoesNotDependOnOrder(t *testing.T) {
	p := peers{"a": oneGroup("g", "Stale"), "b": oneGroup("g", "Current")}
	current := func(groups []apidiscoveryv2.APIGroupDiscovery) bool {
		return groups[0].Versions[0].Freshness == "Current"
	}
	onlyOurs(t, current(ourMerge(t, p.servers(t)...)), current(aggregated.TestMergeResources("a", p["a"], p)))
}

func TestRemoveGroupReachesTheMergedDocument(t *testing.T) {
	p, others := newPair(), peers{"peer": oneGroup("other", "Current")}
	theirs := aggregated.NewPeerAggregatedDiscoveryHandler("self", p.theirs, others, "apis")
	in := catalog.Input{Servers: others.servers(t), Local: catalog.RegistryOf(p.ours)}
	var ours http.Handler
	defer in.Local.OnChange(func() { ours = handler(in) })()

	p.both(discovery.SourceBuiltin, func(m manager) { m.AddGroupVersion("g", v1()) })
	if !lists(ours, "g") || !lists(theirs, "g") {
		t.Fatal("the group was never listed")
	}
	p.both(discovery.SourceBuiltin, func(m manager) { m.RemoveGroup("g") })
	onlyOurs(t, !lists(ours, "g"), !lists(theirs, "g"))
}

func TestLegacyDiscoveryIsMergedToo(t *testing.T) {
	p, others := newPair(), peers{"peer": oneGroup("other", "Current")}
	ownLegacy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"groups":[]}`) })
	theirs := aggregated.WrapAggregatedDiscoveryToHandler(ownLegacy, p.theirs,
		aggregated.NewPeerAggregatedDiscoveryHandler("self", p.theirs, others, "apis"))
	ours := handler(catalog.Input{Servers: others.servers(t)})
	if !lists(ours, "other") || !lists(theirs, "other") {
		t.Fatal("the aggregated form lacks the peer's group")
	}
	merged := func(h http.Handler) bool {
		var list metav1.APIGroupList
		return json.Unmarshal(get(h, "/apis", "Accept", "application/json").Body.Bytes(), &list) == nil && len(list.Groups) == 1
	}
	onlyOurs(t, merged(ours), merged(theirs))
}
