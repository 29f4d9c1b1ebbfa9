//! The requests and replies of `policyhost.proto`. Requests borrow their text
//! from the host's message.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::time::Duration;

/// An instant, in nanoseconds since 1970 UTC. Zero means unknown or never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    /// The time that has passed since `earlier`, or none if that is later.
    pub fn since(self, earlier: Time) -> Duration {
        duration(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, d: Duration) -> Time {
        Time(self.0.saturating_add(nanos(d)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, d: Duration) -> Time {
        Time(self.0.saturating_sub(nanos(d)))
    }
}

pub(crate) fn nanos(d: Duration) -> i64 {
    d.as_nanos().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// Carried by every request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Env<'a> {
    /// A plugin's only clock, which makes a recorded decision repeatable.
    pub now: Time,
    /// The name of the cluster that the decision is about.
    pub cluster: &'a str,
    /// The ID of the gateway that asks.
    pub replica: &'a str,
}

/// One API server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Backend<'a> {
    /// Its host and port.
    pub address: &'a str,
    /// Empty if unknown.
    pub hostname: &'a str,
    /// Such as `v1.34.3`; empty if unknown.
    pub version: &'a str,
}

/// Asks whether an identity lease stands for a live member.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct LeaseRequest<'a> {
    pub env: Env<'a>,
    pub name: &'a str,
    pub namespace: &'a str,
    pub labels: BTreeMap<&'a str, &'a str>,
    pub annotations: BTreeMap<&'a str, &'a str>,
    pub holder: &'a str,
    pub renew_time: Time,
    pub duration: Duration,
    /// Since the host saw a renewal. Grows only while another lease is renewing.
    pub silence: Duration,
    /// The label of identity leases, as `key=value`.
    pub selector: &'a str,
    /// The host's own lease name; empty in a gateway.
    pub own_id: &'a str,
}

/// Answers a [`LeaseRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaseReply {
    /// Whether the server is a member.
    pub valid: bool,
    /// Shown to the operator.
    pub reason: String,
    /// Asks for another call even if the lease does not change.
    pub recheck_after: Duration,
}

/// What registered a group-version. Lower sources take precedence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(pub u32);

#[allow(missing_docs)]
impl Source {
    pub const AGGREGATOR: Source = Source(0);
    pub const BUILTIN: Source = Source(100);
    pub const CRD: Source = Source(200);
}

/// One description of a group-version.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct DiscoveryCandidate<'a> {
    pub source: Source,
    /// Empty for a group that an embedder registered.
    pub backend: Backend<'a>,
    pub stale: bool,
    pub group_priority: i32,
    pub version_priority: i32,
    pub resources: Vec<&'a str>,
}

/// Asks which descriptions of a group-version to unite.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct DiscoveryRequest<'a> {
    pub env: Env<'a>,
    /// Empty for the core group.
    pub group: &'a str,
    pub version: &'a str,
    pub candidates: Vec<DiscoveryCandidate<'a>>,
    pub members: Vec<Backend<'a>>,
}

/// Answers a [`DiscoveryRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiscoveryReply {
    /// Indexes into the request's candidates. None hides the group-version.
    pub candidates: Vec<u32>,
    /// Shown to the operator.
    pub reason: String,
}

/// What was probed. Not an enum, since a later host may know more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target(pub u32);

#[allow(missing_docs)]
impl Target {
    pub const BACKEND: Target = Target(0);
    pub const CLUSTER: Target = Target(1);
}

/// The result of a probe or of an attempt to connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome(pub u32);

#[allow(missing_docs)]
impl Outcome {
    pub const SUCCESS: Outcome = Outcome(0);
    pub const NOT_READY: Outcome = Outcome(1);
    pub const UNAUTHORIZED: Outcome = Outcome(2);
    pub const TIMEOUT: Outcome = Outcome(3);
    pub const CONNECT_ERROR: Outcome = Outcome(4);
}

/// Reports a probe or an attempt to connect.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct HealthRequest<'a> {
    pub env: Env<'a>,
    pub target: Target,
    /// Empty for a cluster.
    pub backend: Backend<'a>,
    pub outcome: Outcome,
    pub latency: Duration,
    /// Consecutive failures, this one included.
    pub failures: u32,
    /// Consecutive successes, this one included.
    pub successes: u32,
    pub last_success: Time,
    /// Whether the target was in use before this outcome. For a cluster, false
    /// means that the outcome is that of an attempt to connect.
    pub healthy: bool,
    /// From the previous reply about this target.
    pub state: &'a [u8],
}

/// Answers a [`HealthRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthReply {
    /// Whether to use the target.
    pub keep: bool,
    /// Shown to the operator.
    pub reason: String,
    /// Until the next probe or attempt to connect.
    pub delay: Duration,
    /// Of the next probe.
    pub timeout: Duration,
    /// Comes back with the next request; at most 1024 bytes.
    pub state: Vec<u8>,
}

/// Reports a new service-account token. It never holds the token.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct TokenRequest<'a> {
    pub env: Env<'a>,
    pub namespace: &'a str,
    pub account: &'a str,
    /// The lifetime that was asked for.
    pub requested: Duration,
    pub received: Time,
    pub expiry: Time,
}

/// Answers a [`TokenRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenReply {
    /// Kept by the host between 10 s from now and the expiry.
    pub refresh_at: Time,
    /// Shown to the operator.
    pub reason: String,
}

/// Asks which of the capable backends may take a request.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct RouteRequest<'a> {
    pub env: Env<'a>,
    /// `get`, `list`, `watch`, `create` and so on; else the lower-case method.
    pub verb: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    /// Empty for a path such as `/healthz`.
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub user_agent: &'a str,
    /// From a verified client certificate, else empty.
    pub user: &'a str,
    pub groups: Vec<&'a str>,
    pub candidates: Vec<Backend<'a>>,
}

/// Answers a [`RouteRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RouteReply {
    /// Indexes into the request's candidates. The host picks the least busy.
    pub candidates: Vec<u32>,
    /// Refuses the request with 403, 429 or 503 when it is not zero.
    pub status: u32,
    /// Shown to the operator, and to a client that is refused.
    pub reason: String,
    /// Sent with a refusal.
    pub retry_after: Duration,
}
