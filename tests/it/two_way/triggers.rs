//! Triggers have run where the edit was made, and do not run again on our writes.
