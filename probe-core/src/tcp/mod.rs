//! What the arriving segments of one TCP connection show: when each byte became readable, when it was sent,
//! and what was lost on the way.

mod clock;
mod context;
mod coverage;
mod flow;
mod ids;
mod loss;
mod packet;
#[cfg(test)]
mod tests;
mod view;

pub use self::context::Context;
pub(crate) use self::context::DELAYED_ACK_MS;
pub use self::flow::{Carriers, Flow};
pub(crate) use self::loss::MIN_RECOVERY_MS;
pub use self::packet::{Fate, Packet};
pub use self::view::KernelView;
