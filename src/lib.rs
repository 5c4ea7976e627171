//! Change data capture from PostgreSQL to Kafka, without a replication slot.
