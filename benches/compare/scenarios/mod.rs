//! What is measured, and the target of each figure.

mod batches;
mod cycles;
mod documents;
mod give_way;
mod http;
mod latency;
mod lines;
mod loads;
mod log;
mod mysql;
mod outbox;
mod resident;
mod shapes;
mod sqlserver;
mod targets;
mod two_way;
mod waiting;

use std::fmt;

use clap::ValueEnum;

use crate::lab::Lab;
use crate::{Result, matrix};
pub use batches::to_files;
pub use log::LogOptions;

/// In running order: those that leave the orders table as it is come first.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// From a commit to a read_committed consumer, beside a bare Kafka transaction
    Latency,
    /// The initial load, beside COPY alone and COPY into a bare producer
    Load,
    /// The same to topics of many partitions
    Partitions,
    /// The same in slices of one second
    Slices,
    /// The same on one connection and on four, each of them slow
    Connections,
    /// Debezium's initial load in its fastest format, JSON without schemas
    Debezium,
    /// The initial load in JSON, as envelopes and flat, beside Avro and mq-bridge
    Json,
    /// Debezium's initial load in Avro
    DebeziumAvro,
    /// Rebuilding a lost state directory
    Rebuild,
    /// `tail --once` and `verify`, beside the load
    Readers,
    /// `apply --once`, beside COPY FROM
    Apply,
    /// The load, `tail`, `verify` and a first two-way cycle, of a fifth as many rows in no order
    Lines,
    /// `apply --once` of those beside COPY FROM, and of their updates beside one UPDATE
    PostgresApply,
    /// The same to MariaDB, beside LOAD DATA and one UPDATE
    MysqlApply,
    /// `apply --once` of a load whose small tables refer to each other, beside one without the ring
    Ring,
    /// `apply --once` to a webhook, beside a bare client that posts the same bodies
    Webhook,
    /// `apply --once` by routes to an API with 20 ms of delay, beside a bare client
    Routes,
    /// The initial load of ten times the rows
    Tenfold,
    /// A warm standby's takeover, at a hundredth of the rows and at ten times
    Takeover,
    /// One partition of 50 is written to, under skip_quiet
    SkipQuiet,
    /// An outbox's backlog, beside DELETE ... RETURNING
    Outbox,
    /// A comparison of every row, beside the same in plain SQL
    Full,
    /// A two-way cycle with changes on each side, beside a one-way cycle
    TwoWay,
    /// Two-way sync with refused rows, within its limits and beyond them
    Waiting,
    /// Each side of a two-way sync has edited headers that the other has deleted
    Contested,
    /// `apply --on-refused park` with refused rows, within its limits and beyond them
    Parked,
    /// The timestamp method, with an index
    Timestamp,
    /// The tracker method, and what its triggers cost a writer
    Tracker,
    /// The flag method, with an index
    Flag,
    /// The snapshot method by its xmin shortcut, with 0, 0.1%, 10% and 100% changed
    Snapshot,
    /// `apply` to Avro files and to JSON lines, beside a bare consumer
    Files,
    /// `apply --changes`, beside `apply --history`
    ChangeTables,
    /// How long an ALTER during a load or a sweep stalls a writer
    GiveWay,
    /// Header and detail in a stream
    Stream,
    /// Orders with their customers, lines and products as documents, beside the tables alone and
    /// beside a `query` that builds them
    Documents,
    /// Wide rows under a uuid key
    Wide,
    /// Many small tables, and what an idle cycle over them costs
    ManyTables,
    /// On MariaDB or MySQL: a load beside Debezium's, and cycles beside a bare SELECT
    Mysql,
    /// `give-way` on MariaDB or MySQL
    MysqlGiveWay,
    /// The log method on ten times the rows, beside a Debezium that streams
    Log,
    /// `log` on MariaDB or MySQL
    MysqlLog,
    /// Each command, format, method and sink on each database, with a table that --seed picks
    Matrix,
    /// On the server in STRANDLINE_TEST_SQLSERVER, and only if it is named: a load beside a bare
    /// SELECT
    Sqlserver,
}

impl Scenario {
    pub fn run(self, lab: &mut Lab) -> Result {
        match self {
            Self::Latency => latency::commit_to_consumer(lab),
            Self::Load => loads::beside_floors(lab),
            Self::Partitions => loads::partitions(lab),
            Self::Slices => loads::slices(lab),
            Self::Connections => loads::connections(lab),
            Self::Debezium => loads::beside_debezium(lab),
            Self::Json => loads::json(lab),
            Self::DebeziumAvro => loads::beside_debezium_in_avro(lab),
            Self::Rebuild => loads::rebuild(lab),
            Self::Readers => loads::readers(lab),
            Self::Apply => loads::apply(lab),
            Self::Lines => lines::reading(lab),
            Self::PostgresApply => lines::to_postgres(lab),
            Self::MysqlApply => lines::to_mysql(lab),
            Self::Ring => targets::ring(lab),
            Self::Webhook => http::webhook(lab),
            Self::Routes => http::routes(lab),
            Self::Tenfold => loads::tenfold(lab),
            Self::Takeover => resident::takeover(lab),
            Self::SkipQuiet => resident::skip_quiet(lab),
            Self::Outbox => outbox::backlog(lab),
            Self::Full => cycles::full_comparison(lab),
            Self::TwoWay => two_way::cycle(lab),
            Self::Waiting => waiting::two_way(lab),
            Self::Contested => waiting::contested(lab),
            Self::Parked => waiting::parked(lab),
            Self::Timestamp => cycles::timestamp(lab),
            Self::Tracker => cycles::tracker(lab),
            Self::Flag => cycles::flag(lab),
            Self::Snapshot => cycles::snapshot(lab),
            Self::Files => batches::files(lab),
            Self::ChangeTables => batches::change_tables(lab),
            Self::GiveWay => give_way::on_postgres(lab),
            Self::Stream => shapes::stream(lab),
            Self::Documents => documents::beside_tables_and_query(lab),
            Self::Wide => shapes::wide(lab),
            Self::ManyTables => shapes::many_tables(lab),
            Self::Mysql => mysql::load_and_cycles(lab),
            Self::MysqlGiveWay => give_way::on_mysql(lab),
            Self::Log => log::on_postgres(lab),
            Self::MysqlLog => log::on_mysql(lab),
            Self::Matrix => matrix::run(lab),
            Self::Sqlserver => sqlserver::load(lab),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
