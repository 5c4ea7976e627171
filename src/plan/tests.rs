//! Planning against a made-up catalog.

use std::path::Path;

use serde_json::json;

use super::catalog::{Attribute, Member, Relation};
use super::column::{AvroType, Conversion, DataType};
use super::dialect::{Dialect, Remedy, Tracker};
use super::*;

#[derive(Debug)]
struct Integers;

impl Dialect for Integers {
    fn product(&self) -> &'static str {
        "a database of integers"
    }

    fn is_internal(&self, _: &TableName) -> bool {
        false
    }

    fn avro_type(&self, _: &DataType, _: &Conversion) -> AvroType {
        AvroType {
            schema: json!("int"),
            loss: None,
            counterpart: None,
        }
    }

    fn check_locks(&self, _: &Catalog, _: &[&Relation]) -> Result<()> {
        Ok(())
    }

    fn tracker(&self, _: &str, _: &Table, _: &Catalog) -> Tracker {
        unreachable!("no table here is tracked")
    }

    fn statement(&self, remedy: Remedy) -> String {
        format!("{remedy:?}")
    }
}

/// Plans the tables `a` and `b`, of one column `id`, after `alter` has changed `a`.
fn plan(sections: &str, alter: fn(&mut Relation)) -> (Plan, Result<Plan>) {
    let head = "name = 'x'\nformat = 'json'\non_table_error = 'hold'\nsource.url = \
         'db'\nkafka.brokers = 'k:1'";
    let config = Config::parse(&format!("{head}\n{sections}"), Path::new("x.toml")).unwrap();
    let entry = |settings| TableEntry {
        settings,
        needs: Needs::default(),
        row_of: None,
    };
    let entries: Vec<_> = config.tables.iter().cloned().map(entry).collect();
    let column = Attribute {
        name: "id".into(),
        not_null: true,
        selectable: true,
        ..Attribute::default()
    };
    let mut relations = [(1, "a"), (2, "b")].map(|(id, table)| Relation {
        id,
        schema: "public".into(),
        table: table.into(),
        attributes: vec![column.clone()],
        unique: vec![vec!["id".into()]],
        members: vec![Member::default()],
        schema_usable: true,
        ..Relation::default()
    });
    alter(&mut relations[0]);
    let catalog = Catalog {
        dialect: &Integers,
        role: "reader".into(),
        zone: "UTC".into(),
        relations: relations.into(),
        queries: BTreeMap::new(),
        foreign_keys: Vec::new(),
        types: BTreeMap::new(),
        tracker_usable: false,
        native: Default::default(),
    };
    let around = Plan::around(&config, &entries, &catalog, Lags::new());
    (Plan::new(&config, &entries, &catalog), around)
}

fn reasons(plan: Result<Plan>) -> Vec<LagReason> {
    plan.unwrap().lagging.values().map(|it| it.reason).collect()
}

#[test]
fn a_missing_privilege_hides_no_other_problem() {
    let sections = "table = [{ name = 'a' }, { name = 'b', topic = 'x.public_a' }]";
    let (plan, around) = plan(sections, |a| a.schema_usable = false);
    let [denial, collision] = &plan.problems.errors[..] else {
        panic!("{:?}", plan.problems)
    };
    assert!(denial.message.contains("may not use its schema"));
    assert!(collision.message.contains("collides with that of public.b"));
    let readable = plan.tables.iter().map(|it| plan.problems.allow_reading(it));
    assert_eq!(Vec::from_iter(readable), [false, true]);
    assert_eq!(reasons(around), [LagReason::Held]);
}

#[test]
fn a_detail_waits_for_a_refused_header_and_is_not_blamed() {
    let sections = "table = [{ name = 'a' }, { name = 'b', references = [{ columns = ['id'], \
         table = 'a' }] }]";
    let (plan, around) = plan(sections, |a| a.unique.clear());
    assert_eq!(plan.problems.errors.len(), 1, "{:?}", plan.problems);
    assert_eq!(reasons(around), [LagReason::Held, LagReason::Waiting]);
}

#[test]
fn a_wrong_pattern_is_held_though_a_standby_lacks_one_of_its_tables() {
    let sections = "table = [{ name = '*', exclude = ['typo'] }]";
    let (_, around) = plan(sections, |a| a.storage.is_absent = true);
    assert_eq!(reasons(around), [LagReason::Held]);
}

#[test]
fn a_wrong_pattern_is_refused_though_a_standby_lacks_all_of_its_tables() {
    let sections = "table = [{ name = 'a*', exclude = ['typo'] }, { name = 'b' }]";
    let (_, around) = plan(sections, |a| a.storage.is_absent = true);
    assert!(around.unwrap_err().message.contains("typo"));
}
