//! What tokens cost.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// For a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// Of the prompt.
    pub input: f64,
    /// Of the answer and its reasoning.
    pub output: f64,
    /// `None` if the config names none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<Currency>,
}

impl Price {
    /// Of this many tokens of prompt and of output.
    pub fn of(self, prompt: f64, output: f64) -> f64 {
        (prompt * self.input + output * self.output) / 1e6
    }
}

/// Three capital letters, as in ISO 4217.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Currency([u8; 3]);

impl Currency {
    /// Such as `USD`.
    pub fn code(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl FromStr for Currency {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let letters = <[u8; 3]>::try_from(text.trim().as_bytes()).ok();
        let letters = letters.filter(|letters| letters.iter().all(u8::is_ascii_alphabetic));
        let letters = letters.ok_or("expected three letters, such as USD or CNY")?;
        Ok(Self(letters.map(|letter| letter.to_ascii_uppercase())))
    }
}

impl TryFrom<String> for Currency {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Currency> for String {
    fn from(currency: Currency) -> Self {
        currency.code().into()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.code())
    }
}

/// An amount as people read it, with at least two figures: `12.50 USD`, `0.00082 CNY`.
pub fn human_money(amount: f64, currency: Option<Currency>) -> String {
    let decimals = if amount > 0.0 { (1.0 - amount.log10().floor()).clamp(2.0, 9.0) } else { 2.0 };
    format!("{amount:.*}{}", decimals as usize, currency.map_or(String::new(), |code| format!(" {code}")))
}
