package discovery_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/catalog"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
	"github.com/policyhost/policyhost/internal/lab"
	"github.com/policyhost/policyhost/internal/lab/keys"
)

// legacyOnly makes a server look like one from before aggregated discovery.
type legacyOnly struct{ http.RoundTripper }

func (l legacyOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Accept", "application/json")
	return l.RoundTripper.RoundTrip(r)
}

// A real server gives both forms, so it is the oracle for deriving either from
// the other.
func TestEachFormDerivedFromTheOtherIsARealServers(t *testing.T) {
	l := harness.Lab(t, lab.Versions(lab.New))
	server, client := l.Servers[0], harness.Client(t, l.Set, keys.Admin())
	derivedVia := func(rt http.RoundTripper) http.Handler {
		document, err := catalog.Fetch(t.Context(), rt, server.URL(), nil, 1<<24)
		harness.Must(t, err)
		return handler(catalog.Input{Servers: []catalog.Server{{Backend: abi.Backend{Address: server.Address}, Healthy: true, Document: document}}})
	}
	// compare decodes our answer and the server's into the two values.
	compare := func(h http.Handler, path, accept string, ours, theirs any, options ...cmp.Option) error {
		harness.Must(t, json.Unmarshal(get(h, path, "Accept", accept).Body.Bytes(), ours))
		harness.Must(t, json.Unmarshal([]byte(harness.Get(t, client, server.URL()+path, "Accept", accept).Body), theirs))
		if diff := cmp.Diff(theirs, ours, options...); diff != "" {
			return fmt.Errorf("%s (-theirs +ours):\n%s", path, diff)
		}
		return nil
	}

	var fromAggregated http.Handler
	var groups metav1.APIGroupList
	harness.Eventually(t, "the server's two forms have settled", func() error {
		fromAggregated = derivedVia(client.Transport)
		return compare(fromAggregated, "/apis", "application/json", new(metav1.APIGroupList), &groups)
	})

	whole, lists := []string{"/api"}, []string{"/api/v1"}
	for _, g := range groups.Groups {
		whole = append(whole, "/apis/"+g.Name)
		for _, v := range g.Versions {
			lists = append(lists, "/apis/"+v.GroupVersion)
		}
	}
	for _, path := range whole {
		harness.Must(t, compare(fromAggregated, path, "application/json", new(any), new(any)))
	}
	for _, path := range lists {
		harness.Must(t, compare(fromAggregated, path, "application/json", new(metav1.APIResourceList), new(metav1.APIResourceList),
			cmpopts.IgnoreFields(metav1.APIResource{}, "StorageVersionHash")))
	}

	fromLegacy := derivedVia(legacyOnly{client.Transport})
	for _, root := range []string{"/api", "/apis"} {
		ours, theirs := get(fromAggregated, root), harness.Get(t, client, server.URL()+root, "Accept", acceptV2)
		if ours.Body.String() != theirs.Body || ours.Header().Get("ETag") != theirs.Header.Get("ETag") {
			t.Errorf("%s: a lone server's document or ETag changed on its way through", root)
		}
		harness.Must(t, compare(fromLegacy, root, acceptV2, new(apidiscoveryv2.APIGroupDiscoveryList), new(apidiscoveryv2.APIGroupDiscoveryList)))
	}
}
