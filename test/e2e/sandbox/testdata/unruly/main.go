// A Go plugin that does what the request's namespace says.
package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/policyhost/policyhost/abi"
	"github.com/policyhost/policyhost/sdk"
)

var kept [][]byte

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

func decide(_ *struct{}, req *abi.RouteRequest, reply *abi.RouteReply) sdk.Result {
	switch req.Namespace {
	case "panic":
		reply.Reason = req.Candidates[7].Hostname // the panic
	case "spin":
		for {
		}
	case "recurse":
		descend(-1)
	case "hoard":
		for {
			kept = append(kept, make([]byte, 1<<20))
		}
	case "sleep":
		time.Sleep(time.Minute)
	case "exit":
		os.Exit(3)
	case "flood":
		for {
			fmt.Println("and another thing")
		}
	case "block":
		<-make(chan int)
	case "work": // within its rights
		done := make(chan int)
		go func() { done <- descend(5000) }()
		kept = [][]byte{[]byte(strings.Repeat("garbage", 10*<-done))}
	case "snoop":
		_, err := os.ReadFile("/etc/hostname")
		reply.Status, reply.Reason = 403, fmt.Sprint("environment ", os.Environ(), ", year ", time.Now().Year(), ", ", err)
		return sdk.Decided
	}
	return sdk.Abstain
}

func main() { sdk.Serve("unruly", "1.2.3", sdk.Route(struct{}{}, decide)) }
