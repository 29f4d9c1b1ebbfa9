//! The field numbers of `policyhost.proto`. A guest only ever reads requests
//! and writes replies.

use crate::messages::*;
use crate::wire::Value::{Bytes, Number};
use crate::wire::{decode, merge, text, Decode, Encode, Value, Writer};

#[derive(Default)]
pub struct ConfigureRequest<'a> {
    pub hook: &'a str,
    pub settings: &'a [u8],
}

pub struct ConfigureReply<'a> {
    pub error: &'a str,
    pub name: &'a str,
    pub version: &'a str,
    pub hooks: &'a [&'a str],
}

#[derive(Default)]
struct Entry<'a>(&'a str, &'a str);

macro_rules! readers {
    ($($message:ident($m:ident) { $($number:literal, $value:pat => $take:expr,)+ })+) => {$(
        impl<'a> Decode<'a> for $message<'a> {
            fn field(&mut self, number: u64, value: Value<'a>) -> Option<()> {
                let $m = self;
                match (number, value) {
                    $(($number, $value) => $take,)+
                    _ => {}
                }
                Some(())
            }
        }
    )+};
}

readers! {
    ConfigureRequest(m) {
        1, Bytes(b) => m.hook = text(b)?,
        2, Bytes(b) => m.settings = b,
    }
    Entry(m) {
        1, Bytes(b) => m.0 = text(b)?,
        2, Bytes(b) => m.1 = text(b)?,
    }
    Env(m) {
        1, Number(n) => m.now = Time(n as i64),
        2, Bytes(b) => m.cluster = text(b)?,
        3, Bytes(b) => m.replica = text(b)?,
    }
    Backend(m) {
        1, Bytes(b) => m.address = text(b)?,
        2, Bytes(b) => m.hostname = text(b)?,
        3, Bytes(b) => m.version = text(b)?,
    }
    LeaseRequest(m) {
        1, Bytes(b) => merge(&mut m.env, b)?,
        2, Bytes(b) => m.name = text(b)?,
        3, Bytes(b) => m.namespace = text(b)?,
        4, Bytes(b) => m.labels.extend([entry(b)?]),
        5, Bytes(b) => m.annotations.extend([entry(b)?]),
        6, Bytes(b) => m.holder = text(b)?,
        7, Number(n) => m.renew_time = Time(n as i64),
        8, Number(n) => m.duration = duration(n as i64),
        9, Number(n) => m.silence = duration(n as i64),
        10, Bytes(b) => m.selector = text(b)?,
        11, Bytes(b) => m.own_id = text(b)?,
    }
    DiscoveryCandidate(m) {
        1, Number(n) => m.source = Source(n as u32),
        2, Bytes(b) => merge(&mut m.backend, b)?,
        3, Number(n) => m.stale = n != 0,
        4, Number(n) => m.group_priority = n as i32,
        5, Number(n) => m.version_priority = n as i32,
        6, Bytes(b) => m.resources.push(text(b)?),
    }
    DiscoveryRequest(m) {
        1, Bytes(b) => merge(&mut m.env, b)?,
        2, Bytes(b) => m.group = text(b)?,
        3, Bytes(b) => m.version = text(b)?,
        4, Bytes(b) => m.candidates.push(decode(b)?),
        5, Bytes(b) => m.members.push(decode(b)?),
    }
    HealthRequest(m) {
        1, Bytes(b) => merge(&mut m.env, b)?,
        2, Number(n) => m.target = Target(n as u32),
        3, Bytes(b) => merge(&mut m.backend, b)?,
        4, Number(n) => m.outcome = Outcome(n as u32),
        5, Number(n) => m.latency = duration(n as i64),
        6, Number(n) => m.failures = n as u32,
        7, Number(n) => m.successes = n as u32,
        8, Number(n) => m.last_success = Time(n as i64),
        9, Number(n) => m.healthy = n != 0,
        10, Bytes(b) => m.state = b,
    }
    TokenRequest(m) {
        1, Bytes(b) => merge(&mut m.env, b)?,
        2, Bytes(b) => m.namespace = text(b)?,
        3, Bytes(b) => m.account = text(b)?,
        4, Number(n) => m.requested = duration(n as i64),
        5, Number(n) => m.received = Time(n as i64),
        6, Number(n) => m.expiry = Time(n as i64),
    }
    RouteRequest(m) {
        1, Bytes(b) => merge(&mut m.env, b)?,
        2, Bytes(b) => m.verb = text(b)?,
        3, Bytes(b) => m.group = text(b)?,
        4, Bytes(b) => m.version = text(b)?,
        5, Bytes(b) => m.resource = text(b)?,
        6, Bytes(b) => m.subresource = text(b)?,
        7, Bytes(b) => m.namespace = text(b)?,
        8, Bytes(b) => m.user_agent = text(b)?,
        9, Bytes(b) => m.user = text(b)?,
        10, Bytes(b) => m.groups.push(text(b)?),
        11, Bytes(b) => m.candidates.push(decode(b)?),
    }
}

fn entry(bytes: &[u8]) -> Option<(&str, &str)> {
    decode(bytes).map(|Entry(key, value)| (key, value))
}

impl Encode for ConfigureReply<'_> {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, self.error);
        out.bytes(2, self.name);
        out.bytes(3, self.version);
        self.hooks.iter().for_each(|hook| out.bytes(4, hook));
    }
}

impl Encode for LeaseReply {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, &self.reason);
        out.number(2, self.valid.into());
        out.number(3, nanos(self.recheck_after));
    }
}

impl Encode for DiscoveryReply {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, &self.reason);
        out.indexes(2, &self.candidates);
    }
}

impl Encode for HealthReply {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, &self.reason);
        out.number(2, self.keep.into());
        out.number(3, nanos(self.delay));
        out.number(4, nanos(self.timeout));
        out.bytes(5, &self.state);
    }
}

impl Encode for TokenReply {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, &self.reason);
        out.number(2, self.refresh_at.0);
    }
}

impl Encode for RouteReply {
    fn encode(&self, out: &mut Writer) {
        out.bytes(1, &self.reason);
        out.indexes(2, &self.candidates);
        out.number(3, self.status.into());
        out.number(4, nanos(self.retry_after));
    }
}
