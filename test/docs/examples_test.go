// Package docs tests the YAML in the manual. A block's fence says what it is:
//
//	yaml             a gateway's config, whole or in part
//	yaml document    the document inside the gateway's ConfigMap
//	yaml kubernetes  Kubernetes objects, whose config.yaml entries are documents
//	yaml other       anything else, which only has to parse
//
// The first two must fit the JSON Schema and pass "policyhost check", with the
// files that they name supplied. A module that has the name of an example plugin
// is that plugin, so its settings are checked too.
package docs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/policyhost/policyhost/host/internal/config"
	"github.com/policyhost/policyhost/host/test/e2e/harness"
)

var (
	fence     = regexp.MustCompile("(?ms)^([ \t]*)```ya?ml([^\n]*)\n(.*?)^[ \t]*```")
	ociModule = regexp.MustCompile(`oci://([^/\s]+)/`)
)

type example struct{ where, kind, text string }

func examplesIn(page, text string) []example {
	var examples []example
	for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
		indent, kind, body := text[at[2]:at[3]], text[at[4]:at[5]], text[at[6]:at[7]]
		examples = append(examples, example{
			where: fmt.Sprintf("%s:%d", page, 1+strings.Count(text[:at[0]], "\n")),
			kind:  strings.TrimSpace(kind),
			text:  strings.ReplaceAll("\n"+body, "\n"+indent, "\n")[1:],
		})
	}
	return examples
}

func TestEveryYAMLExampleWorks(t *testing.T) {
	c, count := newChecker(t), 0
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md", "examples/*/*/*.md", "deploy/*.md", "deploy/*/*.md", "deploy/*/*/*.md", "sdk/*/*.md"} {
		pages, err := fs.Glob(os.DirFS(c.root), pattern)
		harness.Must(t, err)
		for _, page := range pages {
			text, err := os.ReadFile(filepath.Join(c.root, page))
			harness.Must(t, err)
			for _, e := range examplesIn(page, string(text)) {
				count++
				t.Run(e.where, func(t *testing.T) {
					if err := c.example(t, e); err != nil {
						t.Errorf("%v\n%s", err, e.text)
					}
				})
			}
		}
	}
	if count == 0 {
		t.Error("no examples were found")
	}
}

func TestWrongExamplesAreCaught(t *testing.T) {
	c := newChecker(t)
	for want, block := range map[string]string{
		"'lisen' not allowed":        "\nlisen: ':1'\n",
		"needs both a host":          "\nclusters: [{name: a, kubeconfig: k, backends: [{address: ':1'}]}]\n",
		"unknown setting":            "\npolicies: {route: {module: canary.wasm, settings: {nonsense: 1}}}\n",
		"cannot name the local file": " kubernetes\napiVersion: v1\nkind: ConfigMap\ndata: {config.yaml: 'policies: {route: {module: a.wasm}}'}\n",
		"did not find expected":      " other\na: [\n",
		"unknown kind":               " title=x\na: b\n",
	} {
		err := c.example(t, examplesIn("page.md", "```yaml"+block+"```")[0])
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", block, err, want)
		}
	}
}

func TestTheSchemaAcceptsEveryKey(t *testing.T) {
	c := newChecker(t)
	full, err := config.Load(filepath.Join(c.root, "host/internal/config/testdata/full.yaml"), config.Overrides{})
	harness.Must(t, err)
	var printed bytes.Buffer
	harness.Must(t, full.Print(&printed))
	var tree any
	harness.Must(t, yaml.Unmarshal(printed.Bytes(), &tree))
	harness.Must(t, c.schema.Validate(tree))
}

type checker struct {
	root   string
	schema *jsonschema.Schema
	files  *supplies
}

func newChecker(t *testing.T) *checker {
	root, err := harness.Root()
	harness.Must(t, err)
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join(root, "docs", "config.schema.json"))
	harness.Must(t, err)
	return &checker{root, schema, newSupplies(t, root)}
}

type kubernetesObject struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Data       map[string]string
}

func (c *checker) example(t *testing.T, e example) error {
	switch e.kind {
	case "":
		return c.config(t, e.text)
	case "document":
		return c.document(t, e.text)
	case "kubernetes":
		return eachDocument(e.text, func(object kubernetesObject) error {
			if object.APIVersion == "" || object.Kind == "" {
				return errors.New("an object needs an apiVersion and a kind")
			}
			if document, ok := object.Data["config.yaml"]; ok && object.Kind == "ConfigMap" {
				return c.document(t, document)
			}
			return nil
		})
	case "other":
		return eachDocument(e.text, func(any) error { return nil })
	}
	return fmt.Errorf("unknown kind %q; after yaml write document, kubernetes, other or nothing", e.kind)
}

func eachDocument[T any](text string, check func(T) error) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document T
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = check(document)
		}
		if err != nil {
			return err
		}
	}
}

func (c *checker) document(t *testing.T, text string) error {
	var registries []config.Registry
	for _, match := range ociModule.FindAllStringSubmatch(text, -1) {
		registries = append(registries, config.Registry{Host: match[1]})
	}
	if _, err := config.ParseDocument("config.yaml", []byte(text), registries); err != nil {
		return err
	}
	return c.config(t, strings.ReplaceAll(text, "configmap://", ""))
}

func (c *checker) config(t *testing.T, text string) error {
	var tree map[string]any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		return err
	}
	if err := c.schema.Validate(tree); err != nil {
		return err
	}
	return c.files.check(t, tree)
}
