//! What people read.

mod figures;
pub mod html;
pub mod text;
