//! A provider and three relays in front of it, for a report and an audit that have something to compare.

use crate::reseller::{Cheat, Manner, Reseller};
use crate::{Answer, End, Request, Script, ms};

pub struct Vendor {
    pub name: &'static str,
    /// For a million input and output tokens.
    pub price: (f64, f64),
    /// What an audit should find.
    pub cheats: &'static [Cheat],
}

/// The first is the provider itself.
pub const VENDORS: [Vendor; 4] = [
    Vendor { name: "direct", price: (2.5, 10.0), cheats: &[] },
    Vendor { name: "steady-relay", price: (2.2, 9.0), cheats: &[Cheat::Limits(8)] },
    Vendor { name: "flaky-relay", price: (1.8, 7.0), cheats: &[Cheat::CutContext(8000), Cheat::BrokenTools] },
    Vendor {
        name: "cheap-relay",
        price: (0.5, 2.0),
        cheats: &[Cheat::SwappedModel, Cheat::HiddenPrompt(350), Cheat::PaddedUsage(20)],
    },
];

/// The vendors with their cheats, under the same paths as in [`script`].
pub fn resellers() -> impl Fn(&Request) -> Script + Send + Sync {
    let manner = Manner { gap: std::time::Duration::from_micros(1200), wait: ms(15), ..Manner::default() };
    let all: Vec<(&str, Reseller)> = (0..)
        .zip(&VENDORS)
        .map(|(seed, vendor)| (vendor.name, Reseller::new(manner, vendor.cheats, 1.0, seed)))
        .collect();
    move |request| {
        let named = all.iter().find(|(name, _)| request.path.split('/').nth(1) == Some(name));
        named.map_or(Script::response(404, "text/plain"), |(_, reseller)| reseller.script(request))
    }
}

/// Each vendor is under its name: `/flaky-relay/v1/...`.
pub fn script(request: &Request) -> Script {
    let mut rng = fastrand::Rng::with_seed(request.number as u64);
    let mut answer = Answer::to(request);
    let vendor = request.path.split('/').nth(1).unwrap_or("");
    let (thinking, gap) = match vendor {
        "direct" => (300, 20),
        "cheap-relay" => (900 + rng.u64(..900), 8),
        _ => (380, 20),
    };
    if vendor == "cheap-relay" {
        let smaller = Request {
            body: serde_json::json!({"model": "lab-model-mini", "input": request.prompt()}),
            ..request.clone()
        };
        answer = Answer::to(&smaller);
        answer.prompt_tokens *= 2;
    }
    let sent = |frames: usize| {
        answer.begin().wait(ms(thinking + rng.clone().u64(..150))).paced(&answer.frames[..frames], ms(gap))
    };
    match (vendor, rng.clone().u8(..20)) {
        ("flaky-relay", 0 | 1) => sent(30).send(answer.closing_after(30)),
        ("flaky-relay", 2) => sent(50).end(End::Reset),
        ("flaky-relay", 3 | 4) => Script::response(502, "text/html").send("<title>502 Bad Gateway</title>"),
        _ => sent(answer.frames.len()).send(answer.closing()),
    }
}
