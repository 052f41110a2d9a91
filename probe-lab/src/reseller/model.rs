//! A make-believe model, which knows the prompts of an audit.

use fastrand::Rng;

use super::order::Order;
use crate::workloads::numbers;

pub struct Model {
    /// It has other favourites.
    pub is_swapped: bool,
    /// It gets something wrong in this answer.
    pub slips: bool,
}

impl Model {
    pub fn answer(&self, order: &Order, rng: &mut Rng) -> String {
        let prompt = &order.prompt;
        let mut found: Vec<u32> = numbers(prompt).collect();
        if let Some((_, text)) = prompt.split_once("write nothing else: ") {
            return text.into();
        } else if prompt.starts_with("Name a random") {
            // Each word is half as likely as the one before, from a place that the question and the model choose.
            let rank = rng.u32(1..).trailing_zeros() as usize;
            return WORDS[(prompt.len() + rank + 2 * usize::from(self.is_swapped)) % WORDS.len()].into();
        } else if prompt.contains("story") {
            return std::iter::repeat_with(|| WORDS[rng.usize(..WORDS.len())])
                .take(40)
                .collect::<Vec<_>>()
                .join(" ");
        } else if let [first @ ..100_000, last] = found[..] {
            found = (first..=last).collect();
        }
        if found.is_empty() {
            return "How can I help?".into();
        } else if self.slips && found.len() > 2 {
            found.remove(rng.usize(1..found.len() - 1));
        }
        let list: Vec<String> = found.iter().map(u32::to_string).collect();
        match &order.field {
            Some(field) => format!("{{\"{field}\":[{}]}}", list.join(",")),
            None => list.join(" "),
        }
    }
}

/// By OpenAI's o200k. A token that ends inside a character is empty, and the next holds all of that character.
pub fn tokens(text: &str) -> Vec<String> {
    let encoding = tiktoken_rs::o200k_base_singleton();
    let (mut start, mut end) = (0, 0);
    let piece = |token: u32| {
        end += encoding.decode_bytes(&[token]).map_or(0, |bytes| bytes.len());
        let whole = text.floor_char_boundary(end);
        text[std::mem::replace(&mut start, whole)..whole].to_owned()
    };
    encoding.encode_ordinary(text).into_iter().map(piece).collect()
}

pub fn split_digits(token: &str) -> Vec<String> {
    match token.bytes().all(|byte| byte.is_ascii_digit()) {
        true => token.chars().map(String::from).collect(),
        false => vec![token.into()],
    }
}

const WORDS: [&str; 12] =
    ["otter", "blue", "Lisbon", "mango", "seven", "Clara", "harp", "Peru", "lantern", "fox", "teal", "river"];
