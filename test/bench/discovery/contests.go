package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/discovery"
	"github.com/policyhost/policyhost/host/internal/catalog"
)

const (
	crdsPerGroup = 5
	asV2         = ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
)

// An operation ends by serving a document.
type operation func(http.ResponseWriter)

type contest struct {
	name         string
	ours, theirs operation
}

// check makes sure that the two sides do the same work.
func (c contest) check() error {
	var answers [2]string
	for i, op := range []operation{c.ours, c.theirs} {
		w := httptest.NewRecorder()
		op(w)
		body := w.Body.Bytes()
		if w.Header().Get("Content-Encoding") == "gzip" {
			reader, err := gzip.NewReader(w.Body)
			if err == nil {
				body, err = io.ReadAll(reader)
			}
			if err != nil {
				return err
			}
		}
		if w.Code >= http.StatusBadRequest {
			return fmt.Errorf("got %d: %s", w.Code, body)
		}
		answers[i] = fmt.Sprint(w.Code, w.Header().Get("ETag"), w.Header().Get("Content-Encoding"), string(body))
	}
	if answers[0] != answers[1] {
		return errors.New("the two sides answer differently")
	}
	return nil
}

// sink copies the body, as a connection would, so that serving is never free.
type sink struct {
	bytes.Buffer
	header http.Header
}

func (s *sink) Header() http.Header { return s.header }
func (s *sink) WriteHeader(int)     {}

func (s *sink) reset() *sink {
	s.header = http.Header{}
	s.Reset()
	return s
}

func crdVersion(group string, count int) apidiscoveryv2.APIVersionDiscovery {
	v := apidiscoveryv2.APIVersionDiscovery{Version: "v1", Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}
	for i := range count {
		kind := &metav1.GroupVersionKind{Group: group, Version: "v1", Kind: fmt.Sprint("Widget", i)}
		v.Resources = append(v.Resources, apidiscoveryv2.APIResourceDiscovery{
			Resource:         fmt.Sprintf("widget%ds", i),
			SingularResource: fmt.Sprint("widget", i),
			ResponseKind:     kind,
			Scope:            apidiscoveryv2.ScopeNamespace,
			Verbs:            []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"},
			Subresources:     []apidiscoveryv2.APISubresourceDiscovery{{Subresource: "status", ResponseKind: kind, Verbs: []string{"get", "patch", "update"}}},
		})
	}
	return v
}

func request(mediaType string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/apis", nil)
	r.Header.Set("Accept", mediaType+asV2)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

type manager interface {
	http.Handler
	AddGroupVersion(string, apidiscoveryv2.APIVersionDiscovery)
	SetGroups([]apidiscoveryv2.APIGroupDiscovery)
}

func contests(crds int) ([]contest, error) {
	var groups []apidiscoveryv2.APIGroupDiscovery
	for i := 0; i < crds; i += crdsPerGroup {
		name := fmt.Sprintf("group%05d.example.test", i)
		groups = append(groups, apidiscoveryv2.APIGroupDiscovery{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Versions:   []apidiscoveryv2.APIVersionDiscovery{crdVersion(name, min(crdsPerGroup, crds-i))},
		})
	}
	filled := func(m manager) manager {
		m.SetGroups(groups)
		return m
	}
	newOurs := func() manager { return filled(discovery.NewManager()) }
	newTheirs := func() manager { return filled(aggregated.NewResourceManager("apis")) }
	json := request("application/json")

	serve := func(name string, r *http.Request) contest {
		ours, theirs := newOurs(), newTheirs()
		return contest{name, func(w http.ResponseWriter) { ours.ServeHTTP(w, r) }, func(w http.ResponseWriter) { theirs.ServeHTTP(w, r) }}
	}
	first := httptest.NewRecorder()
	newOurs().ServeHTTP(first, json)

	changed := groups[0].Name
	alternatives := [2]apidiscoveryv2.APIVersionDiscovery{crdVersion(changed, crdsPerGroup+1), crdVersion(changed, crdsPerGroup)}
	change := func(m manager) operation {
		calls := 0
		return func(w http.ResponseWriter) {
			m.AddGroupVersion(changed, alternatives[calls%2])
			calls++
			m.ServeHTTP(w, json)
		}
	}
	fill := func(build func() manager) operation {
		return func(w http.ResponseWriter) { build().ServeHTTP(w, json) }
	}
	merge, err := mergeContest(groups, json)
	return []contest{
		serve("Serve JSON", json),
		serve("Serve JSON, accepting gzip", request("application/json", "Accept-Encoding", "gzip")),
		serve("Serve protobuf", request("application/vnd.kubernetes.protobuf")),
		serve("Answer 304", request("application/json", "If-None-Match", first.Header().Get("ETag"))),
		{"Change one CRD, rebuild and serve", change(newOurs()), change(newTheirs())},
		{"Fill an empty manager and serve", fill(newOurs), fill(newTheirs)},
		merge,
	}, err
}

type peers map[string][]apidiscoveryv2.APIGroupDiscovery

func (p peers) GetPeerResources() map[string][]apidiscoveryv2.APIGroupDiscovery { return p }

// mergeContest unites three servers' documents, which both sides hold already,
// with nothing kept from the merge before.
func mergeContest(groups []apidiscoveryv2.APIGroupDiscovery, r *http.Request) (contest, error) {
	local := aggregated.NewResourceManager("apis")
	local.SetGroups(groups)
	server := httptest.NewServer(local)
	defer server.Close()

	var servers []catalog.Server
	others := peers{}
	for _, id := range []string{"a", "b", "c"} {
		document, err := catalog.Fetch(context.Background(), server.Client().Transport, server.URL, nil, 1<<30)
		if err != nil {
			return contest{}, err
		}
		servers = append(servers, catalog.Server{Backend: abi.Backend{Address: id}, Member: true, Healthy: true, Document: document})
		// Each has a copy of its own, as after a fetch.
		others[id] = (&apidiscoveryv2.APIGroupDiscoveryList{Items: groups}).DeepCopy().Items
	}
	delete(others, "a")
	theirs := aggregated.NewPeerAggregatedDiscoveryHandler("a", local, others, "apis")
	return contest{
		name: "Merge three servers and serve",
		ours: func(w http.ResponseWriter) { catalog.Merge(catalog.Input{Servers: servers}).Serve(w, r) },
		theirs: func(w http.ResponseWriter) {
			theirs.InvalidateCache()
			theirs.ServeHTTP(w, r)
		},
	}, nil
}
