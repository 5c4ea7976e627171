//! Other projects' readers, run against real topics.
