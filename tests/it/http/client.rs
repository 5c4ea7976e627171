//! Signing in, what is tried again and what stops it, and one process for each name.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509Name};

use super::application::{Application, answer, with_header};
use super::{SHOP, route, shop_application};
use crate::monitoring::monitored::Monitored;
use crate::rig::{Rig, wait_until};

const PARK: [&str; 2] = ["--on-refused", "park"];

fn routed_customers() -> Rig {
    Rig::new(SHOP)
        .with(&format!("route = [{}]", route("customers")))
        .loaded()
}

#[test]
fn a_wrong_url_or_right_stops_it_and_no_secret_is_shown() {
    let (rig, application) = (routed_customers(), Application::start());
    rig.configure("target.headers = { x-api-key = 'hush-key' }");
    let url = application.url.replace("//", "//hush-user:hush-password@") + "?token=hush-query";
    let elsewhere = format!("{}/moved", application.url);
    let mut logs = String::new();
    for (status, fact) in [
        (307, "no redirect"),
        (401, "credentials"),
        (404, "check the URL"),
        (500, "gave up after 3s"),
    ] {
        let elsewhere = elsewhere.clone();
        application.rule(move |_| Some(with_header(answer(status, ""), "location", &elsewhere)));
        let timeout = if status == 500 { "3s" } else { "30s" };
        let outcome = rig.deliver(&url, &[&PARK[..], &["--timeout", timeout]].concat());
        logs += &outcome.fails(1, &[&format!("HTTP {status}"), fact]).stderr;
    }
    let calls = application.take_calls();
    assert!(
        calls
            .iter()
            .all(|call| call.path.starts_with("/v1/customers/"))
    );
    assert_eq!(
        ["authorization", "x-api-key"].map(|name| calls[0].header(name)),
        ["Basic aHVzaC11c2VyOmh1c2gtcGFzc3dvcmQ=", "hush-key"]
    );

    // An answer may be huge, and may repeat the request.
    let url = url.replace("/v1", "/v1/hush-path");
    rig.configure("route = [{ table = 'customers', upsert = 'PUT /c/{id}?v={id}&key=hush%2Droute', delete = 'skip' }]");
    application.rule(|call| {
        let echo = format!(
            "{} hush-user hush-path hush-route {:?} {}",
            call.path,
            call.header("x-api-key"),
            "x".repeat(8 << 20)
        );
        call.body.contains("Pier").then(|| answer(400, &echo))
    });
    logs += &rig
        .deliver(&url, &PARK)
        .fails(1, &["1 parked row", "<secret>"])
        .stderr;
    logs += &rig.command(&["parked", "--target", &url]).succeeds().stdout;
    assert!(
        !logs.contains("hush") && logs.len() < 10_000,
        "{logs:.10000}"
    );
}

#[test]
fn tokens_come_from_oauth_a_command_or_a_file_and_are_renewed_once() {
    let (rig, application) = (routed_customers(), Application::start());
    let url = &application.url;
    let mut issued = 0;
    application.rule(move |call| {
        if call.path == "/v1/token" {
            issued += 1;
            let is_known = call.header("authorization") == "Basic YXBwOmh1c2g=";
            let token = format!(r#"{{"access_token":"hush-{issued}","expires_in":3600}}"#);
            return Some(answer(if is_known { 200 } else { 401 }, &token));
        }
        (call.header("authorization") != "Bearer hush-3").then(|| answer(401, ""))
    });
    let oauth = |secret| {
        format!(
            "target.oauth = {{ token_url = '{url}/token', client_id = 'app', client_secret = '{secret}' }}"
        )
    };
    rig.configure(&oauth("wrong"));
    rig.deliver(url, &PARK)
        .fails(1, &["gives no token", "HTTP 401"]);
    rig.configure(&oauth("hush"));
    assert!(!rig.deliver(url, &[]).succeeds().stderr.contains("hush"));
    assert_eq!(
        application
            .take_requests()
            .iter()
            .filter(|it| it.ends_with("/token"))
            .count(),
        3
    );

    rig.unconfigure("target");
    rig.configure("target.token_command = 'echo >> asked; echo hush-0'");
    rig.deliver(url, &["--reload", "--concurrency", "1"])
        .fails(1, &["HTTP 401"]);
    assert_eq!(fs::read_to_string(rig.path("asked")).unwrap(), "\n\n");
    rig.unconfigure("target");
    rig.configure("target.token_file = 'token'");
    fs::write(rig.path("token"), "hush-3\n").unwrap();
    application.take_calls();
    rig.deliver(url, &[]).succeeds();
    assert_eq!(application.take_calls().len(), 2);
}

#[test]
fn it_keeps_its_pace_shows_a_failing_target_and_yields_to_a_second_process() {
    let (rig, application) = (Rig::new(SHOP).loaded(), shop_application());
    let (hook, mut is_first) = (application.hook(), true);
    application.rule(move |_| {
        std::mem::take(&mut is_first).then(|| with_header(answer(429, ""), "retry-after", "1"))
    });
    rig.deliver(&hook, &["--rate", "10", "--batch-events", "1"])
        .succeeds();
    let times = Vec::from_iter(application.take_calls().iter().map(|call| call.at));
    assert!(times[1] - times[0] >= Duration::from_secs(1));
    assert!(times[4] - times[0] >= Duration::from_millis(1280));

    application.rule(|_| Some(answer(503, "")));
    rig.cycle("DELETE FROM orders WHERE id = 1");
    let first = Monitored::applying(&rig, &hook);
    let status = first.wait_for_status("it fails", |status| status["error_kind"] == "target");
    assert!(status["cause"].as_str().unwrap().contains("HTTP 503"));
    assert_eq!(first.get("/readyz").0, 503);
    assert!(first.metric("apply_errors_total", r#"kind="target""#) >= 1.0);
    application.rule(|_| None);
    first.wait_for_status("it is ready", |status| status["ready"] == true);

    rig.deliver(&hook, &[]).succeeds();
    application.take_calls();
    rig.cycle("DELETE FROM orders");
    first
        .process
        .finish()
        .fails(1, &["has taken over the name"]);
    assert_eq!(application.take_calls().len(), 0);
}

#[test]
fn a_private_ca_must_be_named() {
    let key = EcKey::generate(&EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap()).unwrap();
    let key = PKey::from_ec_key(key).unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "test").unwrap();
    let (name, mut certificate) = (name.build(), X509::builder().unwrap());
    certificate.set_version(2).unwrap();
    certificate.set_subject_name(&name).unwrap();
    certificate.set_issuer_name(&name).unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate
        .set_not_before(&Asn1Time::from_unix(0).unwrap())
        .unwrap();
    certificate
        .set_not_after(&Asn1Time::days_from_now(1).unwrap())
        .unwrap();
    let address = SubjectAlternativeName::new()
        .ip("127.0.0.1")
        .build(&certificate.x509v3_context(None, None));
    certificate.append_extension(address.unwrap()).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    let certificate = certificate.build();
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_private_key(&key).unwrap();
    acceptor.set_certificate(&certificate).unwrap();
    let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let mut stream = listener
            .incoming()
            .find_map(|it| acceptor.accept(it.ok()?).ok())
            .unwrap();
        let (mut request, mut byte) = (Vec::new(), [0]);
        while !request.ends_with(b"}}]}") {
            stream.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        stream
            .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
            .unwrap();
    });

    let rig = Rig::new(SHOP).loaded();
    rig.deliver(&url, &[]).fails(1, &["certificate", "ca_file"]);
    fs::write(rig.path("ca.pem"), certificate.to_pem().unwrap()).unwrap();
    rig.configure("target.ca_file = 'ca.pem'");
    rig.deliver(&url, &[]).succeeds();
    wait_until("the server has had the batch", || server.is_finished());
}
