//! What people read.

mod figures;
pub mod html;
mod scorecard;
pub mod text;
