package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestEveryContestRunsAndItsSidesAgree(t *testing.T) {
	var out strings.Builder
	if err := run(&out, "400", 1, 0); err != nil {
		t.Fatal(err)
	}
	if rows := strings.Count(out.String(), "| 400 |"); rows != 7 {
		t.Errorf("%d rows in:\n%s", rows, &out)
	}
}

func TestSidesThatDifferAreRefused(t *testing.T) {
	say := func(text string) operation { return func(w http.ResponseWriter) { fmt.Fprint(w, text) } }
	if (contest{ours: say("a"), theirs: say("b")}).check() == nil {
		t.Error("no error")
	}
}
