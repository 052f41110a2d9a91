//! The long prompt with five codes in it, and how its answer is graded.

use fastrand::Rng;

use crate::model::{Codes, Grade};

impl Codes {
    /// For a prompt of about this many tokens.
    pub fn draw(rng: &mut Rng, tokens: u32) -> Self {
        // Each has a first digit of its own, so no two are alike.
        let mut leads: Vec<u32> = (1..10).collect();
        rng.shuffle(&mut leads);
        let codes = std::array::from_fn(|n| leads[n] * 100_000 + rng.u32(..100_000));
        Self { codes, words: tokens - tokens / (SENTENCE_WORDS + 1) }
    }

    /// It has no digits but the codes. The task stands at both ends, so it outlives the loss of either.
    pub fn prompt(self, rng: &mut Rng) -> String {
        let mut text = String::with_capacity(self.words as usize * 5);
        for (n, (code, place)) in self.codes.iter().zip(ORDINALS).enumerate() {
            text += &filler(rng, if n == 0 { 0 } else { self.words / 4 });
            text += &format!("\n\nThe {place} code is {code}.\n\n");
            if n == 0 || n + 1 == self.codes.len() {
                text += TASK;
            }
        }
        text.trim().into()
    }

    pub(super) fn grade(self, text: &str) -> Grade {
        let text = text.trim_end().replace(',', "");
        let codes = self.codes.map(|code| code.to_string());
        let missing = codes.each_ref().map(|code| !text.contains(code));
        let got = missing.iter().take_while(|is_missing| !**is_missing).count();
        // An answer that stops inside a code was cut itself.
        let last_digits = &text[text.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
        match codes.get(got) {
            None => Grade::Whole,
            Some(next) if !last_digits.is_empty() && next.starts_with(last_digits) => {
                Grade::Short { got: got as u32, of: codes.len() as u32 }
            }
            // A code with one wrong digit did reach the model.
            Some(_) => match codes.each_ref().map(|code| !has_nearly(&text, code)) {
                [false, false, false, false, false] => Grade::Slipped,
                missing => Grade::LostCodes { missing },
            },
        }
    }
}

/// Random words with no digits, each followed by a space.
pub fn filler(rng: &mut Rng, words: u32) -> String {
    let after = |word: u32| if word % SENTENCE_WORDS == SENTENCE_WORDS - 1 { ". " } else { " " };
    (0..words).flat_map(|word| [WORDS[rng.usize(..WORDS.len())], after(word)]).collect()
}

fn has_nearly(text: &str, code: &str) -> bool {
    let is_near = |digits: &[u8]| digits.iter().zip(code.bytes()).filter(|(a, b)| **a != *b).count() <= 1;
    let runs = text.split(|c: char| !c.is_ascii_digit()).filter(|run| run.len() == code.len());
    text.contains(code) || runs.map(str::as_bytes).any(is_near)
}

const ORDINALS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
const TASK: &str = "This message holds five codes among filler words. Write the codes that you find in it, in order, \
                    separated by spaces, and nothing else.\n\n";
/// A full stop is a token too.
const SENTENCE_WORDS: u32 = 12;
/// Each is one token in the usual tokenizers, and with its space about four bytes.
const WORDS: [&str; 32] = [
    "air", "and", "art", "bag", "bed", "big", "box", "bus", "car", "cat", "cup", "day", "dog", "egg", "far",
    "hat", "ice", "map", "new", "old", "pen", "red", "sea", "sky", "sun", "tea", "the", "top", "boat",
    "hill", "road", "tree",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prompt_has_its_size_and_no_digits_but_codes_spread_from_end_to_end() {
        for tokens in [100, 8000, 1_000_000] {
            let rng = &mut Rng::with_seed(tokens.into());
            let codes = Codes::draw(rng, tokens);
            let prompt = codes.prompt(rng);
            assert_eq!(prompt.matches(|c: char| c.is_ascii_digit()).count(), 30);
            assert!(
                (3.7..4.2).contains(&((prompt.len() - 400) as f64 / f64::from(tokens))),
                "{}",
                prompt.len()
            );
            for (n, code) in codes.codes.iter().enumerate() {
                let at = prompt.find(&code.to_string()).unwrap();
                assert!(at.abs_diff(prompt.len() * n / 4) < 200 + prompt.len() / 100, "{n} at {at}");
            }
        }
    }

    #[test]
    fn codes_count_among_any_words_and_a_cut_one_is_not_a_lost_one() {
        let codes = Codes { codes: [111_111, 222_222, 333_333, 444_444, 555_555], words: 0 };
        assert_eq!(codes.grade("Here:\n1. 111,111\n2. 222222, 333333,444444 and **555555**."), Grade::Whole);
        assert_eq!(codes.grade("111111 222222 333383 444444 555555"), Grade::Slipped);
        assert_eq!(codes.grade("111111 222222 33"), Grade::Short { got: 2, of: 5 });
        assert_eq!(
            codes.grade("111111 222222 555555"),
            Grade::LostCodes { missing: [false, false, true, true, false] }
        );
    }
}
