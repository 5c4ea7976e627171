//! Turns version 1 of `pgoutput` into keys. Pure, but for the store that takes them.
//!
//! Invariant: a change to a followed table whose key cannot be told is a gap.

use std::collections::HashMap;

use bytes::Buf;

use crate::db::pending::Pending;
use crate::plan::catalog::RelationId;

/// The low half of a transaction's id, which is all that the log has.
pub(super) type Xid = u32;

/// The tables that a relation's changes may belong to.
pub(super) type Routes = HashMap<RelationId, Vec<Route>>;

#[derive(Clone)]
pub(super) struct Route {
    pub(super) label: String,
    /// The names of its key's columns.
    pub(super) key: Vec<String>,
}

#[derive(Default)]
pub(super) struct Decoder {
    /// The names of each relation's columns, as the log last described it.
    columns: HashMap<RelationId, Vec<Vec<u8>>>,
    transaction: Xid,
    /// Every commit up to here has been pushed.
    pub(super) position: u64,
}

impl Decoder {
    /// `None` for a message that cannot be understood.
    pub(super) fn decode(
        &mut self,
        mut message: &[u8],
        routes: &Routes,
        pending: &Pending<Xid>,
    ) -> Option<()> {
        let routes_of = |relation| routes.get(&relation).into_iter().flatten();
        match message.try_get_u8().ok()? {
            b'B' => self.transaction = message.get(16..)?.try_get_u32().ok()?,
            b'C' => self.position = self.position.max(message.get(9..)?.try_get_u64().ok()?),
            b'R' => {
                let relation = message.try_get_u32().ok()?;
                self.columns.insert(relation, column_names(message)?);
            }
            kind @ (b'I' | b'U' | b'D') => {
                let relation = message.try_get_u32().ok()?;
                for route in routes_of(relation) {
                    if self
                        .push(relation, (kind, message), route, pending)
                        .is_none()
                    {
                        pending.push_gap(&route.label, &self.transaction);
                    }
                }
            }
            b'T' => {
                let mut relations = message.get(5..)?;
                while let Ok(relation) = relations.try_get_u32() {
                    routes_of(relation)
                        .for_each(|it| pending.push_gap(&it.label, &self.transaction));
                }
            }
            // Origins, types and messages.
            b'O' | b'Y' | b'M' => {}
            _ => return None,
        }
        Some(())
    }

    /// A change has an old row, a new one, or both. An update without an old row has kept its key.
    fn push(
        &self,
        relation: RelationId,
        (kind, mut change): (u8, &[u8]),
        route: &Route,
        pending: &Pending<Xid>,
    ) -> Option<()> {
        let columns = self.columns.get(&relation)?;
        let place = |name: &String| columns.iter().position(|it| it == name.as_bytes());
        let places: Vec<_> = route.key.iter().map(place).collect::<Option<_>>()?;
        let mut old = None;
        if change.try_get_u8().ok()? != b'N' {
            let key = key_of(&mut change, &places, None, columns.len())?;
            if kind == b'D' {
                pending.push(&route.label, &self.transaction, &key, true);
                return Some(());
            }
            let _new_row = change.try_get_u8().ok()?;
            old = Some(key);
        }
        // The rest of a long row may have been dropped.
        let needed = places.iter().max()? + 1;
        let new = key_of(&mut change, &places, old.as_deref(), needed)?;
        if let Some(old) = old.filter(|old| *old != new) {
            pending.push(&route.label, &self.transaction, &old, true);
        }
        pending.push(&route.label, &self.transaction, &new, false);
        Some(())
    }
}

fn column_names(mut description: &[u8]) -> Option<Vec<Vec<u8>>> {
    let rest = &mut description;
    let (_schema, _table) = (name(rest)?, name(rest)?);
    let _identity = rest.try_get_u8().ok()?;
    let count = rest.try_get_u16().ok()?;
    let column = |_| {
        let _flags = rest.try_get_u8().ok()?;
        let name = name(rest)?;
        let _type_and_modifier = rest.try_get_u64().ok()?;
        Some(name.to_vec())
    };
    (0..count).map(column).collect()
}

fn name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.iter().position(|byte| *byte == 0)?;
    rest.split_off(..=length).map(|name| &name[..length])
}

/// Reads the first `columns` of a row. A value in TOAST that has not changed is only in the `old`
/// row. `None` also for a NULL, since that is how the log gives a column that it leaves out.
fn key_of<'a>(
    row: &mut &'a [u8],
    places: &[usize],
    old: Option<&[&'a str]>,
    columns: usize,
) -> Option<Vec<&'a str>> {
    let mut key = vec![None; places.len()];
    for column in 0..columns.min(row.try_get_u16().ok()?.into()) {
        let kind = row.try_get_u8().ok()?;
        let mut text = None;
        if kind == b't' {
            let length = row.try_get_u32().ok()?;
            text = Some(row.split_off(..length as usize)?);
        }
        if let Some(field) = places.iter().position(|place| *place == column) {
            key[field] = match text {
                Some(text) => str::from_utf8(text).ok(),
                None => old.filter(|_| kind == b'u').map(|old| old[field]),
            };
        }
    }
    key.into_iter().collect()
}
