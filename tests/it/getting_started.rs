//! Tests of getting started.
