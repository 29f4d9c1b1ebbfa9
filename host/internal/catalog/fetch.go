package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	aggregatedGroup = "apidiscovery.k8s.io"
	aggregatedKind  = "APIGroupDiscoveryList"

	acceptV2      = "application/json;g=" + aggregatedGroup + ";v=v2;as=" + aggregatedKind
	acceptV2Beta1 = "application/json;g=" + aggregatedGroup + ";v=v2beta1;as=" + aggregatedKind
	// Without nopeer, a server lists its peers' resources as its own.
	acceptAny = acceptV2 + ";profile=nopeer," + acceptV2 + "," + acceptV2Beta1 + ",application/json"
)

var errTooLarge = errors.New("discovery is larger than limits.maxDiscoveryBytes")

// Fetch reads a server's discovery, in the newest form that it offers. It asks
// conditionally, and returns previous itself if nothing changed. maxBytes
// bounds what is read for each of /api and /apis. A refusal is returned as an
// error that k8s.io/apimachinery/pkg/api/errors recognises.
func Fetch(ctx context.Context, rt http.RoundTripper, baseURL string, previous *Document, maxBytes int) (*Document, error) {
	f := fetcher{rt: rt, baseURL: strings.TrimSuffix(baseURL, "/"), previous: previous, maxBytes: maxBytes}
	core, coreETag, err := f.root(ctx, corePath)
	// A server that is not a kube-apiserver may have no core group.
	if err != nil && (!apierrors.IsNotFound(err) || previous.HasGroup("")) {
		return nil, fmt.Errorf("GET %s: %w", corePath, err)
	}
	named, groupsETag, err := f.root(ctx, groupsPath)
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", groupsPath, err)
	}
	if previous != nil && coreETag == previous.coreETag && groupsETag == previous.groupsETag &&
		slices.EqualFunc(core, previous.under(corePath), group.equal) &&
		slices.EqualFunc(named, previous.under(groupsPath), group.equal) {
		return previous, nil
	}
	d := newDocument(slices.Concat(core, named))
	d.coreETag, d.groupsETag = coreETag, groupsETag
	return d, nil
}

type fetcher struct {
	rt       http.RoundTripper
	baseURL  string
	previous *Document
	maxBytes int
}

// root returns the groups under /api or /apis, and their ETag.
func (f *fetcher) root(ctx context.Context, path string) ([]group, string, error) {
	accept, etag := f.previous.Conditional(path)
	resp, body, err := f.get(ctx, path, accept, etag)
	if err != nil {
		return nil, "", err
	}
	if resp.StatusCode == http.StatusNotModified {
		return f.previous.under(path), etag, nil
	}

	var groups []group
	contentType := resp.Header.Get("Content-Type")
	mediaType, params, _ := mime.ParseMediaType(contentType)
	switch {
	case mediaType != "application/json":
		err = fmt.Errorf("the answer is of type %q, not JSON: is this an API server?", contentType)
	case params["g"] == aggregatedGroup && params["as"] == aggregatedKind:
		groups, err = f.decodeAggregated(path, body)
		etag = resp.Header.Get("ETag")
	default:
		// An ETag would cover this document, but not the lists below it.
		groups, err = f.walkLegacy(ctx, path, body)
		etag = ""
	}
	if err != nil {
		return nil, "", err
	}
	return newDocument(groups).groups, etag, nil
}

// get returns a 200 with its body, or a 304 if etag is set.
func (f *fetcher) get(ctx context.Context, path, accept, etag string) (*http.Response, []byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, f.baseURL+path, nil)
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Accept", accept)
	if etag != "" {
		req.Header.Set("If-None-Match", etag)
	}
	resp, err := f.rt.RoundTrip(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()

	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(f.maxBytes)+1))
	switch {
	case resp.StatusCode == http.StatusNotModified && etag != "":
		return resp, nil, nil
	case resp.StatusCode != http.StatusOK:
		return nil, nil, refusal(resp.StatusCode, body)
	case err != nil:
		return nil, nil, err
	case len(body) > f.maxBytes:
		return nil, nil, fmt.Errorf("%w (%d)", errTooLarge, f.maxBytes)
	}
	return resp, body, nil
}

func refusal(code int, body []byte) error {
	message := fmt.Sprintf("%d %s", code, http.StatusText(code))
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Message != "" {
		message += fmt.Sprintf(": %.300s", status.Message)
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Message: message}}
}

func (f *fetcher) decodeAggregated(root string, body []byte) ([]group, error) {
	// Resources stay encoded, since most are as they were last time.
	var list struct {
		Kind  string
		Items []struct {
			Metadata struct{ Name string }
			Versions []struct {
				Version   string
				Freshness apidiscoveryv2.DiscoveryFreshness
				Resources json.RawMessage
			}
		}
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("decoding aggregated discovery: %w", err)
	}
	if list.Kind != aggregatedKind && list.Items == nil {
		return nil, fmt.Errorf("the answer is no %s", aggregatedKind)
	}
	var groups []group
	for _, item := range list.Items {
		g := group{name: item.Metadata.Name}
		if (g.name == "") != (root == corePath) {
			continue
		}
		for _, in := range item.Versions {
			if _, repeated := g.version(in.Version); repeated {
				continue
			}
			v := version{name: in.Version, freshness: in.Freshness}
			if old, ok := f.previous.version(g.name, v.name); ok && old.resources.json.Value() == string(in.Resources) {
				v.resources = old.resources
			} else {
				var resources []apidiscoveryv2.APIResourceDiscovery
				if err := json.Unmarshal(in.Resources, &resources); err != nil && len(in.Resources) > 0 {
					return nil, fmt.Errorf("decoding the resources of %s/%s: %w", g.name, v.name, err)
				}
				v.resources = newResourceList(resources)
			}
			g.versions = append(g.versions, v)
		}
		groups = append(groups, g)
	}
	return groups, nil
}
