//! Looks at the source and the topics, and changes neither.
