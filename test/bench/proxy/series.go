package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// series is one figure, once for each round.
type series []float64

// quantile interpolates between the two nearest values.
func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	whole, part := math.Modf(q * float64(len(s)-1))
	below := int(whole)
	return sorted[below] + part*(sorted[min(below+1, len(s)-1)]-sorted[below])
}

// paired combines figures of the same round, which saw the same machine.
func (s series) paired(other series, combine func(a, b float64) float64) series {
	out := make(series, len(s))
	for i := range s {
		out[i] = combine(s[i], other[i])
	}
	return out
}

func (s series) minus(other series) series {
	return s.paired(other, func(a, b float64) float64 { return a - b })
}

func (s series) over(other series) series {
	return s.paired(other, func(a, b float64) float64 { return a / b })
}

func (s series) scaled(factor float64) series {
	return s.paired(s, func(a, _ float64) float64 { return a * factor })
}

func (s series) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", figure(s.quantile(0.5)), figure(slices.Min(s)), figure(slices.Max(s)))
}

// figure keeps about three digits.
func figure(value float64) string {
	decimals := 0
	for limit := 100.0; decimals < 2 && math.Abs(value) < limit; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// table begins a Markdown table under a heading and a note on its method.
func (b *bench) table(title, method string, columns ...string) {
	fmt.Fprintf(b.report, "\n### %s\n\n%s\n\n| %s |\n| --- |%s\n", title, method, strings.Join(columns, " | "), strings.Repeat(" ---: |", len(columns)-1))
}

func (b *bench) row(cells ...any) {
	for _, cell := range cells {
		fmt.Fprintf(b.report, "| %v ", cell)
	}
	fmt.Fprintln(b.report, "|")
}
