package discovery_test

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/policyhost/policyhost/host/discovery"
)

func serve(m *discovery.Manager, method, path string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.Header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json")
	m.ServeHTTP(w, r)
	return w
}

// want checks /apis, written as "group/version:resource ...".
func want(t *testing.T, m *discovery.Manager, listing string) {
	t.Helper()
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(serve(m, http.MethodGet, "/apis").Body.Bytes(), &list); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, g := range list.Items {
		for _, v := range g.Versions {
			got = append(got, g.Name+"/"+v.Version+":"+v.Resources[0].Resource)
		}
	}
	if got := strings.Join(got, " "); got != listing {
		t.Errorf("got %q, want %q", got, listing)
	}
}

func v1(group string) metav1.GroupVersion { return metav1.GroupVersion{Group: group, Version: "v1"} }

func TestTheLowestSourceWinsAndRemovalUncoversTheNext(t *testing.T) {
	m := discovery.NewManager()
	aggregator, crds := m.WithSource(discovery.SourceAggregator), m.WithSource(discovery.SourceCRD)
	crds.AddGroupVersion("g", version("v1", "crd"))
	aggregator.AddGroupVersion("g", version("v1", "aggregated"))
	m.AddGroupVersion("g", version("v1", "builtin"))
	want(t, crds, "g/v1:aggregated")
	aggregator.RemoveGroupVersion(v1("g"))
	want(t, m, "g/v1:builtin")
	m.RemoveGroup("g")
	m.RemoveGroup("unknown")
	m.RemoveGroupVersion(v1("g"))
	want(t, m, "g/v1:crd")
	crds.RemoveGroupVersion(v1("g"))
	if w := serve(m, http.MethodGet, "/apis/g"); w.Code != 404 {
		t.Errorf("an empty group got %d", w.Code)
	}
}

func TestOrder(t *testing.T) {
	m := discovery.NewManager()
	for _, name := range []string{"v1alpha1", "v1", "v2", "v1beta1"} {
		m.AddGroupVersion("b", version(name, "x"))
	}
	m.AddGroupVersion("a", version("v1", "x"))
	want(t, m, "a/v1:x b/v2:x b/v1:x b/v1beta1:x b/v1alpha1:x")

	m.SetGroupVersionPriority(v1("b"), 1001, 16)
	m.WithSource(discovery.SourceCRD).SetGroupVersionPriority(v1("a"), 5000, 15) // not the winner's
	m.AddGroupVersion("apiregistration.k8s.io", version("v1", "x"))
	want(t, m, "apiregistration.k8s.io/v1:x b/v1:x b/v2:x b/v1beta1:x b/v1alpha1:x a/v1:x")
}

func TestAPriorityPrecedesItsVersionAndEndsWithIt(t *testing.T) {
	m := discovery.NewManager()
	m.AddGroupVersion("a", version("v1", "x"))
	m.SetGroupVersionPriority(v1("b"), math.MaxInt, 15)
	m.AddGroupVersion("b", version("v1", "x"))
	want(t, m, "b/v1:x a/v1:x")
	m.RemoveGroupVersion(v1("b"))
	m.AddGroupVersion("b", version("v1", "x"))
	want(t, m, "a/v1:x b/v1:x")
}

func TestSetGroupsReplacesOneSourceAndKeepsPriorities(t *testing.T) {
	m := discovery.NewManager()
	m.WithSource(discovery.SourceCRD).AddGroupVersion("crd", version("v1", "x"))
	m.AddGroupVersion("gone", version("v1", "x"))
	m.AddGroupVersion("kept", version("v1", "x"))
	m.SetGroupVersionPriority(v1("kept"), 2000, 15)
	m.SetGroups([]apidiscoveryv2.APIGroupDiscovery{{
		ObjectMeta: metav1.ObjectMeta{Name: "kept"},
		Versions:   []apidiscoveryv2.APIVersionDiscovery{version("v1", "y")},
	}})
	want(t, m, "kept/v1:y crd/v1:x")
}

func TestItRebuildsOnlyWhenAskedAfterAChange(t *testing.T) {
	m, given := discovery.NewManager(), version("v1", "x")
	m.AddGroupVersion("a", given)
	m.AddGroupVersion("b", given)
	given.Resources[0].Resource = "changed by the caller"
	want(t, m, "a/v1:x b/v1:x")
	m.AddGroupVersion("a", version("v1", "x"))
	want(t, m.WithSource(discovery.SourceCRD), "a/v1:x b/v1:x")
	m.AddGroupVersion("a", version("v1", "y"))
	want(t, m, "a/v1:y b/v1:x")

	if err := testutil.CollectAndCompare(m.Collector(), strings.NewReader(`
# HELP policyhost_manager_rebuilds_total Times that the discovery manager rebuilt its documents.
# TYPE policyhost_manager_rebuilds_total counter
policyhost_manager_rebuilds_total 2
# HELP policyhost_manager_requests_total Requests that the discovery manager answered.
# TYPE policyhost_manager_requests_total counter
policyhost_manager_requests_total 3
`)); err != nil {
		t.Error(err)
	}
}

func TestPathsAndMethods(t *testing.T) {
	m := discovery.NewManager()
	m.AddGroupVersion("", version("v1", "pods"))
	want(t, m, "")
	if body := serve(m, http.MethodGet, "/api").Body.String(); !strings.Contains(body, `"pods"`) {
		t.Errorf("/api lacks the core group: %s", body)
	}
	if a, b := serve(m, http.MethodPost, "/api/v1"), serve(m, http.MethodGet, "/api/v1/pods"); a.Code != 405 || b.Code != 404 {
		t.Errorf("got %d and %d, want 405 and 404", a.Code, b.Code)
	}
}

func TestEachWriterSeesItsOwnChangeAtOnce(t *testing.T) {
	m := discovery.NewManager()
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			group, own := fmt.Sprint("g", i), m.WithSource(discovery.Source(i))
			for range 100 {
				own.AddGroupVersion(group, version("v1", "x"))
				added := serve(m, http.MethodGet, "/apis/"+group).Code
				own.RemoveGroup(group)
				if removed := serve(m, http.MethodGet, "/apis/"+group).Code; added != 200 || removed != 404 {
					t.Errorf("got %d, then %d", added, removed)
					return
				}
			}
		})
	}
	writers.Wait()
}
