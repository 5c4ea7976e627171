//! Random writes, aimed at the rows that a schema has. The source decides which of them are valid.

use fastrand::Rng;

use super::rows::{Dump, Row};
use super::schema::{Reference, Schema, Table};
use crate::rig::literal;

/// Tries each write as if it were a transaction. For those that took effect, it gives the write
/// and the number of rows that foreign keys' actions changed besides.
pub const ATTEMPT: &str = "
    CREATE FUNCTION rows_written(tables regclass[]) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
        RETURN (SELECT sum(pg_stat_get_xact_tuples_inserted(t) + pg_stat_get_xact_tuples_updated(t)
            + pg_stat_get_xact_tuples_deleted(t)) FROM unnest(tables) t);
    END $$;
    CREATE FUNCTION attempt(tables regclass[], writes text[]) RETURNS TABLE (write text, cascaded bigint)
    LANGUAGE plpgsql AS $$
    DECLARE
        statement text; direct bigint; found_rows bigint; earlier bigint;
    BEGIN
        FOREACH write IN ARRAY writes LOOP
            BEGIN
                SET CONSTRAINTS ALL DEFERRED;
                direct := 0;
                earlier := rows_written(tables);
                FOREACH statement IN ARRAY string_to_array(write, ';') LOOP
                    EXECUTE statement;
                    GET DIAGNOSTICS found_rows = ROW_COUNT;
                    direct := direct + found_rows;
                END LOOP;
                SET CONSTRAINTS ALL IMMEDIATE;
                cascaded := rows_written(tables) - earlier - direct;
                IF direct > 0 THEN RETURN NEXT; END IF;
            EXCEPTION WHEN integrity_constraint_violation OR triggered_data_change_violation THEN
            END;
        END LOOP;
    END $$;";

/// The query that tries `writes`. Its columns are the schema's name and those of `attempt`.
pub fn attempt(schema: &Schema, writes: &[String]) -> String {
    let tables: Vec<_> = schema
        .tables
        .iter()
        .map(|table| table.name.as_str())
        .collect();
    let writes: Vec<_> = writes.iter().map(|write| literal(write)).collect();
    format!(
        "SELECT '{}', * FROM attempt('{{{}}}', ARRAY[{}]::text[]);",
        schema.name,
        tables.join(","),
        writes.join(",")
    )
}

pub struct Writer<'a> {
    schema: &'a Schema,
    /// By table, as they were before these writes.
    rows: Vec<Vec<Row>>,
    random: &'a mut Rng,
}

impl<'a> Writer<'a> {
    pub fn new(schema: &'a Schema, dump: &Dump, random: &'a mut Rng) -> Self {
        Self {
            schema,
            rows: schema.tables.iter().map(|table| dump.rows(table)).collect(),
            random,
        }
    }

    /// Inserts for the tables that have few rows.
    pub fn fill(&mut self) -> Vec<String> {
        let sparse: Vec<_> = (0..self.rows.len())
            .filter(|&table| self.rows[table].len() < 3)
            .collect();
        sparse
            .iter()
            .flat_map(|&table| [table; 2])
            .map(|table| self.insert(table))
            .collect()
    }

    /// Some writes, each of one or more statements.
    pub fn change(&mut self) -> Vec<String> {
        (0..self.random.usize(3..=4))
            .map(|_| self.write())
            .collect()
    }

    fn write(&mut self) -> String {
        // Headers are written more often, since their changes reach other rows.
        let index = self.random.usize(..self.rows.len());
        let reference = self
            .random
            .choice(&self.schema.tables[index].references)
            .filter(|_| self.random.u8(..3) == 0);
        let index = reference.map_or(index, |reference| reference.header);
        let table = &self.schema.tables[index];
        let Some(old) = self.some_row(index) else {
            return self.insert(index);
        };
        let unique = &table.uniques[self.random.usize(..table.uniques.len())].columns;
        let mut new = self.new_row(index);
        match self.random.u8(..40) {
            0..7 => table.insert(&new),
            7..12 => table.delete(&old),
            12..14 => table.update(&old, &table.all_columns(), &new),
            14..17 => table.update(&old, &[self.random.usize(..table.columns.len())], &new),
            17..21 => table.update(&old, table.key(), &new),
            21..25 => table.update(&old, unique, &new),
            25..28 => table.update(&old, unique, &self.respell(table, &old)),
            28..32 => match self.random.choice(&table.references) {
                Some(reference) => table.update(&old, &reference.from, &new),
                None => table.insert(&new),
            },
            // The details move to another header, which frees this one.
            32..35 => {
                let freed = if self.random.bool() {
                    table.delete(&old)
                } else {
                    table.update(&old, unique, &new)
                };
                [self.move_details(index, &old), vec![freed]]
                    .concat()
                    .join("; ")
            }
            // A new row takes over a value.
            35..37 => {
                let freed = if self.random.bool() {
                    table.delete(&old)
                } else {
                    table.update(&old, unique, &new)
                };
                new = self.new_row(index);
                unique
                    .iter()
                    .for_each(|&column| new[column] = old[column].clone());
                format!("{freed}; {}", table.insert(&new))
            }
            // Another row takes over a value.
            37..39 => {
                let other = self.some_row(index).unwrap();
                format!(
                    "{}; {}",
                    table.update(&old, unique, &new),
                    table.update(&other, unique, &old)
                )
            }
            _ => swap(table, unique, &old, &self.some_row(index).unwrap()),
        }
    }

    fn insert(&mut self, table: usize) -> String {
        self.schema.tables[table].insert(&self.new_row(table))
    }

    fn some_row(&mut self, table: usize) -> Option<Row> {
        self.random.choice(&self.rows[table]).cloned()
    }

    fn new_row(&mut self, index: usize) -> Row {
        let table = &self.schema.tables[index];
        let values = table.columns.iter().map(|column| {
            (column.not_null || self.random.u8(..6) > 0)
                .then(|| column.family.some_value(self.random))
        });
        let mut row = values.collect();
        table
            .references
            .iter()
            .for_each(|reference| self.point(table, &mut row, reference));
        row
    }

    /// Makes `row` refer to some header, or to none.
    fn point(&mut self, table: &Table, row: &mut Row, reference: &Reference) {
        let header = self
            .some_row(reference.header)
            .map(|row| self.respell(&self.schema.tables[reference.header], &row));
        let lets_go = header.is_none() || self.random.u8(..8) == 0;
        for (&from, &to) in reference.from.iter().zip(&reference.to) {
            match &header {
                _ if lets_go && !table.columns[from].not_null => row[from] = None,
                Some(header) => row[from] = header[to].clone(),
                None => {}
            }
        }
    }

    fn respell(&mut self, table: &Table, row: &Row) -> Row {
        let values = row.iter().zip(&table.columns);
        values
            .map(|(value, column)| Some(column.family.respell(value.as_ref()?, self.random)))
            .collect()
    }

    fn move_details(&mut self, header: usize, old: &Row) -> Vec<String> {
        let mut statements = Vec::new();
        for detail in &self.schema.tables {
            for reference in detail
                .references
                .iter()
                .filter(|reference| reference.header == header)
            {
                let mut row = vec![None; detail.columns.len()];
                reference
                    .from
                    .iter()
                    .zip(&reference.to)
                    .for_each(|(&from, &to)| row[from] = old[to].clone());
                let refers = detail.equations(&reference.from, &row).join(" AND ");
                self.point(detail, &mut row, reference);
                let moved = detail.equations(&reference.from, &row).join(", ");
                statements.push(format!("UPDATE {} SET {moved} WHERE {refers}", detail.name));
            }
        }
        statements
    }
}

fn swap(table: &Table, columns: &[usize], first: &Row, second: &Row) -> String {
    let mut parked = first.clone();
    columns
        .iter()
        .for_each(|&column| parked[column] = Some(table.columns[column].family.spare_value()));
    [(first, &parked), (second, first), (&parked, second)]
        .map(|(old, new)| table.update(old, columns, new))
        .join("; ")
}
