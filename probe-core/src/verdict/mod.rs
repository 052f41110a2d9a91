//! How an exchange ended, and whose fault that was.
//!
//! Start at [`judge`].

mod blame;
mod cap;
mod circumstances;
mod ending;
mod hang_up;
mod judge;
mod own_trouble;
mod sentence;
mod tokens;
mod usual;

pub use self::cap::Shortfall;
pub use self::ending::{Silence, Verdict};
pub use self::hang_up::is_hang;
pub use self::judge::{Judge, judge};
pub use self::usual::usual_blames;
