package settings

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf16"
)

type kind uint8

const (
	null kind = iota
	scalar
	list
	object
)

// A node is a JSON value. Strings, numbers and booleans are all kept as text,
// and the field's type decides how to read it: YAML authors quote at random.
type node struct {
	kind  kind
	text  string
	bare  bool   // a number or a boolean, not in quotes
	key   string // of a member of an object
	items []node
}

const (
	maxDepth = 32
	numeric  = "0123456789+-.eE" // the bytes of a number
)

type parser struct {
	src string
	pos int
}

func parse(src string) (node, error) {
	p := parser{src: src}
	n, ok := p.value(0)
	if p.skipSpace(); !ok || p.pos < len(src) {
		return node{}, errors.New("invalid JSON, or nested too deeply, at byte " + strconv.Itoa(p.pos))
	}
	return n, nil
}

func (p *parser) skipSpace() {
	for p.pos < len(p.src) && strings.IndexByte(" \t\r\n", p.src[p.pos]) >= 0 {
		p.pos++
	}
}

// take consumes a token if it comes next.
func (p *parser) take(token string) bool {
	p.skipSpace()
	if !strings.HasPrefix(p.src[p.pos:], token) {
		return false
	}
	p.pos += len(token)
	return true
}

func (p *parser) value(depth int) (node, bool) {
	switch {
	case depth > maxDepth:
		return node{}, false
	case p.take("{"):
		return p.container(object, "}", depth)
	case p.take("["):
		return p.container(list, "]", depth)
	case p.take(`"`):
		text, ok := p.string()
		return node{kind: scalar, text: text}, ok
	case p.take("null"):
		return node{}, true
	case p.take("true"):
		return node{kind: scalar, text: "true", bare: true}, true
	case p.take("false"):
		return node{kind: scalar, text: "false", bare: true}, true
	}
	start := p.pos
	for p.pos < len(p.src) && strings.IndexByte(numeric, p.src[p.pos]) >= 0 {
		p.pos++
	}
	return node{kind: scalar, text: p.src[start:p.pos], bare: true}, p.pos > start
}

func (p *parser) container(k kind, closer string, depth int) (node, bool) {
	n := node{kind: k}
	for !p.take(closer) {
		if len(n.items) > 0 && !p.take(",") {
			return n, false
		}
		var key string
		if k == object {
			if !p.take(`"`) {
				return n, false
			}
			var ok bool
			if key, ok = p.string(); !ok || !p.take(":") {
				return n, false
			}
		}
		item, ok := p.value(depth + 1)
		if !ok {
			return n, false
		}
		item.key = key
		n.items = append(n.items, item)
	}
	return n, true
}

// string reads from after an opening quote to after the closing one.
func (p *parser) string() (string, bool) {
	var text []byte
	for p.pos < len(p.src) {
		c := p.src[p.pos]
		switch {
		case c == '"':
			p.pos++
			return string(text), true
		case c != '\\':
			text = append(text, c)
			p.pos++
		case strings.HasPrefix(p.src[p.pos:], `\u`):
			units := p.codeUnits()
			if len(units) == 0 {
				return "", false
			}
			text = append(text, string(utf16.Decode(units))...)
		case p.pos+1 < len(p.src):
			i := strings.IndexByte(`"\/bfnrt`, p.src[p.pos+1])
			if i < 0 {
				return "", false
			}
			text = append(text, "\"\\/\b\f\n\r\t"[i])
			p.pos += 2
		default:
			return "", false
		}
	}
	return "", false
}

// codeUnits reads a whole run of \uXXXX, since a character may take two.
func (p *parser) codeUnits() (units []uint16) {
	for p.pos+6 <= len(p.src) && p.src[p.pos:p.pos+2] == `\u` {
		unit, err := strconv.ParseUint(p.src[p.pos+2:p.pos+6], 16, 16)
		if err != nil {
			break
		}
		units = append(units, uint16(unit))
		p.pos += 6
	}
	return units
}
