package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxProblems bounds the problems listed for one document, which reach logs,
// /status and Events.
const maxProblems = 50

// place is where a value was written: a line of a document, or a variable or
// flag, which has no line.
type place struct {
	source string
	line   int
}

func (p place) String() string {
	if p.line == 0 {
		return p.source
	}
	return fmt.Sprintf("%s:%d", p.source, p.line)
}

// problem is one mistake in a configuration.
type problem struct {
	place   place
	key     string // such as clusters[0].backends[1].address
	message string
}

func (p problem) String() string {
	parts := []string{p.place.String(), p.key, p.message}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// problems is an error that lists mistakes, one to a line.
type problems []problem

func (ps problems) Error() string {
	var lines []string
	for _, p := range ps[:min(len(ps), maxProblems)] {
		lines = append(lines, p.String())
	}
	if more := len(ps) - maxProblems; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

// add records a problem whose place is not known.
func (ps *problems) add(key, format string, args ...any) {
	*ps = append(*ps, problem{key: key, message: fmt.Sprintf(format, args...)})
}

// err returns the problems in the order of their lines, or nil if there is none.
func (ps problems) err() error {
	if len(ps) == 0 {
		return nil
	}
	slices.SortStableFunc(ps, func(a, b problem) int { return cmp.Compare(a.place.line, b.place.line) })
	return ps
}

// child is the key of the field called name in the section at key.
func child(key, name string) string {
	if key == "" {
		return name
	}
	return key + "." + name
}

// element is the key of entry i in the list at key.
func element(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

// parent is the key of the section or list that holds key.
func parent(key string) string { return key[:max(strings.LastIndexAny(key, ".["), 0)] }

// nearest returns the candidate that takes the fewest edits to reach from name.
func nearest(name string, candidates []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	cost := func(candidate string) int {
		candidate = strings.ToLower(candidate)
		// "cert" is meant as certFile, however many letters it lacks.
		if len(name) > 2 && candidate != name && (strings.Contains(candidate, name) || strings.Contains(name, candidate)) {
			return 1
		}
		return editDistance(name, candidate)
	}
	return slices.MinFunc(candidates, func(a, b string) int { return cmp.Compare(cost(a), cost(b)) })
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
