//! The reference subscriber.
