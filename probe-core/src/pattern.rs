//! Built-in regular expressions.

/// A regular expression that is compiled on first use.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("a valid built-in pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;
