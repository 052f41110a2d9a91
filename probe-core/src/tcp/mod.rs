//! What the arriving segments of one TCP connection show: when each byte became readable, when it was sent,
//! and what was lost on the way.

mod clock;
mod context;
mod coverage;
mod echo;
mod flow;
mod ids;
mod loss;
mod packet;
#[cfg(test)]
mod tests;
mod upload;
mod view;
mod window;

pub use self::context::Context;
pub use self::flow::{Bounds, Carriers, Flow};
pub(crate) use self::loss::MIN_RECOVERY_MS;
pub use self::packet::{Echo, Fate, Packet};
pub use self::upload::{Delivery, Upload};
pub use self::view::KernelView;
pub use self::window::Window;
