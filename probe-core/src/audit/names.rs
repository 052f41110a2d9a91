//! What a model's name says.

use std::collections::BTreeMap;

use super::opinion::{Opinion, suspect};
use crate::pattern::pattern;
use crate::response::Origin;
use crate::text::REDACTED;

/// A model's name without its provider, date or snapshot, which differ between honest servers.
pub fn family(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase().replace(['.', '_'], "-");
    let affix = pattern!(
        r"^((us|eu|apac|global)-)?anthropic-|([-@:](latest|preview|exp|v[12](:0)?|[0-9]{3,8}|[0-9]{2}-[0-9]{2}))+$"
    );
    affix.replace_all(&name, "").into_owned()
}

/// Accuses if replies name a model that is none of those `expected`, of which the first was asked for. `replied` says how
/// often each name came.
pub fn other_names(replied: &BTreeMap<String, u64>, expected: &[&str]) -> Option<Opinion> {
    let is_other = |name: &str| {
        !name.contains(REDACTED) && expected.iter().all(|expected| family(expected) != family(name))
    };
    let others = || replied.iter().filter(|(name, _)| is_other(name));
    let (commonest, _) = others().max_by_key(|(_, count)| **count)?;
    Some(suspect(format!(
        "{} of {} replies name another model, such as “{commonest}”, where “{}” was asked for.",
        others().map(|(_, count)| count).sum::<u64>(),
        replied.values().sum::<u64>(),
        expected.first()?
    )))
}

/// The maker of a model that no other host may serve.
pub(super) fn closed_maker(name: &str) -> Option<Origin> {
    match family(name) {
        name if pattern!(r"^(chat)?gpt-[3-9]|^o[134]($|-)").is_match(&name) => Some(Origin::Openai),
        name if name.starts_with("claude-") => Some(Origin::Anthropic),
        name if name.starts_with("gemini-") => Some(Origin::Gemini),
        _ => None,
    }
}

/// Whether it is known to do no reasoning, so that all of its output is in plain sight.
pub(super) fn cannot_think(name: &str) -> bool {
    pattern!(r"^(chat)?gpt-(3-?5|4)").is_match(&family(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_or_a_date_makes_no_other_model() {
        for (asked, replied) in [
            ("gpt-4o", "openai/gpt-4o-2024-08-06"),
            ("claude-sonnet-4.5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
            ("gemini-2.5-flash", "models/gemini-2.5-flash-preview-05-20"),
        ] {
            assert_eq!(family(asked), family(replied));
        }
        assert_ne!(family("gpt-4o"), family("gpt-4o-mini"));
        assert_ne!(family("deepseek-v2"), family("deepseek-v3"));
        assert_eq!(["gpt-oss-120b", "o3", "olmo"].map(closed_maker), [None, Some(Origin::Openai), None]);
    }
}
