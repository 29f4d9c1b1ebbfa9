//! A token plugin that gives each account, cluster and replica its own point in
//! a token's life at which to refresh.

use std::time::Duration;

use policyhost::{Fields, TokenReply, TokenRequest};

/// The window, in percent of the token's lifetime.
struct Settings {
    earliest: u32,
    latest: u32,
}

impl policyhost::Settings for Settings {
    fn read(fields: &mut Fields) -> Result<Self, String> {
        let (earliest, latest) = (fields.get("earliestPercent", 50)?, fields.get("latestPercent", 85)?);
        if earliest > latest || latest > 100 {
            return Err("earliestPercent must be at most latestPercent, and that at most 100".into());
        }
        Ok(Settings { earliest, latest })
    }
}

fn decide(settings: &Settings, req: &TokenRequest) -> Option<TokenReply> {
    let place = fraction(&[req.env.replica, req.env.cluster, req.namespace, req.account]);
    let percent = f64::from(settings.earliest) + place * f64::from(settings.latest - settings.earliest);
    let seconds = req.expiry.since(req.received).as_secs_f64() * percent / 100.0;
    let refresh_at = req.received + Duration::from_secs(seconds as u64);
    Some(TokenReply { refresh_at, reason: format!("at {percent:.0}% of the lifetime") })
}

/// Hashes names to a number from 0 to 1. The standard library's hasher may
/// change between releases, which would move every refresh.
fn fraction(names: &[&str]) -> f64 {
    let bytes = names.iter().flat_map(|name| name.bytes().chain([0]));
    let hash = bytes.fold(0u32, |hash, byte| (hash.rotate_left(13) ^ u32::from(byte)).wrapping_mul(0x9e37_79b1));
    f64::from(hash) / f64::from(u32::MAX)
}

policyhost::plugin! { token: decide }

#[test]
fn a_fleet_fills_the_window_evenly() {
    let mut per_minute = [0; 60];
    for i in 0..3000 {
        let cluster = format!("cluster-{i}");
        let mut req = TokenRequest::default();
        (req.env.cluster, req.expiry) = (&cluster, req.received + Duration::from_secs(3600));
        let reply = decide(&Settings { earliest: 25, latest: 75 }, &req).unwrap();
        per_minute[reply.refresh_at.since(req.received).as_secs() as usize / 60] += 1;
    }
    assert_eq!(per_minute[15..45].iter().sum::<u32>(), 3000);
    assert!(per_minute[15..45].iter().all(|count| (60..140).contains(count)), "{per_minute:?}");
}
