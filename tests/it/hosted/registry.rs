//! Registries with data contracts, and gateways before them.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::fixtures::PARCEL;
use crate::rig::Rig;

/// Answers a request in the registry's place, or lets it pass.
type Rule = fn(&Request) -> Option<(StatusCode, String)>;

struct Gateway {
    rule: Arc<Mutex<Rule>>,
    _runtime: Runtime,
}

impl Gateway {
    fn before(rig: &Rig, rule: Rule) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        rig.configure(&format!(
            "registry.url = 'http://{}'",
            listener.local_addr().unwrap()
        ));
        let (rule, registry) = (Arc::new(Mutex::new(rule)), rig.servers.registry.clone());
        let current = rule.clone();
        let routes = axum::Router::new().fallback(async move |request: Request| {
            let own = current.lock().unwrap()(&request);
            if let Some(answer) = own {
                answer
            } else {
                pass_on(&registry, request).await
            }
        });
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self {
            rule,
            _runtime: runtime,
        }
    }

    fn set(&self, rule: Rule) {
        *self.rule.lock().unwrap() = rule;
    }
}

async fn pass_on(registry: &str, request: Request) -> (StatusCode, String) {
    let (head, body) = request.into_parts();
    let client = reqwest::Client::builder()
        .tls_certs_only([])
        .no_proxy()
        .build()
        .unwrap();
    let request = client
        .request(head.method, format!("{registry}{}", head.uri))
        .header("content-type", "application/json");
    let answer = request
        .body(axum::body::to_bytes(body, usize::MAX).await.unwrap())
        .send()
        .await
        .unwrap();
    (answer.status(), answer.text().await.unwrap())
}

#[test]
fn a_registry_that_gives_each_registration_a_new_id_is_asked_first() {
    let rig = Rig::parcels();
    let _gateway = Gateway::before(&rig, |request| {
        let is_registration =
            request.method() == "POST" && request.uri().path().ends_with("/versions");
        is_registration.then(|| (StatusCode::OK, json!({"id": 2_000_000_000}).to_string()))
    });
    rig.remove_state_dir();
    rig.execute("DELETE FROM parcel WHERE id = 1");
    rig.publishes(&["d parcel 1"]);
    rig.verify();
}

#[test]
fn many_new_subjects_need_no_look_up_and_a_known_one_still_gets_it() {
    static LOOK_UPS: AtomicUsize = AtomicUsize::new(0);
    static SUBJECTS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    const NEW_TABLES: usize = 20;
    let table = |name: &str| {
        format!("CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1);")
    };
    let rig = Rig::new(&table("zone")).loaded();
    rig.execute(&String::from_iter(
        (0..NEW_TABLES).map(|number| table(&format!("new{number}"))),
    ));
    rig.execute("INSERT INTO zone VALUES (2)");
    *SUBJECTS.lock().unwrap() = ["key", "value"]
        .map(|part| rig.topic(&format!("public.zone-{part}")))
        .into();
    let _gateway = Gateway::before(&rig, |request| {
        let mut subjects = SUBJECTS.lock().unwrap();
        match Vec::from_iter(request.uri().path().split('/'))[1..] {
            // Apicurio lists only its first thousand, whatever the prefix.
            ["subjects"] => return Some((StatusCode::OK, json!(*subjects).to_string())),
            ["subjects", known, "versions"] if subjects.iter().any(|it| it == known) => {
                return Some((StatusCode::CONFLICT, "{}".to_owned()));
            }
            ["subjects", new, "versions"] => subjects.push(new.to_owned()),
            ["subjects", any] => _ = LOOK_UPS.fetch_add(any.contains(".new").into(), Relaxed),
            _ => {}
        }
        None
    });
    assert_eq!(rig.run_once().events(), NEW_TABLES as i64 + 1);
    assert_eq!(LOOK_UPS.load(Relaxed), NEW_TABLES, "half of the subjects");
}

#[test]
fn a_gateways_not_found_is_an_outage_and_no_lost_schema() {
    let rig = Rig::parcels();
    rig.remove_state_dir();
    let gateway = Gateway::before(&rig, |request| {
        request
            .uri()
            .path()
            .starts_with("/schemas/ids")
            .then(|| (StatusCode::NOT_FOUND, "no route".to_owned()))
    });
    rig.execute("ALTER TABLE parcel ADD weight int");
    let mut connector = rig.start();
    connector.wait_for_log("HTTP 404");
    gateway.set(|_| None);
    connector.wait_for_fresh_cycle();
    let log = connector.stop().stderr;
    assert!(
        !log.contains("resync") && !log.contains("delete the topic"),
        "{log}"
    );
    assert_eq!(rig.settles().len(), 3);
}

#[test]
fn headers_are_sent_and_the_token_file_is_read_again() {
    fn demand(request: &Request, token: &str) -> Option<(StatusCode, String)> {
        let has = |name: &str, value: &str| {
            request
                .headers()
                .get(name)
                .is_some_and(|given| given == value)
        };
        (!has("target-sr-cluster", "lsrc-1") || !has("authorization", token))
            .then(|| (StatusCode::UNAUTHORIZED, String::new()))
    }
    let rig = Rig::new(PARCEL)
        .with("registry = { token_file = 'token', headers = { target-sr-cluster = 'lsrc-1' } }");
    let gateway = Gateway::before(&rig, |request| demand(request, "Bearer hush-1"));
    fs::write(rig.path("token"), "\u{feff}hush-1\r\n").unwrap();
    rig.check_warns(&[]);
    let mut connector = rig.start();
    connector.wait_for_fresh_cycle();

    gateway.set(|request| demand(request, "Bearer hush-2"));
    rig.execute("ALTER TABLE parcel ADD weight int DEFAULT 1");
    connector.wait_for_log("HTTP 401");
    fs::write(rig.path("token"), "hush-2").unwrap();
    connector.wait_for_fresh_cycle();
    assert!(!connector.stop().stderr.contains("hush"));
    assert_eq!(rig.verify().len(), 6);
}

/// `check` calls with our own client, and a cycle with the converter's.
#[test]
fn the_username_and_password_go_with_every_call() {
    let rig = Rig::new(PARCEL).with("registry = { username = 'app', password = 'hush-hush' }");
    let _gateway = Gateway::before(&rig, |request| {
        match request.headers().get("authorization") {
            Some(given) if given == "Basic YXBwOmh1c2gtaHVzaA==" => None,
            _ => Some((StatusCode::UNAUTHORIZED, String::new())),
        }
    });
    rig.check_warns(&[]);
    rig.publishes(&["r parcel 1", "r parcel 2", "r parcel 3"]);
    rig.configure("registry.password = 'other'");
    let report = rig.command(&["check"]).fails(1, &["1 problem"]).stdout;
    assert!(
        report.contains("HTTP 401; check registry.username"),
        "{report}"
    );
}

/// As Confluent's does, the gateway shows a hidden subject only on request, and is late to learn
/// that it is hidden.
#[test]
fn a_teardown_that_the_registry_interrupts_erases_the_subjects_when_it_is_run_again() {
    static ERASURES: AtomicUsize = AtomicUsize::new(0);
    fn refusal(status: StatusCode, code: u32) -> Option<(StatusCode, String)> {
        Some((
            status,
            json!({"error_code": code, "message": "not now"}).to_string(),
        ))
    }
    let rig = Rig::parcels();
    let gateway = Gateway::before(&rig, |request| {
        refusal(StatusCode::UNPROCESSABLE_ENTITY, 42205).filter(|_| request.method() == "DELETE")
    });
    let log = rig
        .command(&["teardown", "--yes"])
        .fails(1, &["not now"])
        .stderr;
    assert!(!log.contains("registry.url"), "{log}");

    gateway.set(|request| {
        let query = request.uri().query().unwrap_or_default();
        match request.method().as_str() {
            "GET" if request.uri().path().ends_with("/versions") && query != "deleted=true" => {
                refusal(StatusCode::NOT_FOUND, 40401)
            }
            "DELETE" if query.is_empty() => refusal(StatusCode::NOT_FOUND, 40404),
            "DELETE" if ERASURES.fetch_add(1, Relaxed) == 0 => {
                refusal(StatusCode::NOT_FOUND, 40405)
            }
            _ => None,
        }
    });
    rig.command(&["teardown", "--yes"]).succeeds();
    for subject in [
        "public.parcel-key",
        "public.parcel-value",
        "audit-value",
        "transaction-key",
        "transaction-value",
    ] {
        assert!(!rig.registry.has(&rig.topic(subject)), "{subject}");
    }
}
