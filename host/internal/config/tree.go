package config

import (
	"iter"

	"go.yaml.in/yaml/v3"
)

// A Tree is a document of some other kind, such as a plugin's cases, read by
// the rules of a config file.
type Tree struct {
	Root *yaml.Node // nil for an empty document
	r    *reader
}

// ParseTree parses data, which errors call source.
func ParseTree(source string, data []byte) (*Tree, error) {
	root, err := parse(source, data)
	return &Tree{root, newReader(source)}, err
}

// Entries yields a mapping's keys and values, with merges applied and aliases followed.
func (t *Tree) Entries(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for _, e := range t.r.entries(target(n), "") {
			if !yield(e.key, target(e.value)) {
				return
			}
		}
	}
}

// Settings reads n as a plugin's settings are read.
func (t *Tree) Settings(n *yaml.Node) any { return t.r.setting(n, "settings") }

// Fail notes a mistake at n's line.
func (t *Tree) Fail(n *yaml.Node, key, format string, args ...any) {
	t.r.fail(n, key, format, args...)
}

// Err lists the mistakes noted so far, or is nil.
func (t *Tree) Err() error { return t.r.problems.err() }
