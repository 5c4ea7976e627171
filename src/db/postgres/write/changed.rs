//! The columns that each row of an update changes, so that a two-way write names no others.
//!
//! Invariant: it is asked while the rows are locked, so the answer holds until they are written.

use super::batches::JointWrite;
use super::statements::WriteStatements;
use super::table::{PgColumn, PgTable};
use crate::db::postgres::sql::list;
use crate::event::envelope::Op;
use crate::target::WriteResult;

/// Rows that change the same fields.
pub(super) struct Group {
    pub(super) fields: Vec<usize>,
    /// A condition: the incoming row `i` is one of them.
    pub(super) rows: String,
}

/// It leaves out the rows that the table lacks.
pub(super) struct ChangedColumns(pub(super) Vec<Group>);

impl ChangedColumns {
    /// `None` unless the write is a two-way update.
    pub(super) fn of(joint: &JointWrite, write: &WriteStatements) -> WriteResult<Option<Self>> {
        if write.op != Op::Update || !write.table.mapping.is_read_back {
            return Ok(None);
        }
        let (fields, found) = (write.differing_fields(), write.found());
        let query = format!("SELECT {fields}, array_agg(i.n)::text FROM {found} GROUP BY 1");
        let mut groups = Vec::new();
        for row in joint.session.rows(&query, &joint.parameters)? {
            let fields = row.get::<_, Vec<i32>>(0).into_iter();
            groups.push(Group {
                fields: fields.map(|field| field as usize).collect(),
                rows: format!("i.n = ANY ('{}')", row.get::<_, &str>(1)),
            });
        }
        Ok(Some(Self(groups)))
    }

    /// A condition: the incoming row `i` may give one of these columns a new value.
    pub(super) fn rows_that_set<'a>(
        &self,
        table: &PgTable,
        names: impl Iterator<Item = &'a String>,
    ) -> String {
        let names = Vec::from_iter(names);
        let mut attributes = table.relation.attributes.iter();
        if attributes.any(|it| it.is_generated && names.contains(&&it.name)) {
            return "true".to_owned();
        }
        let columns: Vec<&PgColumn> = names.iter().filter_map(|it| table.column(it)).collect();
        let keeps = |group: &&Group| !columns.iter().any(|it| group.fields.contains(&it.field));
        let keeping = list(self.0.iter().filter(keeps).map(|group| group.rows.clone()));
        format!("NOT true = ANY (ARRAY[{keeping}]::bool[])")
    }
}
