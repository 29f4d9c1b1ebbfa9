//! The rule of ../rule as a Rust plugin.

use policyhost::{Fields, RouteReply, RouteRequest};

struct Settings {
    protected: Vec<String>,
}

impl policyhost::Settings for Settings {
    fn read(fields: &mut Fields) -> Result<Self, String> {
        Ok(Settings { protected: fields.get("protected", Vec::new())? })
    }
}

fn minor(text: &str) -> u32 {
    let rest = text.split_once("v1.").map_or("", |(_, rest)| rest);
    rest.split('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

fn decide(settings: &Settings, req: &RouteRequest) -> Option<RouteReply> {
    if req.verb == "deletecollection"
        && settings.protected.iter().any(|name| name == req.namespace)
        && !req.groups.contains(&"system:masters")
    {
        return Some(RouteReply { status: 403, ..Default::default() });
    }
    let client = minor(req.user_agent);
    let all = 0..req.candidates.len() as u32;
    let mut candidates: Vec<u32> =
        all.clone().filter(|&i| minor(req.candidates[i as usize].version) >= client).collect();
    if candidates.is_empty() {
        candidates.extend(all);
    }
    Some(RouteReply { candidates, ..Default::default() })
}

policyhost::plugin! { route: decide }
