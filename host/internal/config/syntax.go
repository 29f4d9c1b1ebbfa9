package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on one document. The last three apply with its aliases expanded.
const (
	maxDocumentBytes = 1 << 20
	maxExpandedBytes = 4 << 20
	maxValues        = 100_000
	maxDepth         = 64
)

var (
	parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)
	jsonString   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// parse returns the root of the one document in data, or nil if there is none.
// The tree is within the limits, so it is safe to walk through its aliases.
func parse(source string, data []byte) (*yaml.Node, error) {
	fail := func(line int, format string, args ...any) (*yaml.Node, error) {
		return nil, problems{{place: place{source, line}, message: fmt.Sprintf(format, args...)}}
	}
	if len(data) > maxDocumentBytes {
		return fail(0, "larger than the limit of %d MiB", maxDocumentBytes>>20)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return fail(0, "cannot be read as text: %v", err)
	}
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) {
			return fail(i+1, "not valid UTF-8; save the file in that encoding")
		}
	}
	if json.Valid(data) {
		data = jsonAsYAML(data)
	}
	roots, err := documents(data)
	switch {
	case err != nil:
		lines := linesUpTo(err, data)
		return fail(len(lines), "not valid YAML: %s%s", parserPrefix.ReplaceAllString(err.Error(), ""), syntaxHint(lines))
	case len(roots) == 0:
		return nil, nil
	case len(roots) > 1:
		return fail(roots[1].Line, "a second YAML document starts here; only one is allowed")
	}
	if line, err := new(expansion).measure(roots[0], 0); err != nil {
		return fail(line, "%v", err)
	}
	return roots[0], nil
}

// jsonAsYAML respells what JSON allows and the YAML parser does not: tabs
// before the first bracket, "\/" and surrogate pairs. Lines keep their numbers.
func jsonAsYAML(data []byte) []byte {
	data = bytes.ReplaceAll(data, []byte("\t"), []byte(" "))
	return jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var s string
		if json.Unmarshal(quoted, &s) != nil {
			return quoted
		}
		return strconv.AppendQuote(nil, s)
	})
}

// documents returns the roots of the documents that are not empty.
func documents(data []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) == 1 && !isNull(document.Content[0]) {
			roots = append(roots, document.Content[0])
		}
	}
}

// linesUpTo returns the first lines of data that are enough to cause err. The
// parser's own line number is that of the enclosing block, often far above the
// mistake, and some of its errors have none.
func linesUpTo(err error, data []byte) [][]byte {
	lines := bytes.SplitAfter(bytes.TrimRight(data, "\n"), []byte("\n"))
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, partial := documents(bytes.Join(lines[:i+1], nil))
		return partial != nil && partial.Error() == err.Error()
	})
	return lines[:i+1]
}

// syntaxHint looks for what pasting leaves behind, from the offending line up.
func syntaxHint(lines [][]byte) string {
	for i, line := range slices.Backward(lines) {
		switch text := strings.TrimLeft(string(line), " "); {
		case strings.HasPrefix(text, "\t") && i == len(lines)-1:
			return "; indent with spaces, not tabs"
		case strings.HasPrefix(text, "```"):
			return fmt.Sprintf("; remove the Markdown fence on line %d", i+1)
		case strings.HasPrefix(text, "//"):
			return fmt.Sprintf("; start the comment on line %d with #", i+1)
		case strings.Contains(text, "\u00a0") && !strings.HasPrefix(text, "#"):
			return fmt.Sprintf("; line %d has a no-break space", i+1)
		}
	}
	return ""
}

// expansion counts what a document holds once its aliases are expanded.
type expansion struct{ values, bytes int }

func (e *expansion) measure(n *yaml.Node, depth int) (line int, err error) {
	e.values++
	e.bytes += len(n.Value)
	switch {
	case depth > maxDepth:
		return n.Line, fmt.Errorf("nested more than %d levels deep, or an anchor contains itself", maxDepth)
	case e.values > maxValues:
		return n.Line, fmt.Errorf("holds more than %d keys and values once aliases are expanded", maxValues)
	case e.bytes > maxExpandedBytes:
		return n.Line, fmt.Errorf("larger than %d MiB once aliases are expanded", maxExpandedBytes>>20)
	case n.Kind == yaml.AliasNode:
		_, err := e.measure(n.Alias, depth)
		return n.Line, err
	}
	for _, inner := range n.Content {
		if line, err := e.measure(inner, depth+1); err != nil {
			return line, err
		}
	}
	return 0, nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// target is the node that n stands for.
func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
