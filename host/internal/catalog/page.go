package catalog

import (
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/yaml"
)

// page is the document at one path. It encodes each form when that is first
// asked for, so an idle cluster holds none.
type page struct {
	document *Document
	at       location
	address  string

	etag   func() string
	bodies sync.Map // from form to func() ([]byte, error)
}

func newPage(document *Document, at location, address string) *page {
	p := &page{document: document, at: at, address: address}
	// The ETag covers the list without its kind and apiVersion, which makes it
	// the same in every form.
	p.etag = sync.OnceValue(func() string {
		return fmt.Sprintf(`"%X"`, sha512.Sum512(listJSON("", document.under(at.root))))
	})
	return p
}

func (p *page) body(f form) ([]byte, error) {
	once, ok := p.bodies.Load(f)
	if !ok {
		once, _ = p.bodies.LoadOrStore(f, sync.OnceValues(func() ([]byte, error) { return p.encode(f) }))
	}
	return once.(func() ([]byte, error))()
}

func (p *page) encode(f form) ([]byte, error) {
	var out bytes.Buffer
	switch {
	case f.gzip:
		f.gzip = false
		plain, err := p.body(f)
		if err != nil {
			return nil, err
		}
		w := gzip.NewWriter(&out)
		_, err = w.Write(plain)
		err = errors.Join(err, w.Close())
		return out.Bytes(), err
	case f.mediaType == runtime.ContentTypeProtobuf:
		err := protobuf.NewSerializer(nil, nil).Encode(p.object(f), &out)
		return out.Bytes(), err
	case f.mediaType == runtime.ContentTypeYAML:
		return yaml.JSONToYAML(p.json(f))
	case f.pretty:
		err := json.Indent(&out, p.json(f), "", "  ")
		return out.Bytes(), err
	default:
		return append(p.json(f), '\n'), nil
	}
}

func (p *page) json(f form) []byte {
	if f.aggregated == "" {
		return marshal(p.object(f))
	}
	typeFields := `"kind":"` + aggregatedKind + `","apiVersion":"` + aggregatedGroup + "/" + f.aggregated + `",`
	return listJSON(typeFields, p.document.under(p.at.root))
}

func (p *page) object(f form) runtime.Object {
	switch {
	case f.aggregated != "":
		// v2beta1 differs from v2 in its name alone.
		return listObject(aggregatedGroup+"/"+f.aggregated, p.document.under(p.at.root))
	case p.at.Version != "":
		v, _ := p.document.version(p.at.Group, p.at.Version)
		return legacyResources(p.at.GroupVersion, v.resources)
	case p.at.Group != "":
		g, _ := p.document.group(p.at.Group)
		return legacyGroup(g)
	case p.at.root == corePath:
		return legacyVersions(p.document.under(corePath), p.address)
	default:
		return legacyGroupList(p.document.under(groupsPath))
	}
}

func listObject(apiVersion string, groups []group) *apidiscoveryv2.APIGroupDiscoveryList {
	list := &apidiscoveryv2.APIGroupDiscoveryList{
		TypeMeta: metav1.TypeMeta{Kind: aggregatedKind, APIVersion: apiVersion},
		Items:    make([]apidiscoveryv2.APIGroupDiscovery, len(groups)),
	}
	for i, g := range groups {
		item := &list.Items[i]
		item.Name = g.name
		for _, v := range g.versions {
			item.Versions = append(item.Versions,
				apidiscoveryv2.APIVersionDiscovery{Version: v.name, Resources: v.resources.decode(), Freshness: v.freshness})
		}
	}
	return list
}

// listJSON gives the bytes that encoding/json would give for listObject, but
// splices in the resources, which are nearly all of it and already encoded.
func listJSON(typeFields string, groups []group) []byte {
	const framing = 64 // bytes around the list, a group or a version, at most
	size := len(typeFields) + framing
	for _, g := range groups {
		size += len(g.name) + framing
		for _, v := range g.versions {
			size += len(v.name) + len(v.resources.json.Value()) + framing
		}
	}

	out := bytes.NewBuffer(make([]byte, 0, size))
	out.WriteString(`{` + typeFields + `"metadata":{},"items":[`)
	for i, g := range groups {
		if i > 0 {
			out.WriteByte(',')
		}
		out.WriteString(`{"metadata":{`)
		if g.name != "" {
			out.WriteString(`"name":`)
			out.Write(marshal(g.name))
		}
		out.WriteString(`},"versions":[`)
		for j, v := range g.versions {
			if j > 0 {
				out.WriteByte(',')
			}
			out.WriteString(`{"version":`)
			out.Write(marshal(v.name))
			if !v.resources.empty() {
				out.WriteString(`,"resources":`)
				out.WriteString(v.resources.json.Value())
			}
			if v.freshness != "" {
				out.WriteString(`,"freshness":`)
				out.Write(marshal(v.freshness))
			}
			out.WriteByte('}')
		}
		out.WriteString(`]}`)
	}
	out.WriteString(`]}`)
	return out.Bytes()
}
