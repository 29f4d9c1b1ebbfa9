package discovery_test

import (
	"fmt"
	"log"
	"net/http/httptest"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/policyhost/policyhost/host/discovery"
)

func version(name, resource string) apidiscoveryv2.APIVersionDiscovery {
	return apidiscoveryv2.APIVersionDiscovery{
		Version:   name,
		Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent,
		Resources: []apidiscoveryv2.APIResourceDiscovery{{
			Resource:     resource,
			ResponseKind: &metav1.GroupVersionKind{Kind: "Widget"},
			Scope:        apidiscoveryv2.ScopeNamespace,
			Verbs:        []string{"get", "list"},
		}},
	}
}

// A built-in version outranks a CRD's, and one group may mix the two.
func ExampleManager() {
	manager := discovery.NewManager()
	manager.AddGroupVersion("example.test", version("v1", "widgets"))
	crds := manager.WithSource(discovery.SourceCRD)
	crds.AddGroupVersion("example.test", version("v1", "outranked"))
	crds.AddGroupVersion("example.test", version("v2", "gadgets"))

	server := httptest.NewServer(manager)
	defer server.Close()

	client := clientdiscovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL})
	groups, err := client.ServerGroups()
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range groups.Groups[0].Versions {
		list, err := client.ServerResourcesForGroupVersion(v.GroupVersion)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(v.GroupVersion, list.APIResources[0].Name)
	}
	// Output:
	// example.test/v2 gadgets
	// example.test/v1 widgets
}
