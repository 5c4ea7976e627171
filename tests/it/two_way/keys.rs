//! Keys that a sequence gives out.
