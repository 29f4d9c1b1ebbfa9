// Package discovery_test compares discovery with the implementation in
// k8s.io/apiserver, on seeded random input. Where the two are meant to differ,
// a test asserts both sides of the difference.
package discovery_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/klog/v2"

	"github.com/policyhost/policyhost/host/discovery"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	m.Run()
}

const (
	asV2     = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
	acceptV2 = "application/json" + asV2
)

// manager is what the two managers have in common.
type manager interface {
	AddGroupVersion(string, apidiscoveryv2.APIVersionDiscovery)
	SetGroupVersionPriority(metav1.GroupVersion, int, int)
	RemoveGroupVersion(metav1.GroupVersion)
	RemoveGroup(string)
	SetGroups([]apidiscoveryv2.APIGroupDiscovery)
}

type pair struct {
	ours   *discovery.Manager
	theirs aggregated.ResourceManager
}

func newPair() pair { return pair{discovery.NewManager(), aggregated.NewResourceManager("apis")} }

func (p pair) both(source discovery.Source, do func(manager)) {
	do(p.ours.WithSource(source))
	do(p.theirs.WithSource(aggregated.Source(source)))
}

// get asks for aggregated JSON, unless the pairs of headers say otherwise.
func get(h http.Handler, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	r.Header.Set("Accept", acceptV2)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func (p pair) differ(headers ...string) error {
	ours, theirs := get(p.ours, "/apis", headers...), get(p.theirs, "/apis", headers...)
	if ours.Code != theirs.Code || ours.Body.String() != theirs.Body.String() {
		return fmt.Errorf("with %q\nours:   %d %q\ntheirs: %d %q", headers, ours.Code, ours.Body, theirs.Code, theirs.Body)
	}
	for _, name := range []string{"ETag", "Vary", "Cache-Control", "Content-Type"} {
		if a, b := ours.Header().Values(name), theirs.Header().Values(name); !slices.Equal(a, b) {
			return fmt.Errorf("with %q, %s is %q but theirs is %q", headers, name, a, b)
		}
	}
	return nil
}

// dice draws from few names, so that operations collide.
type dice struct{ *rand.Rand }

func newDice(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 0))} }

func (d dice) pick(from ...string) string { return from[d.IntN(len(from))] }

// some returns a subset, usually in the given order.
func (d dice) some(from ...string) []string {
	kept := slices.DeleteFunc(slices.Clone(from), func(string) bool { return d.IntN(3) == 0 })
	if d.IntN(5) == 0 {
		d.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
	}
	return kept
}

func groupNames() []string { return []string{"apps", "z.example.test", "batch", "a.example.test"} }
func versionNames() []string {
	return []string{"v10", "v2", "v1", "v1beta2", "v1beta1", "v1alpha1", "odd"}
}

func (d dice) version(name string) apidiscoveryv2.APIVersionDiscovery {
	v := apidiscoveryv2.APIVersionDiscovery{Version: name, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
	for _, name := range d.some("sets", "jobs", "things") {
		r := apidiscoveryv2.APIResourceDiscovery{
			Resource:     name,
			ResponseKind: &metav1.GroupVersionKind{Kind: d.pick("One", "Other")},
			Scope:        apidiscoveryv2.ScopeNamespace,
			Verbs:        d.some("list", "get", "watch"),
			ShortNames:   d.some("<s>"),
		}
		for _, name := range d.some("status", "scale") {
			r.Subresources = append(r.Subresources,
				apidiscoveryv2.APISubresourceDiscovery{Subresource: name, ResponseKind: r.ResponseKind, Verbs: d.some("get", "patch")})
		}
		v.Resources = append(v.Resources, r)
	}
	return v
}

func (d dice) groups() []apidiscoveryv2.APIGroupDiscovery {
	var groups []apidiscoveryv2.APIGroupDiscovery
	for _, name := range d.some(groupNames()...) {
		g := apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: name}}
		for _, name := range d.some(versionNames()...) {
			g.Versions = append(g.Versions, d.version(name))
		}
		if len(g.Versions) > 0 {
			groups = append(groups, g)
		}
	}
	return groups
}

func TestRandomOperationsGiveTheSameBytesAndETags(t *testing.T) {
	all := []discovery.Source{discovery.SourceAggregator, discovery.SourceBuiltin, discovery.SourceCRD}
	for seed := range 90 {
		d, p, sources := newDice(seed), newPair(), all
		if seed%3 == 0 {
			sources = all[1:2] // SetGroups is comparable only while there is one source
		}
		var history []string
		for range 40 {
			source := sources[d.IntN(len(sources))]
			gv := metav1.GroupVersion{Group: d.pick(groupNames()...), Version: d.pick(versionNames()...)}
			v := d.version(gv.Version)
			v.Freshness = apidiscoveryv2.DiscoveryFreshness(d.pick("Current", "Current", "Stale", ""))

			op := d.pick("add", "add", "add", "add", "prioritise", "prioritise", "remove", "remove", "remove group", "set")
			history = append(history, fmt.Sprint(op, " ", source, " ", gv))
			switch op {
			case "add":
				p.both(source, func(m manager) { m.AddGroupVersion(gv.Group, v) })
			case "prioritise":
				group, version := 500*d.IntN(5), 5*d.IntN(6)
				p.both(source, func(m manager) { m.SetGroupVersionPriority(gv, group, version) })
				// See TestAPriorityWithoutAVersionMovesNothing.
				if source == discovery.SourceAggregator {
					p.both(source, func(m manager) { m.AddGroupVersion(gv.Group, v) })
				}
			case "remove":
				p.both(source, func(m manager) { m.RemoveGroupVersion(gv) })
			case "remove group":
				p.both(source, func(m manager) { m.RemoveGroup(gv.Group) })
			case "set":
				if groups := d.groups(); len(sources) == 1 {
					p.both(source, func(m manager) { m.SetGroups(groups) })
				}
			}
			if err := p.differ(); err != nil {
				t.Fatalf("seed %d, after\n%s\n%v", seed, strings.Join(history, "\n"), err)
			}
		}

		for _, headers := range [][]string{
			{"Accept", "application/yaml" + asV2},
			{"Accept", "application/vnd.kubernetes.protobuf" + asV2},
			{"Accept", acceptV2 + ";profile=nopeer"},
			{"Accept", "application/json," + acceptV2 + ";q=0.1,application/yaml" + asV2 + ";q=0.2"},
			{"User-Agent", "curl/8.0"},
			{"Accept-Encoding", "gzip"},
			{"If-None-Match", get(p.theirs, "/apis").Header().Get("ETag")},
			{"If-None-Match", `"outdated"`},
		} {
			if err := p.differ(headers...); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
	}
}

func v1() apidiscoveryv2.APIVersionDiscovery {
	return apidiscoveryv2.APIVersionDiscovery{Version: "v1"}
}

func lists(h http.Handler, group string) bool {
	return strings.Contains(get(h, "/apis").Body.String(), `"name":"`+group+`"`)
}

func listsFirst(h http.Handler, group string) bool {
	return strings.Contains(get(h, "/apis").Body.String(), `"items":[{"metadata":{"name":"`+group+`"`)
}

// onlyOurs asserts an intended difference.
func onlyOurs(t *testing.T, ours, theirs bool) {
	t.Helper()
	if !ours || theirs {
		t.Errorf("holds for ours: %v, for upstream: %v; want true and false", ours, theirs)
	}
}

func TestSetGroupsSparesOtherSources(t *testing.T) {
	p := newPair()
	p.both(discovery.SourceCRD, func(m manager) { m.AddGroupVersion("crd", v1()) })
	p.both(discovery.SourceBuiltin, func(m manager) { m.SetGroups(nil) })
	onlyOurs(t, lists(p.ours, "crd"), lists(p.theirs, "crd"))
}

// Upstream takes the missing version's source to be 0, which is the aggregator.
func TestAPriorityWithoutAVersionMovesNothing(t *testing.T) {
	p := newPair()
	p.both(discovery.SourceAggregator, func(m manager) {
		m.AddGroupVersion("a", v1())
		m.AddGroupVersion("b", v1())
		m.SetGroupVersionPriority(metav1.GroupVersion{Group: "b", Version: "v2"}, 9000, 15)
	})
	onlyOurs(t, listsFirst(p.ours, "a"), listsFirst(p.theirs, "a"))
}

// Upstream leaves it to the aggregator to set this priority.
func TestAPIRegistrationComesFirstUnasked(t *testing.T) {
	const group = "apiregistration.k8s.io"
	p := newPair()
	p.both(discovery.SourceBuiltin, func(m manager) {
		m.AddGroupVersion("a", v1())
		m.AddGroupVersion(group, v1())
	})
	onlyOurs(t, listsFirst(p.ours, group), listsFirst(p.theirs, group))
	p.theirs.SetGroupVersionPriority(metav1.GroupVersion{Group: group, Version: "v1"}, 20001, 15)
	if err := p.differ(); err != nil {
		t.Error(err)
	}
}

func TestV2Beta1IsStillServed(t *testing.T) {
	p, accept := newPair(), strings.Replace(acceptV2, "v=v2", "v=v2beta1", 1)
	onlyOurs(t, get(p.ours, "/apis", "Accept", accept).Code == 200, get(p.theirs, "/apis", "Accept", accept).Code == 200)
}

func TestAMissingResponseKindIsFilledInWhateverItsSource(t *testing.T) {
	p, v := newPair(), v1()
	v.Resources = []apidiscoveryv2.APIResourceDiscovery{{Resource: "things"}}
	p.both(discovery.SourceBuiltin, func(m manager) { m.AddGroupVersion("a", v) })
	filled := func(h http.Handler) bool { return strings.Contains(get(h, "/apis").Body.String(), `"responseKind":{`) }
	onlyOurs(t, filled(p.ours), filled(p.theirs))
}
