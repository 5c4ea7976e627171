//! TLS, passwords and ACLs on all three servers. Each wrong credential must name its server and its cause.

use std::fs;

use crate::fixtures::PARCEL;
use crate::log;
use crate::rig::{Rig, Servers};
use crate::servers::{Authority, Broker, Gateway, Postgres, free_port};

const PASSWORD: &str = "hush-hush";

/// `run --once` and `check` must both fail with `facts`, and show no secret.
#[track_caller]
fn assert_refused(rig: &Rig, facts: &[&str]) {
    let run = rig
        .command(&["run", "--once", "--timeout", "5s"])
        .fails(1, facts);
    let check = rig.command(&["check", "--timeout", "5s"]).fails(1, &[]);
    assert!(
        facts
            .iter()
            .all(|fact| check.stdout.to_lowercase().contains(&fact.to_lowercase())),
        "{}",
        check.stdout
    );
    assert!(
        ![run.stdout, run.stderr, check.stdout, check.stderr]
            .concat()
            .contains("hush")
    );
}

/// It takes only TLS, with a client certificate and a SCRAM password, and shows a certificate for `names`.
fn guarded_postgres(authority: &Authority, names: &str) -> Postgres {
    let mut postgres = Postgres::new();
    let (certificate, key) = authority.issue("database", names);
    for (file, from) in [
        ("server.crt", certificate),
        ("server.key", key),
        ("root.crt", authority.certificate()),
    ] {
        postgres.write(file, &fs::read(from).unwrap());
    }
    let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n";
    postgres.write("pg_hba.conf", rules.as_bytes());
    postgres.configure("ssl = on\nssl_ca_file = 'root.crt'\npassword_encryption = 'scram-sha-256'");
    postgres.restart();
    postgres
}

/// Sets `source.url`, with a client certificate from `authority`. `more` overrides.
fn connect_with(rig: &Rig, authority: &Authority, more: &str) {
    let (root, (certificate, key)) = (
        authority.certificate(),
        authority.issue("reader", "DNS:reader"),
    );
    rig.configure(&format!(
        "source.url = '{}?sslrootcert={root}&sslcert={certificate}&sslkey={key}&{more}'",
        rig.reader_url()
    ));
}

#[test]
fn a_certificate_for_another_host_passes_verify_ca_but_not_verify_full() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let postgres = guarded_postgres(&authority, "DNS:another.example");
    let (rig, address) = (Rig::on(postgres.servers(), PARCEL), postgres.address());

    connect_with(&rig, &authority, "sslmode=verify-full");
    assert_refused(&rig, &["PostgreSQL", &address, "certificate", "mismatch"]);
    connect_with(
        &rig,
        &authority,
        &format!("sslmode=verify-ca&sslrootcert={}", stranger.certificate()),
    );
    assert_refused(&rig, &["PostgreSQL", &address, "certificate"]);
    connect_with(&rig, &authority, "sslmode=verify-ca&password=hush-wrong");
    assert_refused(
        &rig,
        &["PostgreSQL", &address, "password authentication failed"],
    );
    rig.configure(&format!(
        "source.url = '{}?sslmode=require'",
        rig.reader_url()
    ));
    assert_refused(&rig, &["PostgreSQL", &address, "client certificate"]);

    connect_with(&rig, &authority, "sslmode=verify-ca");
    rig.loaded().verify();
}

#[test]
fn the_log_is_read_with_the_same_certificates_and_password() {
    let authority = Authority::new();
    let mut postgres = guarded_postgres(&authority, "IP:127.0.0.1");
    postgres.configure("wal_level = logical");
    postgres.restart();
    let rig = log::parcels(postgres.servers());
    connect_with(
        &rig,
        &authority,
        "sslmode=verify-full&channel_binding=require",
    );
    let mut connector = rig.start();
    log::await_log(&mut connector);
    rig.execute("DELETE FROM parcel WHERE id = 1");
    log::assert_logged(&rig, &mut connector, "d parcel 1");
}

#[test]
fn a_server_without_tls_is_never_used_in_silence() {
    let rig = Rig::new(PARCEL);
    rig.configure(&format!(
        "source.url = '{}?sslmode=require'",
        rig.reader_url()
    ));
    assert_refused(&rig, &["PostgreSQL", "TLS"]);
}

#[test]
fn everything_works_with_tls_scram_and_the_least_acls() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let (ca, secure) = (
        authority.certificate(),
        format!("127.0.0.1:{}", free_port()),
    );
    let settings = format!(
        "ssl.keystore.type=PEM
         ssl.keystore.location={}
         sasl.enabled.mechanisms=SCRAM-SHA-512
         listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
         super.users=User:ANONYMOUS",
        authority.bundle("broker", "IP:127.0.0.1")
    );
    let broker = Broker::with(
        &format!("SASL_SSL://{secure}"),
        &settings,
        &[("app", PASSWORD)],
    );
    let postgres = guarded_postgres(&authority, "IP:127.0.0.1");
    let rig = Rig::on(
        Servers {
            postgres: postgres.url(),
            ..broker.servers()
        },
        PARCEL,
    );
    // The first is "app:hush-hush".
    let gateway = Gateway::before(
        &rig.servers.registry,
        &authority,
        ["Basic YXBwOmh1c2gtaHVzaA==", "Bearer hush-token"],
    );
    connect_with(&rig, &authority, "sslmode=verify-full");
    let right = format!(
        "kafka.brokers = '{secure}'
         kafka.properties = {{ 'security.protocol' = 'SASL_SSL', 'ssl.ca.location' = '{ca}', 'sasl.mechanism' = 'SCRAM-SHA-512', 'sasl.username' = 'app', 'sasl.password' = '{PASSWORD}' }}
         registry = {{ url = '{}', ca_file = '{ca}', username = 'app', password = '{PASSWORD}', token = '' }}",
        gateway.url
    );
    rig.configure(&right);
    assert_refused(&rig, &["Kafka", "ACLs"]);

    // Those that `check` lists, and `docs/operations.md` too.
    for acl in rig
        .command(&["check"])
        .stdout
        .lines()
        .filter(|line| line.contains("--operation"))
    {
        broker.allow(&format!("--allow-principal User:app {acl}"));
    }
    let by_token = "registry = { username = '', password = '', token = 'hush-token' }";
    for (wrong, facts) in [
        (
            "kafka.properties = { 'sasl.password' = 'hush-wrong' }".to_owned(),
            ["Kafka", &secure, "authentication"],
        ),
        (
            format!(
                "kafka.properties = {{ 'ssl.ca.location' = '{}' }}",
                stranger.certificate()
            ),
            ["Kafka", &secure, "certificate"],
        ),
        (
            "registry.password = 'hush-wrong'".to_owned(),
            ["schema registry", &gateway.url, "401"],
        ),
        (
            by_token.replace("-token", "-wrong"),
            ["schema registry", &gateway.url, "401"],
        ),
        (
            format!("registry.ca_file = '{}'", stranger.certificate()),
            ["schema registry", &gateway.url, "certificate"],
        ),
    ] {
        rig.configure(&wrong);
        assert_refused(&rig, &facts);
        rig.configure(&right);
    }

    rig.command(&["check"]).succeeds();
    assert_eq!(rig.run_once().events(), 3);
    rig.configure(by_token);
    rig.execute("ALTER TABLE parcel ADD weight int DEFAULT 1");
    rig.remove_state_dir();
    let mut connector = rig.start();
    connector.wait_for_log("published");
    let replica = Rig::new("");
    let commands: [&[&str]; 6] = [
        &["verify"],
        &["diff"],
        &["status"],
        &["tail", "--once"],
        &["allow-deletes", "parcel"],
        &["apply", "--once", "--target", &replica.owner_url()],
    ];
    commands
        .iter()
        .for_each(|command| _ = rig.command(command).succeeds());
    connector.stop();
    assert_eq!(rig.verify().len(), 6);
}

#[test]
fn a_registry_may_demand_a_client_certificate() {
    let (authority, rig) = (Authority::new(), Rig::new(PARCEL));
    let gateway = Gateway::mutual(&rig.servers.registry, &authority, ["Bearer hush"; 2]);
    rig.configure(&format!(
        "registry = {{ url = '{}', ca_file = '{}', token = 'hush' }}",
        gateway.url,
        authority.certificate()
    ));
    assert_refused(&rig, &["schema registry", &gateway.url]);
    let (certificate, key) = authority.issue("connector", "DNS:connector");
    let (_, other_key) = authority.issue("other", "DNS:other");
    rig.configure(&format!(
        "registry = {{ cert_file = '{certificate}', key_file = '{other_key}' }}"
    ));
    rig.run_fails(2, &["registry.key_file", "not the key of"]);
    rig.configure(&format!(
        "registry = {{ cert_file = '{certificate}', key_file = '{key}' }}"
    ));
    rig.command(&["check"]).succeeds();
    rig.loaded().verify();
}

#[test]
fn a_password_that_reaches_the_file_late_stops_neither_run_nor_apply() {
    let mut postgres = Postgres::new();
    postgres.write(
        "pg_hba.conf",
        b"host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n",
    );
    postgres.restart();
    let (rig, target) = (
        Rig::on(postgres.servers(), PARCEL),
        Rig::on(postgres.servers(), "ALTER ROLE {name} SUPERUSER"),
    );
    let set_passwords = |password: &str| {
        let end_sessions =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'";
        for side in [&rig, &target] {
            side.execute(&format!("ALTER ROLE {{name}} PASSWORD '{password}'"));
            side.execute(end_sessions);
        }
    };
    set_passwords("hush-1");
    fs::write(rig.path("token"), "hush-1\n").unwrap();
    rig.configure("source.password_command = 'cat token'");
    let mut connector = rig.start();
    connector.wait_for_log("published");
    let mut subscriber = rig
        .launch(&[
            "apply",
            "--target",
            &target.reader_url(),
            "--password-file",
            "token",
        ])
        .spawn();
    subscriber.wait_for_log("applied");

    set_passwords("hush-2");
    connector.wait_for_log("password authentication failed");
    rig.execute("DELETE FROM parcel WHERE id = 1");
    fs::write(rig.path("token"), "hush-2\n").unwrap();
    subscriber.wait_until("the delete has arrived", |_| {
        target.value("SELECT count(*) FROM parcel") == "2"
    });

    target.execute("ALTER ROLE {name} PASSWORD 'hush-3'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'");
    rig.execute("DELETE FROM parcel WHERE id = 2");
    subscriber.wait_for_log("password authentication failed");
    fs::write(rig.path("token"), "hush-3\n").unwrap();
    subscriber.wait_until("the delete has arrived", |_| {
        target.value("SELECT count(*) FROM parcel") == "1"
    });
    rig.command(&[
        "verify",
        "--target",
        &target.reader_url(),
        "--password-command",
        "cat token",
    ])
    .succeeds();
    assert!(!(connector.stop().stderr + &subscriber.stop().stderr).contains("hush"));
}
