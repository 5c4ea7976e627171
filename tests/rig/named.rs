//! A rig under a name that the test chooses, for what was recorded under that name.

use std::ops::Deref;

use postgres::{Client, NoTls};

use super::{Database, Kafka, Rig, Servers, wait_until};

/// Whoever else wants the name on these servers, in any process, waits until this is dropped.
pub struct Named {
    // Dropped before the lock.
    rig: Rig,
    _lock: Client,
}

impl Named {
    pub fn new(servers: Servers, name: &str) -> Self {
        let mut lock = Client::connect(&servers.postgres, NoTls).unwrap();
        lock.execute("SELECT pg_advisory_lock(hashtext($1))", &[&name])
            .unwrap();
        // A test that was killed has left these behind.
        lock.batch_execute(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"))
            .unwrap();
        lock.batch_execute(&format!("DROP ROLE IF EXISTS {name}"))
            .unwrap();
        let kafka = Kafka::new(&servers.kafka);
        kafka.delete_topics_containing(name).unwrap();
        wait_until("the old topics are gone", || {
            !kafka.topics().keys().any(|topic| topic.contains(name))
        });
        Self {
            rig: Rig::create(name.to_owned(), servers, Database::Postgres, "", ""),
            _lock: lock,
        }
    }
}

impl Deref for Named {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}
