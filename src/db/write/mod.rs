//! The one writer to a SQL database.
