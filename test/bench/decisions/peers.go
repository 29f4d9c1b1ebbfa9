package main

import (
	"context"
	_ "embed" // for the rules
	"encoding/json"
	"fmt"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/rego"
	"github.com/open-policy-agent/opa/v1/storage/inmem"

	"github.com/policyhost/policyhost/abi"
)

// Both peers get their best case: the rule is compiled once, and they are given
// only the fields that it reads, with no detour through JSON. A plugin is sent
// the whole request.
var (
	//go:embed rule.cel
	celRule string
	//go:embed rule.rego
	regoRule string
)

// peerTimeout costs the same as a plugin's 50 ms would. It is longer because the
// peers go by wall time, and a busy machine must not fail the run.
const peerTimeout = time.Minute

func versions(req *abi.RouteRequest) []string {
	list := make([]string, len(req.Candidates))
	for i, backend := range req.Candidates {
		list[i] = backend.Version
	}
	return list
}

func refuseIfNone(reply *abi.RouteReply) {
	if len(reply.Candidates) == 0 {
		reply.Status = 403
	}
}

func newCEL(protected []string) (decider, error) {
	texts := cel.ListType(cel.StringType)
	env, err := cel.NewEnv(ext.Strings(), ext.Bindings(), ext.Lists(), ext.TwoVarComprehensions(),
		cel.Variable("verb", cel.StringType), cel.Variable("ns", cel.StringType), cel.Variable("userAgent", cel.StringType),
		cel.Variable("groups", texts), cel.Variable("versions", texts), cel.Variable("protected", texts))
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(celRule)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	// Kubernetes checks for interruption at this frequency too.
	program, err := env.Program(checked, cel.EvalOptions(cel.OptOptimize), cel.InterruptCheckFrequency(100))
	if err != nil {
		return nil, err
	}
	input := map[string]any{"protected": protected}
	return func(req *abi.RouteRequest, reply *abi.RouteReply) error {
		ctx, cancel := context.WithTimeout(context.Background(), peerTimeout)
		defer cancel()
		input["verb"], input["ns"], input["userAgent"] = req.Verb, req.Namespace, req.UserAgent
		input["groups"], input["versions"] = req.Groups, versions(req)
		value, _, err := program.ContextEval(ctx, input)
		if err != nil {
			return err
		}
		for it := value.(traits.Lister).Iterator(); it.HasNext() == types.True; {
			reply.Candidates = append(reply.Candidates, uint32(it.Next().(types.Int)))
		}
		refuseIfNone(reply)
		return nil
	}, nil
}

func newOPA(ctx context.Context, protected []string) (decider, error) {
	store := inmem.NewFromObjectWithOpts(map[string]any{"protected": protected}, inmem.OptReturnASTValuesOnRead(true))
	query, err := rego.New(rego.Query("data.route.candidates"), rego.Module("rule.rego", regoRule), rego.Store(store)).PrepareForEval(ctx)
	if err != nil {
		return nil, err
	}
	array := func(texts []string) *ast.Term {
		terms := make([]*ast.Term, len(texts))
		for i, text := range texts {
			terms[i] = ast.StringTerm(text)
		}
		return ast.ArrayTerm(terms...)
	}
	return func(req *abi.RouteRequest, reply *abi.RouteReply) error {
		ctx, cancel := context.WithTimeout(context.Background(), peerTimeout)
		defer cancel()
		input := ast.NewObject(
			ast.Item(ast.StringTerm("verb"), ast.StringTerm(req.Verb)),
			ast.Item(ast.StringTerm("namespace"), ast.StringTerm(req.Namespace)),
			ast.Item(ast.StringTerm("userAgent"), ast.StringTerm(req.UserAgent)),
			ast.Item(ast.StringTerm("groups"), array(req.Groups)),
			ast.Item(ast.StringTerm("versions"), array(versions(req))),
		)
		results, err := query.Eval(ctx, rego.EvalParsedInput(input), rego.EvalMetrics(metrics.NoOp()))
		if err != nil || len(results) != 1 {
			return fmt.Errorf("%d results: %w", len(results), err)
		}
		for _, index := range results[0].Expressions[0].Value.([]any) {
			i, err := index.(json.Number).Int64()
			if err != nil {
				return err
			}
			reply.Candidates = append(reply.Candidates, uint32(i))
		}
		refuseIfNone(reply)
		return nil
	}, nil
}
