package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/kube"
)

// automanagedLabel is "onstart" on the APIService of a built-in group-version,
// and "true" on that of a CRD.
const automanagedLabel = "kube-aggregator.kubernetes.io/automanaged"

// apiService holds the fields of an APIService that are in use.
type apiService struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Service              *struct{} `json:"service"`
		Group                string    `json:"group"`
		Version              string    `json:"version"`
		GroupPriorityMinimum int32     `json:"groupPriorityMinimum"`
		VersionPriority      int32     `json:"versionPriority"`
	} `json:"spec"`

	source abi.Source
}

// DeepCopyObject implements runtime.Object.
func (s *apiService) DeepCopyObject() runtime.Object {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	return &out
}

func (s *apiService) trim() {
	switch {
	case s.Spec.Service != nil:
		s.source = abi.SourceAggregator
	case s.Labels[automanagedLabel] == "true":
		s.source = abi.SourceCRD
	default:
		s.source = abi.SourceBuiltin
	}
	s.TypeMeta, s.ObjectMeta = metav1.TypeMeta{}, metav1.ObjectMeta{Name: s.Name, ResourceVersion: s.ResourceVersion}
}

// maxDeleted bounds the deleted extensions that WatchOrigins remembers.
const maxDeleted = 1024

// WatchOrigins follows the cluster's APIServices until ctx ends, since
// discovery itself says nothing of sources and priorities. It calls changed
// with a new map after the first list and after each change. While they cannot
// be read, as without the right to, it keeps trying and reports nothing.
//
// CRDs and aggregated APIs stay in the map after their deletion, marked as
// such: a dead server's last document still lists them, and must not pass for
// that of a server with more built in.
func WatchOrigins(ctx context.Context, client *kube.Client, changed func(map[schema.GroupVersion]Origin)) {
	origins, synced := map[schema.GroupVersion]Origin{}, false
	var deleted []schema.GroupVersion // oldest first
	kube.Inform(ctx, client, kube.Informer[apiService]{
		Resource: schema.GroupVersionResource{Group: registrationGroup, Version: "v1", Resource: "apiservices"},
		Trim:     (*apiService).trim,
		Changed: func(before, after *apiService) {
			s := cmp.Or(after, before)
			gv := schema.GroupVersion{Group: s.Spec.Group, Version: s.Spec.Version}
			origin := Origin{s.source, s.Spec.GroupPriorityMinimum, s.Spec.VersionPriority, after == nil}
			old, known := origins[gv]
			if known && old == origin {
				return // only its status changed
			}
			if old.Deleted {
				deleted = slices.DeleteFunc(deleted, func(other schema.GroupVersion) bool { return other == gv })
			}
			origins[gv] = origin
			switch {
			case origin.Deleted && origin.Source == abi.SourceBuiltin:
				delete(origins, gv)
			case origin.Deleted:
				if deleted = append(deleted, gv); len(deleted) > maxDeleted {
					delete(origins, deleted[0])
					deleted = deleted[1:]
				}
			}
			if synced {
				changed(maps.Clone(origins))
			}
		},
		Synced: func() {
			synced = true
			changed(maps.Clone(origins))
		},
	})
}
