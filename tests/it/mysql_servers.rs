//! Replicas, the binary log, privileges and legacy schemas of MySQL and MariaDB.

mod binlog;
mod identity;
mod legacy;
mod privileges;
mod schemas;
