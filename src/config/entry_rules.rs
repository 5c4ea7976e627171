//! Keys of one `[[table]]` that are each valid but contradict one another.

use super::error::{Problem, refuse_if};
use super::{Deletes, KeySpec, Method, TableConfig, ident};

pub(super) fn check(table: &TableConfig) -> Result<(), Problem> {
    check_pattern(table)?;
    refuse_if(
        table.is_private() && (table.topic.is_some() || table.is_outbox()),
        "publish",
        "contradicts a `topic` and the method outbox; remove one",
    )?;
    check_method(table)?;
    check_columns(table)
}

fn check_pattern(table: &TableConfig) -> Result<(), Problem> {
    let name = &table.name;
    if name.exact().is_some() {
        let message = format!("needs a `*` in `name`, but {name} is one table; remove it");
        return refuse_if(!table.except.is_empty(), "except", &message);
    }
    let message =
        format!("is for one table, but {name} is a pattern; give that table its own entry");
    refuse_if(table.query.is_some(), "query", &message)?;
    refuse_if(table.topic.is_some(), "topic", &message)?;
    refuse_if(!table.references.is_empty(), "references", &message)?;
    // Otherwise a forgotten schema would publish the very table that was meant to stay private.
    let Some(except) = table.except.iter().find(|it| !it.overlaps(name)) else {
        return Ok(());
    };
    let cause = format!("{except} is not among {name}; write it with its schema, or remove it");
    Err(Problem::at("except", cause))
}

fn check_method(table: &TableConfig) -> Result<(), Problem> {
    let method = table.method.name();
    if table.is_outbox() {
        let shaping = [
            ("key", table.key.is_some()),
            ("columns", table.columns.is_some()),
            ("exclude", !table.exclude.is_empty()),
            ("ignore", !table.ignore.is_empty()),
            ("hash", !table.hash.is_empty()),
            ("reveal", !table.layer.reveal.is_empty()),
            ("as_text", !table.as_text.is_empty()),
            ("where", table.filter.is_some()),
            ("deletes", table.deletes == Deletes::Skip),
            ("max_deletes", table.max_deletes.is_some()),
            ("references", !table.references.is_empty()),
        ];
        let message = "does not apply to an outbox, whose events pass on as they are; \
                       have the application write only what may be published, and then remove it";
        for (key, written) in shaping {
            refuse_if(written, key, message)?;
        }
    }
    if table.query.is_some() {
        refuse_if(
            matches!(table.method, Method::SkipQuiet { .. }),
            "skip_quiet",
            "does not apply to a `query`, whose writes the server does not count; remove it, or \
             use `every`",
        )?;
        refuse_if(
            !matches!(table.method, Method::Snapshot | Method::Timestamp { .. }),
            "method",
            &format!("{method} needs a table; for a `query` use snapshot or timestamp"),
        )?;
        refuse_if(
            table.key.is_none(),
            "key",
            &format!(
                "the query {} has no primary key; add key = [\"column\"] or key = \"all\"",
                table.name
            ),
        )?;
    }
    refuse_if(
        table.deletes == Deletes::Skip && table.max_deletes.is_some(),
        "max_deletes",
        "has nothing to count with deletes = \"skip\"; keep one of the two",
    )?;
    if table.key == Some(KeySpec::All) {
        let cause = "with key = \"all\" an update is a delete and a create, so every old \
             version would stay; name the key's columns";
        refuse_if(table.deletes == Deletes::Skip, "deletes", cause)?;
        refuse_if(
            !table.method.reads_every_row(),
            "key",
            &format!(
                "\"all\" counts copies, and {method} does not read them all; use snapshot, or \
                 name the key's columns"
            ),
        )?;
        let cause = "with key = \"all\" every column is in the key; use `exclude`, or name \
             the key's columns";
        refuse_if(!table.ignore.is_empty(), "ignore", cause)?;
    }
    Ok(())
}

fn check_columns(table: &TableConfig) -> Result<(), Problem> {
    refuse_if(
        table.columns.is_some() && !table.exclude.is_empty(),
        "exclude",
        "cannot be used with `columns`; take its columns out of `columns`, and then remove it",
    )?;
    let key = match &table.key {
        Some(KeySpec::Columns(columns)) => columns.as_slice(),
        Some(KeySpec::All) | None => &[],
    };
    let in_key = |column: &String| key.contains(column);
    let cause =
        "is in the key, which is always published; choose another `key`, or move it to `hash`";
    refuse_column("exclude", &table.exclude, in_key, cause)?;
    let cause = "is in the key, and a changed key is always an event; remove it here";
    refuse_column("ignore", &table.ignore, in_key, cause)?;
    if let Method::Flag { column: flag, .. } = &table.method {
        let cause = "is the flag, which is not published; remove it here";
        refuse_column("key", key, |column| column == flag, cause)?;
    }
    let unpublished = |column: &String| {
        let unlisted = table.columns.iter().any(|it| !it.contains(column));
        table.exclude.contains(column) || (unlisted && !in_key(column))
    };
    let is_hidden = |column: &String| unpublished(column) || table.hash.contains(column);
    let cause = "is hidden by this same entry; remove it here";
    refuse_column("reveal", &table.layer.reveal, is_hidden, cause)?;
    let cause = "is left out by `columns` or `exclude`; remove it here";
    refuse_column("ignore", &table.ignore, unpublished, cause)?;
    refuse_column("hash", &table.hash, unpublished, cause)?;
    refuse_column("as_text", &table.as_text, unpublished, cause)
}

fn refuse_column(
    key: &str,
    columns: &[String],
    wrong: impl Fn(&String) -> bool,
    cause: &str,
) -> Result<(), Problem> {
    match columns.iter().find(|column| wrong(column)) {
        Some(column) => Err(Problem::at(key, format!("{} {cause}", ident(column)))),
        None => Ok(()),
    }
}
