package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/host/internal/config"
	"github.com/policyhost/policyhost/host/internal/policy"
	"github.com/policyhost/policyhost/host/test/bench/decisions/rule"
)

// A decider fills in an empty reply.
type decider func(*abi.RouteRequest, *abi.RouteReply) error

type contender struct {
	name   string
	decide decider
}

const goPlugin, celPeer, opaPeer = "Go plugin", "CEL", "OPA"

var errNoRust = errors.New("there is no rustc with the wasm32-unknown-unknown target")

// contenders builds the plugins and prepares every contender. If Rust is not to
// be had, it returns the others and errNoRust.
func contenders(ctx context.Context, engine *policy.Engine) ([]contender, error) {
	dir, err := os.MkdirTemp("", "bench-decisions")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	settings := &rule.Settings{Protected: []string{"kube-system", "kube-public", "monitoring"}}

	native := func(req *abi.RouteRequest, reply *abi.RouteReply) error {
		rule.Decide(settings, req, reply)
		return nil
	}
	byGo, goErr := newPlugin(ctx, engine, settings, dir, buildGo)
	byRust, rustErr := newPlugin(ctx, engine, settings, dir, buildRust)
	byCEL, celErr := newCEL(settings.Protected)
	byOPA, opaErr := newOPA(ctx, settings.Protected)
	if err := errors.Join(goErr, celErr, opaErr); err != nil {
		return nil, err
	}
	all := []contender{{"Native Go", native}, {"Rust plugin", byRust}, {goPlugin, byGo}, {celPeer, byCEL}, {opaPeer, byOPA}}
	return slices.DeleteFunc(all, func(c contender) bool { return c.decide == nil }), rustErr
}

// newPlugin loads a plugin as the gateway does, with the default budgets, and
// decides by the very call that the gateway makes for each request.
func newPlugin(ctx context.Context, engine *policy.Engine, settings *rule.Settings, dir string,
	build func(ctx context.Context, dir string) (module string, err error)) (decider, error) {
	module, err := build(ctx, dir)
	if err != nil {
		return nil, err
	}
	route := &config.Policy{Module: module, Settings: map[string]any{"protected": settings.Protected}, OnError: "reject"}
	set, err := engine.Load(ctx, config.Policies{Route: route},
		func(_ context.Context, path, _ string) ([]byte, error) { return os.ReadFile(path) })
	if err != nil {
		return nil, err
	}
	return func(req *abi.RouteRequest, reply *abi.RouteReply) error {
		if set.Route(req, reply); reply.Status == 503 {
			return errors.New(set.Status()["route"].LastError)
		}
		return nil
	}, nil
}

func buildGo(ctx context.Context, dir string) (string, error) {
	module := filepath.Join(dir, "rule.wasm")
	cmd := exec.CommandContext(ctx, "go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-o", module, "./goplugin")
	cmd.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	return module, run(cmd)
}

func buildRust(ctx context.Context, dir string) (string, error) {
	const target = "wasm32-unknown-unknown"
	libraries, _ := exec.CommandContext(ctx, "rustc", "--print", "target-libdir", "--target", target).Output()
	if _, err := os.Stat(string(bytes.TrimSpace(libraries))); err != nil {
		return "", errNoRust
	}
	cmd := exec.CommandContext(ctx, "cargo", "build", "--offline", "--locked", "--release", "--target", target, "--target-dir", dir)
	cmd.Dir = "rustplugin"
	return filepath.Join(dir, target, "release", "rule.wasm"), run(cmd)
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// An example is a request, and the answer that every contender must give.
type example struct {
	request abi.RouteRequest
	want    abi.RouteReply
}

// examples take each branch of the rule, on three servers in mid-upgrade.
func examples() []example {
	request := func(verb, namespace, program, user string, groups ...string) abi.RouteRequest {
		return abi.RouteRequest{
			Env:  abi.Env{Now: time.Now(), Cluster: "prod"},
			Verb: verb, Group: "apps", Version: "v1", Resource: "deployments", Namespace: namespace,
			UserAgent: program + " (linux/amd64) kubernetes/df11db1", User: user, Groups: append(groups, "system:authenticated"),
			Candidates: []abi.Backend{
				{Address: "10.0.0.11:6443", Hostname: "cp-1", Version: "v1.33.4"},
				{Address: "10.0.0.12:6443", Hostname: "cp-2", Version: "v1.34.3"},
				{Address: "10.0.0.13:6443", Hostname: "cp-3", Version: "v1.34.3"},
			},
		}
	}
	recent, all := abi.RouteReply{Candidates: []uint32{1, 2}}, abi.RouteReply{Candidates: []uint32{0, 1, 2}}
	return []example{
		{request("list", "default", "kubelet/v1.34.3", "system:node:worker-1", "system:nodes"), recent},
		{request("get", "default", "kube-scheduler/v1.33.4", "system:kube-scheduler"), all},
		{request("watch", "monitoring", "kubectl/v1.35.0", "dev", "developers"), all},
		{request("update", "shop", "operator/v0.0.0", "operator"), all},
		{request("deletecollection", "kube-system", "kubectl/v1.34.1", "admin", "system:masters"), recent},
		{request("deletecollection", "kube-system", "kubectl/v1.34.1", "dev", "developers"), abi.RouteReply{Status: 403}},
	}
}
