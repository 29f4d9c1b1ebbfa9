package catalog

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
)

// form is one representation of a document.
type form struct {
	mediaType  string
	aggregated string // v2 or v2beta1; empty for the legacy document
	pretty     bool
	gzip       bool
}

func (f form) contentType() string {
	if f.aggregated == "" {
		return f.mediaType
	}
	return f.mediaType + ";g=" + aggregatedGroup + ";v=" + f.aggregated + ";as=" + aggregatedKind
}

func mediaTypes() [3]string {
	return [...]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
}

// negotiate picks the form that kube-apiserver would. As there, a request to a
// root that accepts an aggregated form at all is given one, and q-values order
// the choices within each of the two families.
func negotiate(r *http.Request, root bool) (form, bool) {
	header := r.Header.Get("Accept")
	if header == "" {
		header = runtime.ContentTypeJSON
	}
	var best form
	for _, clause := range goautoneg.ParseAccept(header) {
		f, ok := match(clause)
		if ok && f.aggregated != "" && root {
			best = f
			break
		}
		if ok && f.aggregated == "" && best.mediaType == "" {
			best = f
		}
	}
	best.pretty = best.mediaType == runtime.ContentTypeJSON && (best.pretty || wantsPretty(r))
	return best, best.mediaType != ""
}

func match(clause goautoneg.Accept) (form, bool) {
	p := clause.Params
	f := form{aggregated: p["v"], pretty: p["pretty"] == "1"}
	legacy := p["g"] == "" && p["v"] == "" && p["as"] == ""
	aggregated := p["g"] == aggregatedGroup && p["as"] == aggregatedKind && (p["v"] == "v2" || p["v"] == "v2beta1")
	if !legacy && !aggregated || p["sv"] != "" {
		return form{}, false
	}
	for _, mediaType := range mediaTypes() {
		kind, subtype, _ := strings.Cut(mediaType, "/")
		if clause.Type == kind && clause.SubType == subtype || clause.SubType == "*" && (clause.Type == kind || clause.Type == "*") {
			f.mediaType = mediaType
			return f, true
		}
	}
	return form{}, false
}

// wantsPretty reports whether the answer is asked to be indented, or is
// probably read by a person.
func wantsPretty(r *http.Request) bool {
	if strings.Contains(r.URL.RawQuery, "pretty") {
		if value := r.URL.Query().Get("pretty"); value != "" {
			pretty, _ := strconv.ParseBool(value)
			return pretty
		}
	}
	agent := r.UserAgent()
	return strings.HasPrefix(agent, "curl") || strings.HasPrefix(agent, "Wget") || strings.HasPrefix(agent, "Mozilla/5.0")
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}

// WantsOwnView reports whether r asks for one server's own discovery, without
// that of its peers.
func WantsOwnView(r *http.Request) bool {
	for _, clause := range goautoneg.ParseAccept(r.Header.Get("Accept")) {
		if f, ok := match(clause); ok && f.aggregated != "" {
			return clause.Params["profile"] == "nopeer"
		}
	}
	return false
}
