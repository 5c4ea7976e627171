//! Sides whose tables differ.
