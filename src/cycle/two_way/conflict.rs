//! The records of `<name>.conflict`. Pure.

use serde::{Deserialize, Serialize};

use crate::config::Side;
use crate::delta::merge::{Clash, ClashKind, Versions};
use crate::event::json::Decoder;
use crate::event::schema::row_of;
use crate::observe;
use crate::plan::Table;

pub(super) const KINDS: [&str; 4] = ["update", "create", "delete", "refused"];

/// A record of `schemas/conflict-value.avsc`. Journals hold it too, so its fields are a format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Conflict {
    pub(crate) table: String,
    pub(crate) key: String,
    pub(crate) kind: String,
    pub(crate) columns: Vec<String>,
    pub(crate) winner: Option<String>,
    base: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) peer: Option<String>,
    pub(crate) cause: Option<String>,
    pub(crate) ts_ms: i64,
}

/// One row on its way from `giver` to the other side.
pub(super) struct Contested<'a> {
    pub(super) table: &'a Table,
    pub(super) key: &'a [u8],
    pub(super) giver: Side,
    pub(super) versions: Versions<'a>,
}

impl Contested<'_> {
    pub(super) fn decided(&self, clash: Clash) -> Conflict {
        let kind = match clash.kind {
            ClashKind::Update => "update",
            ClashKind::Create => "create",
            ClashKind::Delete => "delete",
        };
        let name = |&field: &usize| self.table.row.columns[field].name.clone();
        Conflict {
            columns: clash.fields.iter().map(name).collect(),
            winner: Some(clash.winner.to_string()),
            ..self.record(kind)
        }
    }

    pub(super) fn refused(&self, cause: &str) -> Conflict {
        Conflict {
            cause: Some(cause.to_owned()),
            ..self.record("refused")
        }
    }

    fn record(&self, kind: &str) -> Conflict {
        let envelope = serde_json::from_str(&self.table.output.value.text).unwrap_or_default();
        let decoder = row_of(&envelope).and_then(|row| Decoder::new(&row.to_string()));
        let shown = |image: &[u8]| {
            decoder
                .as_ref()
                .and_then(|decoder| decoder.decode_image(&self.table.output.value.layout, image))
                .map_or_else(|| hex::encode(image), |row| row.to_string())
        };
        let Versions { base, given, held } = self.versions;
        let (source, peer) = if self.giver == Side::Source {
            (given, held)
        } else {
            (held, given)
        };
        Conflict {
            table: self.table.label.clone(),
            key: self.table.show_key(self.key),
            kind: kind.to_owned(),
            columns: Vec::new(),
            winner: None,
            base: base.map(shown),
            source: source.map(shown),
            peer: peer.map(shown),
            cause: None,
            ts_ms: observe::now() / 1000,
        }
    }
}

impl Conflict {
    /// Leaves out one more version, the loser's last. `false` if none is left.
    pub(super) fn shrink(&mut self) -> bool {
        let versions = match self.winner.as_deref() {
            Some("peer") => [&mut self.base, &mut self.peer, &mut self.source],
            _ => [&mut self.base, &mut self.source, &mut self.peer],
        };
        let cause = "versions that would not fit one record are left out";
        self.cause.get_or_insert_with(|| cause.to_owned());
        versions.into_iter().any(|version| version.take().is_some())
    }
}
