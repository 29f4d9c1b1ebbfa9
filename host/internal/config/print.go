package config

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"time"

	"go.yaml.in/yaml/v3"
)

var plainText = regexp.MustCompile(`^[\w./@:-]+$`)

// Print writes c as YAML, with its defaults filled in. Load reads that back as
// the same Config.
func (c *Config) Print(w io.Writer) error {
	c = c.Clone()
	c.Default()
	c.Policies.showBuiltinSettings()
	for _, cluster := range c.Clusters {
		cluster.Policies.showBuiltinSettings()
	}
	root, err := nodeOf(reflect.ValueOf(c))
	if err != nil {
		return err
	}
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return err
	}
	return encoder.Close()
}

func nodeOf(v reflect.Value) (*yaml.Node, error) {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for f, field := range v.Fields() {
			if field.Kind() == reflect.Pointer && field.IsNil() {
				continue
			}
			value, err := nodeOf(field)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", keyOf(f), err)
			}
			n.Content = append(n.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: keyOf(f)}, value)
		}
		return n, nil
	case v.Kind() == reflect.Slice:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for i := range v.Len() {
			item, err := nodeOf(v.Index(i))
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, item)
		}
		return n, nil
	case v.Kind() == reflect.Map && v.Len() == 0:
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	case v.Kind() == reflect.Map, v.Kind() == reflect.String:
		return jsonNode(v.Interface())
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: formatScalar(v)}, nil
}

// jsonNode goes by way of JSON because that is how settings reach a plugin,
// whatever Go types an embedder put in them.
func jsonNode(v any) (*yaml.Node, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	roots, err := documents(jsonAsYAML(data))
	if err != nil {
		return nil, err
	}
	unquote(roots[0])
	return roots[0], nil
}

// unquote drops the brackets and the quotes that YAML does not need.
func unquote(n *yaml.Node) {
	_, notBool := parseBool(n.Value)
	if n.Kind != yaml.ScalarNode || notBool != nil && plainText.MatchString(n.Value) {
		n.Style = 0
	}
	for _, inner := range n.Content {
		unquote(inner)
	}
}

func formatScalar(v reflect.Value) string {
	if isDuration(v.Type()) {
		return formatDuration(time.Duration(v.Int()))
	}
	return fmt.Sprint(v.Interface())
}
