//! All that can happen to a subscriber, in one scenario that every sink of batches must pass.

use super::job::Job;
use super::outlet::Outlet;
use crate::rig::Rig;

const TABLES: &str = "
    CREATE TABLE item (id int PRIMARY KEY, name text, qty int, code text UNIQUE);
    INSERT INTO item VALUES (1, 'rope', 5, 'a'), (2, 'net', 1, 'b'), (3, 'buoy', 2, 'c');
    CREATE TABLE log (n int);
    INSERT INTO log VALUES (7), (7)";

struct Stage {
    source: Rig,
    jobs: Vec<Job>,
}

pub fn run(outlets: impl FnOnce(&Rig) -> Vec<Outlet>) {
    let source = Rig::postgres(TABLES);
    let source = source.with_tables("{ name = 'item' }, { name = 'log', key = 'all' }");
    let jobs = outlets(&source).into_iter().map(Job::new).collect();
    let mut stage = Stage { source, jobs };
    stage.starts_late();
    stage.follows_changes_and_a_resync();
    stage.follows_new_columns();
    stage.is_loaded_again();
    stage.keeps_the_newest_batch();
}

impl Stage {
    fn starts_late(&mut self) {
        self.source.run_once();
        self.expire_markers();
        let item = |id| format!("I item {id} id,name,qty,code");
        self.expect(
            &["--table", "item"],
            &["load", &item(1), &item(2), &item(3)],
        );
        self.expect(&[], &["load", "I log - n", "I log - n"]);
        self.assert_equal("id, name, qty, code");
    }

    fn follows_changes_and_a_resync(&mut self) {
        self.source.cycle(
            "UPDATE item SET qty = NULL, name = 'cord' WHERE id = 1;
             UPDATE item SET id = 4 WHERE id = 2; DELETE FROM item WHERE id = 3",
        );
        let changes = ["D item 2 id", "D item 3 id", "I item 4 id,name,qty,code"];
        self.expect(
            &[],
            &[&["changes", "U item 1 name,qty"], &changes[..]].concat(),
        );

        // A resync repeats rows, and a job must not take those of `log` for further copies.
        self.source.command(&["resync", "item", "log"]).succeeds();
        self.source.run_once();
        let items = ["I item 1 id,name,qty,code", "I item 4 id,name,qty,code"];
        self.expect(
            &[],
            &[&["changes", "I log - n", "I log - n"], &items[..]].concat(),
        );
        self.assert_equal("id, name, qty, code");
    }

    /// In a change table, the dropped column stays, and so the later ones keep their bits.
    fn follows_new_columns(&mut self) {
        self.source.cycle("UPDATE item SET code = 'z' WHERE id = 4");
        self.source.cycle(
            "ALTER TABLE item DROP name, ADD note text, ALTER qty TYPE bigint;
             UPDATE item SET qty = 5000000000, note = 'new' WHERE id = 4;
             DELETE FROM log WHERE ctid = '(0,1)'",
        );
        for job in &mut self.jobs {
            job.outlet.apply(&self.source, &[]);
            let mut lines = job.lines();
            let batches = lines.extract_if(.., |line| line == "changes").count();
            let is_files = matches!(job.outlet, Outlet::Files { .. });
            assert_eq!(batches, if is_files { 1 } else { 2 });
            lines.sort();
            assert_eq!(lines, ["D log - n", "U item 4 code", "U item 4 qty,note"]);
            if let Outlet::Tables(target) = &job.outlet {
                let past = "SELECT name FROM item__ct WHERE header__change_oper = 'B' AND id = 1";
                assert_eq!(target.value(past), "rope");
            }
        }
        self.assert_equal("id, qty, code, note");
    }

    fn is_loaded_again(&mut self) {
        let item = "I item 4 id,qty,code,note";
        self.source
            .cycle("DELETE FROM item WHERE id = 1; DELETE FROM log");
        self.expire_markers();
        self.expect(&[], &["replace", item]);
        self.assert_equal("id, qty, code, note");

        // A table without rows still has its batch.
        self.expect(&["--reload", "--table", "log"], &["replace"]);

        // New topics number their events from 1 again.
        self.source.command(&["teardown", "--yes"]).succeeds();
        self.source.cycle("INSERT INTO log VALUES (8)");
        self.expect(&[], &["replace", item, "I log - n"]);
        self.source.cycle("UPDATE item SET qty = 6");
        self.expect(&[], &["changes", "U item 4 qty"]);
        self.assert_equal("id, qty, code, note");
    }

    fn keeps_the_newest_batch(&mut self) {
        for job in &self.jobs {
            job.outlet.apply(&self.source, &["--keep", "1h"]);
            let all = job.outlet.batches("0");
            assert_eq!(all[0].number, 1);
            assert_eq!(all.last().unwrap().last_seq, job.last_seq);

            job.outlet.apply(&self.source, &["--keep", "0s"]);
            let left = job.outlet.batches("0");
            assert_eq!(format!("{left:?}"), format!("{:?}", &all[all.len() - 1..]));
            if let Outlet::Tables(target) = &job.outlet {
                let count = |table| target.value(&format!("SELECT count(*) FROM {table}"));
                assert_eq!(["item__ct", "log__ct"].map(count), ["2", "0"]);
            }
        }
    }

    /// As retention does.
    fn expire_markers(&self) {
        let (kafka, topic) = (&self.source.kafka, self.source.topic("transaction"));
        kafka.delete_records_before(&topic, kafka.end(&topic));
        kafka.set_topic_settings(&topic, &[("cleanup.policy", "delete")]);
    }

    /// The order of a cycle's events is the connector's, and is checked under random schemas.
    #[track_caller]
    fn expect(&mut self, options: &[&str], expected: &[&str]) {
        let mut expected = expected.to_vec();
        expected.sort();
        for job in &mut self.jobs {
            job.outlet.apply(&self.source, options);
            let mut lines = job.lines();
            lines.sort();
            assert_eq!(lines, expected);
        }
    }

    #[track_caller]
    fn assert_equal(&self, item_columns: &str) {
        for (table, columns) in [("public.item", item_columns), ("public.log", "n")] {
            let mut rows = self.source.rows(&format!("SELECT {columns} FROM {table}"));
            rows.sort();
            for job in &self.jobs {
                assert_eq!(job.rows(table, &Vec::from_iter(columns.split(", "))), rows);
            }
        }
    }
}
