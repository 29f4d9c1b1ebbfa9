package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// legacyWorkers bounds the resource lists that are fetched at once.
	legacyWorkers = 8
	// legacyTimeout bounds one list, which may come from an extension server
	// that hangs.
	legacyTimeout = 5 * time.Second
)

// walkLegacy turns a legacy root into groups by fetching each resource list.
func (f *fetcher) walkLegacy(ctx context.Context, root string, body []byte) ([]group, error) {
	groups, err := decodeLegacyRoot(root, body)
	if err != nil {
		return nil, err
	}

	// One list that hangs must leave time to return the others.
	timeout := legacyTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	var total atomic.Int64
	workers, walk := errgroup.WithContext(ctx)
	workers.SetLimit(legacyWorkers)
	for _, g := range groups {
		for i := range g.versions {
			workers.Go(func() error {
				ctx, cancel := context.WithTimeout(walk, timeout)
				defer cancel()
				size, err := f.fillLegacy(ctx, g.name, &g.versions[i])
				if errors.Is(err, errTooLarge) || total.Add(int64(size)) > int64(f.maxBytes) {
					return fmt.Errorf("%w (%d)", errTooLarge, f.maxBytes)
				}
				return nil
			})
		}
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	return groups, ctx.Err()
}

func decodeLegacyRoot(root string, body []byte) ([]group, error) {
	var doc struct {
		Kind     string
		Versions []string          // at /api
		Groups   []metav1.APIGroup // at /apis
	}
	if err := json.Unmarshal(body, &doc); err != nil {
		return nil, fmt.Errorf("decoding legacy discovery: %w", err)
	}
	named := func(name string, versions []string) group {
		g := group{name: name}
		for _, v := range versions {
			if _, repeated := g.version(v); !repeated && v != "" {
				g.versions = append(g.versions, version{name: v})
			}
		}
		return g
	}
	// Any JSON object would decode, and pass for a server that serves nothing.
	if root == corePath {
		if doc.Kind != "APIVersions" && doc.Versions == nil {
			return nil, errors.New("the answer is no APIVersions")
		}
		return []group{named("", doc.Versions)}, nil
	}
	if doc.Kind != "APIGroupList" && doc.Groups == nil {
		return nil, errors.New("the answer is no APIGroupList")
	}
	var groups []group
	for _, g := range doc.Groups {
		versions := []string{g.PreferredVersion.Version}
		for _, v := range g.Versions {
			versions = append(versions, v.Version)
		}
		if g.Name != "" {
			groups = append(groups, named(g.Name, versions))
		}
	}
	return groups, nil
}

// fillLegacy fetches v's resources and returns the bytes that it read. If that
// fails, v is left stale with the resources that it last had: dropping it
// would tell clients that the API is gone.
func (f *fetcher) fillLegacy(ctx context.Context, group string, v *version) (int, error) {
	v.freshness, v.resources = apidiscoveryv2.DiscoveryFreshnessStale, newResourceList(nil)
	if old, ok := f.previous.version(group, v.name); ok {
		v.resources, v.legacyDigest = old.resources, old.legacyDigest
	}

	path := corePath
	if group != "" {
		path = groupsPath + "/" + url.PathEscape(group)
	}
	_, body, err := f.get(ctx, path+"/"+url.PathEscape(v.name), "application/json", "")
	if err != nil {
		return 0, err
	}
	// These lists have no ETag. A digest at least saves converting them again.
	if digest := sha256.Sum256(body); v.legacyDigest == nil || *v.legacyDigest != digest {
		var list metav1.APIResourceList
		if err := json.Unmarshal(body, &list); err != nil {
			return len(body), err
		}
		v.resources, v.legacyDigest = fromLegacy(list.APIResources), &digest
	}
	v.freshness = apidiscoveryv2.DiscoveryFreshnessCurrent
	return len(body), nil
}
