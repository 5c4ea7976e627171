//! A shop in portable SQL, and ways to look at its documents.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::{Audit, Case, Event, Rig};

pub const SHOP: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, name varchar(40), email varchar(40));
    CREATE TABLE products (sku varchar(10) PRIMARY KEY, title varchar(40), stock int);
    CREATE TABLE orders (id int PRIMARY KEY, customer_id int, status varchar(10),
        FOREIGN KEY (customer_id) REFERENCES customers (id));
    CREATE TABLE order_lines (id int PRIMARY KEY, order_id int, sku varchar(10), quantity int,
        FOREIGN KEY (order_id) REFERENCES orders (id), FOREIGN KEY (sku) REFERENCES products (sku));
    INSERT INTO customers VALUES (1, 'Harbour', 'h@example.com'), (2, 'Corner', 'c@example.com');
    INSERT INTO products VALUES ('net', 'Net', 5), ('oar', 'Oar', 9);
    INSERT INTO orders VALUES (1, 1, 'new'), (2, 2, 'new'), (3, NULL, 'new');
    INSERT INTO order_lines VALUES (300, 1, 'oar', 2), (4, 1, 'net', 1), (5, 2, 'net', 7);";

pub const ORDERS: &str = "'customers', 'order_lines', 'order_lines.products'";

pub fn shop(case: Case) -> Rig {
    case.rig(SHOP).with_document("orders", ORDERS)
}

impl Rig {
    /// The one document, which is named as its root.
    pub fn with_document(self, root: &str, include: &str) -> Self {
        self.with(&format!(
            "[[document]]\nname = '{root}'\nroot = '{root}'\ninclude = [{include}]"
        ))
    }

    pub fn document_events(&self) -> Vec<Event> {
        let prefix = self.topic("document.");
        let records = self.change_records().into_iter();
        Event::all_in(&Vec::from_iter(
            records.filter(|it| it.topic.starts_with(&prefix)),
        ))
    }

    /// What a consumer holds, by the values of the key.
    pub fn documents(&self) -> BTreeMap<String, Value> {
        let mut documents = BTreeMap::new();
        for event in self.document_events() {
            let key = event.summary().splitn(3, ' ').last().unwrap().to_owned();
            match event.op {
                'd' => documents.remove(&key),
                _ => documents.insert(key, event.after().clone()),
            };
        }
        documents
    }

    /// The cycle after `sql` must give just these events of documents, such as `u 7`.
    #[track_caller]
    pub fn changes_documents(&self, sql: &str, expected: &[&str]) -> Audit {
        self.execute(sql);
        let audit = self.run_once();
        let events = self.document_events().into_iter();
        let summary = |event: Event| event.summary().replace(&format!(" {}", event.table), "");
        let of_cycle = events.filter(|it| Some(it.cycle()) == audit.cycle());
        let mut changes = Vec::from_iter(of_cycle.map(summary));
        changes.sort();
        assert_eq!(changes, expected, "{sql}\n{}", audit.log);
        audit
    }
}
