//! A document is its root's row with all that belongs to it, whole, once, and only when it differs.

mod commands;
mod joins;
mod random;
mod settings;
mod shop;
