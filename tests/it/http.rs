//! `apply` to a webhook and to an API's routes, against an application on loopback.

pub mod application;
mod client;
mod random;
mod routes;
mod webhook;

use application::Application;

use crate::rig::{Launch, Outcome, Rig};

const SHOP: &str = include_str!("../../examples/shop.sql");
const CHANGES: &str = include_str!("../../examples/changes.sql");

/// A route with the usual requests.
fn route(table: &str) -> String {
    let path = format!("/{table}/{{id}}");
    format!(
        "{{ table = '{table}', upsert = 'PUT {path}', delete = 'DELETE {path}', get = 'GET {path}' }}"
    )
}

/// An application that knows the shop's reference.
fn shop_application() -> Application {
    let application = Application::start();
    application.refers("orders", &["customer_id"], "customers", &["id"]);
    application
}

impl Rig {
    fn launch_delivery(&self, url: &str, options: &[&str]) -> Launch {
        self.launch(&[&["apply", "--target", url], options].concat())
    }

    /// `apply --once`, whatever its outcome.
    #[track_caller]
    pub fn deliver(&self, url: &str, options: &[&str]) -> Outcome {
        let options = [&["--once"], options].concat();
        self.launch_delivery(url, &options).spawn().finish()
    }

    /// Kills `apply` once the application has taken so many more writes, before it answers the last.
    /// Says whether it came to that.
    #[track_caller]
    fn deliver_until(
        &self,
        application: &Application,
        url: &str,
        options: &[&str],
        writes: usize,
    ) -> bool {
        application.state().hangs_after = Some(writes);
        let options = [&["--once"], options].concat();
        let mut process = self.launch_delivery(url, &options).spawn();
        let hangs = || application.state().hangs_after == Some(0);
        crate::rig::wait_until("the application hangs", || hangs() || !process.is_running());
        drop(process);
        application.state().hangs_after.take() == Some(0)
    }

    /// Drops the cycles' markers, as retention does.
    fn expire_cycles(&self) {
        let topic = self.topic("transaction");
        let last = self.records(&topic).pop().unwrap();
        self.kafka.delete_records_before(&topic, last.offset + 1);
        self.kafka
            .set_topic_settings(&topic, &[("cleanup.policy", "delete")]);
    }

    /// Demands that the application has just the rows of these tables, whose key is `id`.
    #[track_caller]
    fn assert_delivered(&self, application: &Application, tables: &[&str]) {
        for table in tables {
            let mut keys = self.column(&format!("SELECT id FROM {table}"));
            keys.sort();
            assert_eq!(application.keys(table), keys, "{table}");
        }
        application.assert_no_fault();
    }
}

#[test]
fn the_page_takes_an_order_to_a_rest_api() {
    let (rig, application) = (Rig::new(SHOP), shop_application());
    let urls = [
        ("DATABASE_URL", rig.reader_url()),
        ("OWNER_URL", rig.owner_url()),
        ("API_URL", application.url.clone()),
    ];
    let (steps, _) = include_str!("../../docs/http.md")
        .split_once("## Routes")
        .unwrap();
    assert_eq!(
        crate::getting_started::follow(steps, &rig, "shop", &urls),
        4
    );
    rig.assert_delivered(&application, &["customers", "orders"]);
}
