//! Slow tests that start and break servers of their own.
