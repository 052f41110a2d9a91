//! What a relay is held to, by `check` and by `report`.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use probe_core::score::{FIRST_TOKEN_TARGET_MS, Goals, MAX_STALL_RATE};

use super::values::Period;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Thresholds {
    /// What the first token is held against, at P95 over several probes [default: 1500ms]
    #[arg(long, value_name = "TIME", help_heading = "Goals")]
    pub(super) first_token_target: Option<Period>,
    /// What the Wilson lower bound of success must reach, such as 99%
    #[arg(long, value_name = "SHARE", help_heading = "Goals")]
    pub(super) min_success: Option<Share>,
    /// What the interruption rate must stay within, such as 0.5%
    #[arg(long, value_name = "SHARE", help_heading = "Goals")]
    pub(super) max_interruptions: Option<Share>,
    /// The share of streams that may stall for over a second [default: 5%]
    #[arg(long, value_name = "SHARE", help_heading = "Goals")]
    pub(super) max_stalls: Option<Share>,
}

impl Thresholds {
    pub fn goals(&self) -> Goals {
        Goals {
            first_token_ms: self.first_token_target.map_or(FIRST_TOKEN_TARGET_MS, Period::ms),
            max_stall_rate: self.max_stalls.map_or(MAX_STALL_RATE, |share| share.0),
            min_success: self.min_success.map(|share| share.0),
            max_interruption_rate: self.max_interruptions.map(|share| share.0),
        }
    }
}

/// From 0 to 1.
#[derive(Clone, Copy)]
pub(super) struct Share(f64);

impl FromStr for Share {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
        let share = number
            .trim()
            .parse::<f64>()
            .ok()
            .map(|number| number / scale)
            .filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).context("expected a share such as 99% or 0.99")
    }
}
