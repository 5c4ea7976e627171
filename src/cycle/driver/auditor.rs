//! Writes the audit records that belong to no transaction: failures, and a heartbeat each minute.
//!
//! The auditor has a thread and clients of its own, so that it also speaks during a long read and
//! never delays a cycle. It is best effort: what Kafka cannot be told is in the log.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::config::Config;
use crate::cycle::schemas::refusals::refused;
use crate::error::{Error, Kind, Result};
use crate::event::avro::SchemaId;
use crate::event::fixed;
use crate::kafka::client::KafkaSettings;
use crate::kafka::log::{Record, Registry};
use crate::kafka::plain_producer::PlainProducer;
use crate::kafka::registry::SchemaRegistry;
use crate::kafka::topics::Names;
use crate::observe::audit::{Audit, AuditKind};
use crate::observe::{Observer, Phase};

const HEARTBEAT: Duration = Duration::from_secs(60);
/// The longest that a record is tried for, and so the longest that an exit is delayed.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Auditor {
    config: Arc<Config>,
    observer: Arc<Observer>,
    failures: Option<mpsc::SyncSender<Audit>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Auditor {
    pub(super) fn start(config: Arc<Config>, timeout: Duration, observer: Arc<Observer>) -> Self {
        let (failures, received) = mpsc::sync_channel(8);
        let mut writer = AuditWriter {
            config: config.clone(),
            timeout: timeout.min(PATIENCE),
            clients: None,
        };
        let watched = observer.clone();
        let thread = std::thread::spawn(move || {
            loop {
                let heartbeat =
                    || Audit::of_status(&writer.config.name, AuditKind::Heartbeat, &watched);
                let audit = match received.recv_timeout(HEARTBEAT) {
                    Ok(failure) => failure,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(_) if watched.status().phase == Phase::Standby => continue,
                    Err(_) => heartbeat(),
                };
                if let Err(error) = writer.write(&audit) {
                    tracing::debug!("an audit record was not written: {error}");
                }
            }
        });
        Self {
            config,
            observer,
            failures: Some(failures),
            thread: Some(thread),
        }
    }

    pub(super) fn report_failure(&self, error: &Error) {
        // Kafka cannot be told that it is down, and an audit topic that was refused may be another
        // program's.
        let can_tell =
            error.kind != Kind::Kafka && error.topic != Some(Names::of(&self.config.name).audit);
        if can_tell && let Some(failures) = &self.failures {
            let audit = Audit::of_status(&self.config.name, AuditKind::Error, &self.observer);
            let _ = failures.try_send(audit);
        }
    }

    /// Waits for what has been reported to be written.
    pub(super) fn finish(&mut self) {
        self.failures = None;
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}

struct AuditWriter {
    config: Arc<Config>,
    timeout: Duration,
    clients: Option<(PlainProducer, SchemaId)>,
}

impl AuditWriter {
    fn write(&mut self, audit: &Audit) -> Result<()> {
        let names = Names::of(&self.config.name);
        let (producer, schema) = match &self.clients {
            Some(clients) => clients,
            None => {
                let producer = PlainProducer::new(&KafkaSettings::new(&self.config, self.timeout))?;
                // A connector that has never started has no topics, and should leave no subject.
                producer.check_exists(&names.audit)?;
                let subject = names.audit_subject();
                let schema = SchemaRegistry::of(&self.config, self.timeout)?
                    .register(&subject, &fixed::AUDIT.text())?;
                self.clients
                    .insert((producer, schema.ok_or_else(|| refused(&subject))?))
            }
        };
        let value = fixed::AUDIT.encode(self.config.form.format, *schema, audit)?;
        producer.write(Record::new(&names.audit, None, Some(&value)))
    }
}
