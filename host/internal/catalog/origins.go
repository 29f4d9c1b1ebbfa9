package catalog

import (
	"context"
	"maps"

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

func (s *apiService) groupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: s.Spec.Group, Version: s.Spec.Version}
}

// WatchOrigins follows the cluster's APIServices until ctx ends, since
// discovery itself says nothing of sources and priorities. It calls changed
// with a new map after the first list and after each change. While they cannot
// be read, as without the right to, it keeps trying and reports nothing.
func WatchOrigins(ctx context.Context, client *kube.Client, changed func(map[schema.GroupVersion]Origin)) {
	origins, synced := map[schema.GroupVersion]Origin{}, false
	kube.Inform(ctx, client, kube.Informer[apiService]{
		Resource: schema.GroupVersionResource{Group: registrationGroup, Version: "v1", Resource: "apiservices"},
		Trim:     (*apiService).trim,
		Changed: func(before, after *apiService) {
			if after == nil {
				delete(origins, before.groupVersion())
			} else {
				origin := Origin{after.source, after.Spec.GroupPriorityMinimum, after.Spec.VersionPriority}
				if old, ok := origins[after.groupVersion()]; ok && old == origin {
					return // only its status changed
				}
				origins[after.groupVersion()] = origin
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
