package abi

import "time"

// Hook names one of the five decisions that a plugin can make.
type Hook string

// The hooks of ABI version 1.
const (
	HookLease     Hook = "lease"
	HookDiscovery Hook = "discovery"
	HookHealth    Hook = "health"
	HookToken     Hook = "token"
	HookRoute     Hook = "route"
)

// Env is carried by every request. It is a plugin's only clock, which is what
// makes a recorded decision repeatable.
type Env struct {
	Now     time.Time
	Cluster string
	Replica string
}

// Backend describes one API server.
type Backend struct {
	Address  string // host:port
	Hostname string // empty if unknown
	Version  string // such as "v1.34.3"; empty if unknown
}

// LeaseRequest asks whether an identity lease stands for a live member.
type LeaseRequest struct {
	Env
	Name        string
	Namespace   string
	Labels      map[string]string
	Annotations map[string]string
	Holder      string
	RenewTime   time.Time
	Duration    time.Duration
	// Silence is the time since the host saw the lease renewed. It grows only
	// while another lease is seen renewing.
	Silence  time.Duration
	Selector string // key=value
	OwnID    string // the host's own lease name; empty in a gateway
}

// LeaseReply answers a LeaseRequest.
type LeaseReply struct {
	Valid  bool
	Reason string
	// RecheckAfter asks for another call even if the lease does not change.
	RecheckAfter time.Duration
}

// Source says what registered a group-version. Lower sources take precedence.
type Source uint32

// The sources that Kubernetes defines.
const (
	SourceAggregator Source = 0
	SourceBuiltin    Source = 100
	SourceCRD        Source = 200
)

// DiscoveryCandidate is one description of a group-version.
type DiscoveryCandidate struct {
	Source          Source
	Backend         Backend // zero for a group that an embedder registered
	Stale           bool
	GroupPriority   int32
	VersionPriority int32
	Resources       []string
}

// DiscoveryRequest asks which descriptions of a group-version to unite.
type DiscoveryRequest struct {
	Env
	Group      string // empty for the core group
	Version    string
	Candidates []DiscoveryCandidate
	Members    []Backend
}

// DiscoveryReply answers a DiscoveryRequest.
type DiscoveryReply struct {
	// Candidates indexes the request's. None hides the group-version.
	Candidates []uint32
	Reason     string
}

// Target says what was probed.
type Target uint32

// The targets of a HealthRequest.
const (
	TargetBackend Target = 0
	TargetCluster Target = 1
)

// Outcome is the result of a probe or of an attempt to connect.
type Outcome uint32

// The outcomes of a HealthRequest.
const (
	OutcomeSuccess      Outcome = 0
	OutcomeNotReady     Outcome = 1
	OutcomeUnauthorized Outcome = 2
	OutcomeTimeout      Outcome = 3
	OutcomeConnectError Outcome = 4
)

// MaxHealthState is the most state, in bytes, that a HealthReply may carry.
const MaxHealthState = 1024

// HealthRequest reports a probe or an attempt to connect.
type HealthRequest struct {
	Env
	Target  Target
	Backend Backend // zero for a cluster
	Outcome Outcome
	Latency time.Duration
	// Failures and Successes count consecutive outcomes, this one included.
	Failures    uint32
	Successes   uint32
	LastSuccess time.Time
	// Healthy says whether the target was in use before this outcome. For a
	// cluster, false means that the outcome is that of an attempt to connect.
	Healthy bool
	State   []byte // from the previous reply about this target
}

// HealthReply answers a HealthRequest.
type HealthReply struct {
	Keep    bool
	Reason  string
	Delay   time.Duration // until the next probe or attempt to connect
	Timeout time.Duration // of the next probe
	State   []byte
}

// TokenRequest reports a new service-account token. It never holds the token.
type TokenRequest struct {
	Env
	Namespace string
	Account   string
	Requested time.Duration
	Received  time.Time
	Expiry    time.Time
}

// TokenReply answers a TokenRequest.
type TokenReply struct {
	// RefreshAt is kept by the host between 10 s from now and the expiry.
	RefreshAt time.Time
	Reason    string
}

// RouteRequest asks which of the capable backends may take a request.
type RouteRequest struct {
	Env
	Verb        string // get, list, watch, create, ...; else the lower-case method
	Group       string
	Version     string
	Resource    string // empty for a path such as /healthz
	Subresource string
	Namespace   string
	UserAgent   string
	User        string // from a verified client certificate, else empty
	Groups      []string
	Candidates  []Backend
}

// RouteReply answers a RouteRequest.
type RouteReply struct {
	// Candidates indexes the request's. The host picks the least busy.
	Candidates []uint32
	// Status refuses the request with 403, 429 or 503 when it is not zero.
	Status     uint32
	Reason     string
	RetryAfter time.Duration
}
