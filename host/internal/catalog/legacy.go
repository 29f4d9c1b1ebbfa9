package catalog

import (
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// This file converts to and from legacy discovery, which has one document per
// group-version and lists subresource b of a as a resource named "a/b".

func fromLegacy(list []metav1.APIResource) *resourceList {
	var resources []apidiscoveryv2.APIResourceDiscovery
	index := map[string]int{}
	for _, r := range list {
		name, subresource, nested := strings.Cut(r.Name, "/")
		i, seen := index[name]
		if !seen {
			i, index[name] = len(resources), len(resources)
			resources = append(resources, apidiscoveryv2.APIResourceDiscovery{Resource: name, Scope: scopeOf(r)})
		}
		parent := &resources[i]
		kind := &metav1.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
		if nested {
			parent.Subresources = append(parent.Subresources,
				apidiscoveryv2.APISubresourceDiscovery{Subresource: subresource, ResponseKind: kind, Verbs: r.Verbs})
			continue
		}
		parent.ResponseKind, parent.Scope, parent.SingularResource = kind, scopeOf(r), r.SingularName
		parent.Verbs, parent.ShortNames, parent.Categories = r.Verbs, r.ShortNames, r.Categories
	}
	return newResourceList(resources)
}

func scopeOf(r metav1.APIResource) apidiscoveryv2.ResourceScope {
	if r.Namespaced {
		return apidiscoveryv2.ScopeNamespace
	}
	return apidiscoveryv2.ScopeCluster
}

// legacyType names a legacy document. Servers leave out the apiVersion in the
// two groups that are older than that field.
func legacyType(kind, group string) metav1.TypeMeta {
	if group == "" || group == "extensions" {
		return metav1.TypeMeta{Kind: kind}
	}
	return metav1.TypeMeta{Kind: kind, APIVersion: "v1"}
}

// legacyVersions is the document at /api.
func legacyVersions(core []group, address string) *metav1.APIVersions {
	doc := &metav1.APIVersions{
		TypeMeta:                   legacyType("APIVersions", ""),
		Versions:                   []string{},
		ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{},
	}
	for _, g := range core {
		doc.Versions = g.versionNames()
	}
	if address != "" {
		doc.ServerAddressByClientCIDRs = []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: address}}
	}
	return doc
}

// legacyGroupList is the document at /apis.
func legacyGroupList(groups []group) *metav1.APIGroupList {
	doc := &metav1.APIGroupList{
		TypeMeta: metav1.TypeMeta{Kind: "APIGroupList", APIVersion: "v1"},
		Groups:   make([]metav1.APIGroup, len(groups)),
	}
	for i, g := range groups {
		doc.Groups[i] = *legacyGroup(g)
		doc.Groups[i].TypeMeta = metav1.TypeMeta{}
	}
	return doc
}

// legacyGroup is the document at /apis/<group>.
func legacyGroup(g group) *metav1.APIGroup {
	doc := &metav1.APIGroup{TypeMeta: legacyType("APIGroup", g.name), Name: g.name}
	for _, v := range g.versions {
		doc.Versions = append(doc.Versions, metav1.GroupVersionForDiscovery{GroupVersion: g.name + "/" + v.name, Version: v.name})
	}
	// Clients of the aggregated form prefer the first version that is not
	// stale, and those of this form should come to the same one.
	current := slices.IndexFunc(g.versions, func(v version) bool { return !v.stale() })
	doc.PreferredVersion = doc.Versions[max(current, 0)]
	return doc
}

// legacyResources is the document at /api/<version> or /apis/<group>/<version>.
func legacyResources(gv schema.GroupVersion, resources *resourceList) *metav1.APIResourceList {
	doc := &metav1.APIResourceList{
		TypeMeta:     legacyType("APIResourceList", gv.Group),
		GroupVersion: gv.String(),
		APIResources: []metav1.APIResource{},
	}
	for _, r := range resources.decode() {
		describe := func(name string, kind *metav1.GroupVersionKind, verbs []string) metav1.APIResource {
			out := metav1.APIResource{
				Name:       name,
				Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace,
				Kind:       kind.Kind,
				Verbs:      append(metav1.Verbs{}, verbs...),
			}
			if kind.Group != gv.Group || kind.Version != gv.Version {
				out.Group, out.Version = kind.Group, kind.Version
			}
			return out
		}
		if !onlyParent(&r) {
			parent := describe(r.Resource, r.ResponseKind, r.Verbs)
			parent.SingularName, parent.ShortNames, parent.Categories = r.SingularResource, r.ShortNames, r.Categories
			doc.APIResources = append(doc.APIResources, parent)
		}
		for _, s := range r.Subresources {
			doc.APIResources = append(doc.APIResources, describe(r.Resource+"/"+s.Subresource, s.ResponseKind, s.Verbs))
		}
	}
	return doc
}
