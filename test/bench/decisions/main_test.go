package main

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestEveryContenderImplementsTheSameRule(t *testing.T) {
	var table strings.Builder
	err := benchmark(t.Context(), &table, 1, 0)
	if errors.Is(err, errNoRust) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"Native Go", "Rust plugin", goPlugin, celPeer, opaPeer} {
		if !strings.Contains(table.String(), "\n| "+name+" | ") {
			t.Errorf("%s is not in the table:\n%s", name, &table)
		}
	}
}
