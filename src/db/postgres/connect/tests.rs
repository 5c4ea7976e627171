//! Connection strings, password files, and failures that need no database.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::fs::PermissionsExt;

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode};
use openssl::x509::{X509, X509Name};

use super::*;

fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Address, String> {
    Address::parse_in(url, None, &|name| {
        let entry = variables.iter().find(|(variable, _)| *variable == name);
        entry.map(|(_, value)| (*value).to_owned())
    })
}

fn password(address: &Address) -> Option<String> {
    let read = address
        .password
        .read(&address.servers[0], &address.database, address.user());
    crate::runtime::new().unwrap().block_on(read).unwrap()
}

#[test]
fn both_forms_of_connection_string() {
    for (url, shown, expected) in [
        ("postgres://me@db/shop", "me@db:5432/shop", None),
        (
            " PostgreSQL://me:p%40s:s?@db:6432 ",
            "me@db:6432/me",
            Some("p@s:s?"),
        ),
        (
            "postgres://me@[::1]:1,b/a%20b",
            "me@[::1]:1,b:5432/a b",
            None,
        ),
        (
            "postgres://me@%2Frun%2Fpg/shop",
            "me@/run/pg:5432/shop",
            None,
        ),
        (
            "postgres://x@y/z?user=a@b&host=db&password=a+b",
            "a@b@db:5432/z",
            Some("a+b"),
        ),
        (
            r"host = a,b port=1 user=me password='it\'s ://'",
            "me@a:1,b:1/me",
            Some("it's ://"),
        ),
        (
            "hostaddr=127.0.0.1 user=me password=''",
            "me@127.0.0.1:5432/me",
            None,
        ),
    ] {
        let address = parse(url, &[]).unwrap();
        assert_eq!(address.to_string(), shown);
        assert_eq!(format!("{address:?}"), format!("Address({shown})"));
        assert_eq!(password(&address).as_deref(), expected, "{url}");
    }
}

#[test]
fn a_password_is_taken_out_wherever_it_stands() {
    for (given, expected) in [
        ("postgres://me:hush@db/shop", Some("postgres://me@db/shop")),
        (
            "postgres://me:hu?sh@db:5/shop?sslmode=require",
            Some("postgres://me@db:5/shop?sslmode=require"),
        ),
        (
            "postgres://db/shop?%70assword=hush&user=me@corp&sslpassword=hush",
            Some("postgres://db/shop?user=me@corp"),
        ),
        (
            "postgres://me@db/shop?password=hush",
            Some("postgres://me@db/shop"),
        ),
        (
            r"host=db password = 'hu sh://' dbname='it\'s'",
            Some(r"host='db' dbname='it\'s'"),
        ),
        ("postgres://me@db/shop?sslmode=require", None),
        ("host=db user=me", None),
    ] {
        let redacted = redact(given).unwrap().map(|redacted| redacted.url);
        assert_eq!(redacted.as_deref(), expected, "{given}");
    }
}

#[test]
fn a_string_whose_password_has_no_clear_end_is_not_shown() {
    for given in [
        "postgres://me:hu@sh@db/shop",
        "postgres://me:1/hush@db/shop",
        "user=me password='hush",
    ] {
        assert!(redact(given).is_err(), "{given}");
    }
}

#[test]
fn variables_fill_in_only_what_is_left_out() {
    let variables = [
        ("PGHOST", "other"),
        ("PGPORT", "7"),
        ("PGUSER", "me"),
        ("PGPASSWORD", "p"),
        ("PGSSLMODE", "require"),
    ];
    let address = parse("postgres://db/shop", &variables).unwrap();
    assert_eq!(address.to_string(), "me@db:7/shop");
    assert_eq!(password(&address).as_deref(), Some("p"));
    assert_eq!(address.tls.mode, Mode::Require);
    let refusal = parse("user=me", &[("PGSERVICE", "x")]).unwrap_err();
    assert!(refusal.contains("PGSERVICE"));
}

#[test]
fn defaults_suit_a_pooler_and_notice_a_lost_peer() {
    let address = parse("postgres://me@db", &[]).unwrap();
    assert_eq!(address.tls.mode, Mode::Prefer);
    assert_eq!(address.driver.get_options(), None);
    assert_eq!(address.driver.get_application_name(), Some("strandline"));
    assert_eq!(
        address.driver.get_keepalives_idle(),
        Duration::from_secs(30)
    );
    assert_eq!(
        address.driver.get_tcp_user_timeout(),
        Some(&Duration::from_secs(60))
    );
    assert_eq!(
        parse("user=me sslrootcert=system", &[]).unwrap().tls.mode,
        Mode::VerifyFull
    );
}

#[test]
fn refusals_never_show_the_password() {
    for (url, expected) in [
        ("mysql://me:hunter2@db", "postgres://"),
        ("me:hunter2@db/shop", "expected postgres://"),
        ("postgres://me:a@hunter2@db/shop", "%40"),
        ("postgres://me:1/hunter2@db/shop", "%2F"),
        ("postgres://me:hunter2%zz@db", "%25"),
        ("postgres://me@db:hunter2", "port"),
        ("postgres://db?password=a@hunter2", "%40"),
        ("postgres://me@db?sslmod=hunter2", "did you mean sslmode?"),
        ("postgres://me@db?sslmode=hunter2", "verify-full"),
        ("user=me password=a hunter2", "single quotes"),
        ("user=me password=a hunter2=b", "unknown parameter"),
        ("user=me password='hunter2", "not closed"),
        ("user=me host=a,b port=1,2,3", "differ in length"),
        ("user=me sslrootcert=system sslmode=require", "verify-full"),
        ("user=me sslnegotiation=direct", "sslmode=require"),
        ("user=me gssencmode=require", "gssencmode"),
        ("user=me require_auth=md5", "not supported"),
        ("host=db", "names no user"),
    ] {
        let message = parse(url, &[]).unwrap_err();
        assert!(
            message.contains(expected) && !message.contains("hunter2"),
            "{url}: {message}"
        );
    }
}

#[test]
fn password_file_goes_first_and_is_read_each_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = crate::config::PasswordSource::File(file.path().into());
    let address = Address::parse_in("postgres://me:old@db", Some(&source), &|_| None).unwrap();
    for (content, expected) in [("first\n", "first"), (" second \r\n", " second ")] {
        fs::write(&file, content).unwrap();
        assert_eq!(password(&address).as_deref(), Some(expected));
    }
}

#[test]
fn pgpass_gives_the_first_match_while_it_is_private() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(".pgpass");
    let lines = "#db:*:*:*:no\ndb:1:*:*:no\n\\*:*:*:*:no\ndb:5432:*:me:a\\:b\r\n*:*:*:*:any\n";
    fs::write(&path, lines).unwrap();
    let variables = [("HOME", home.path().to_str().unwrap())];
    for (user, mode, expected) in [
        ("me", 0o600, Some("a:b")),
        ("you", 0o600, Some("any")),
        ("me", 0o644, None),
    ] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let address = parse(&format!("postgres://{user}@db"), &variables).unwrap();
        assert_eq!(password(&address).as_deref(), expected);
    }
}

fn local(listener: &TcpListener, sslmode: &str) -> Address {
    let server = listener.local_addr().unwrap();
    let url = format!("postgres://me@{server}/shop?sslmode={sslmode}");
    parse(&url, &[]).unwrap()
}

/// The failure against a server that gives `reply` to the first message.
async fn failure(sslmode: &str, reply: Vec<u8>) -> ConnectError {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = local(&listener, sslmode);
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        assert!(client.read(&mut [0; 512]).unwrap() > 0);
        client.write_all(&reply).unwrap();
    });
    let failure = address.connect(Duration::from_secs(30)).await.unwrap_err();
    server.join().unwrap();
    failure
}

#[tokio::test]
async fn a_silent_server_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = local(&listener, "prefer");
    let failure = address
        .connect(Duration::from_millis(20))
        .await
        .unwrap_err();
    assert!(failure.is_transient());
    let expected = format!("{address}: no answer within 20ms");
    assert!(failure.to_string().contains(&expected), "{failure}");
}

#[tokio::test]
async fn a_server_without_tls_is_not_settled_for() {
    for sslmode in ["require", "verify-ca", "verify-full"] {
        let failure = failure(sslmode, b"N".to_vec()).await;
        assert!(!failure.is_transient());
        let expected = "does not support TLS; turn on `ssl`";
        assert!(failure.to_string().contains(expected), "{failure}");
    }
}

#[tokio::test]
async fn only_what_time_can_mend_is_transient() {
    assert!(failure("disable", Vec::new()).await.is_transient());
    assert!(failure("require", b"S".to_vec()).await.is_transient());
    for (code, message, transient) in [
        ("57P03", "the database system is starting up", true),
        ("53300", "too many clients", true),
        ("08P01", "no more connections allowed", true),
        ("08P01", "SASL authentication failed", false),
        ("28P01", "password authentication failed", false),
        ("3D000", "database does not exist", false),
    ] {
        let fields = format!("SFATAL\0C{code}\0M{message}\0\0");
        let length = u32::try_from(fields.len() + 4).unwrap().to_be_bytes();
        let failure = failure("disable", [b"E", &length[..], fields.as_bytes()].concat()).await;
        assert_eq!(failure.is_transient(), transient, "{failure}");
        assert!(failure.to_string().contains(message), "{failure}");
    }
}

/// A certificate for the name `db` that signs itself, and its key.
fn self_signed(expires: &Asn1Time) -> (X509, PKey<Private>) {
    let key = PKey::ec_gen("prime256v1").unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "db").unwrap();
    let name = name.build();
    let mut certificate = X509::builder().unwrap();
    certificate.set_subject_name(&name).unwrap();
    certificate.set_issuer_name(&name).unwrap();
    certificate
        .set_not_before(&Asn1Time::from_unix(0).unwrap())
        .unwrap();
    certificate.set_not_after(expires).unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    (certificate.build(), key)
}

/// The failure against a server that has TLS, shows `certificate`, and demands the client's.
async fn tls_failure(
    sslmode: &str,
    root: &X509,
    certificate: &X509,
    key: &PKey<Private>,
) -> ConnectError {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate(certificate).unwrap();
    acceptor.set_private_key(key).unwrap();
    acceptor.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let root_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&root_file, root.to_pem().unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = local(
        &listener,
        &format!("{sslmode}&sslrootcert={}", root_file.path().display()),
    );
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.read_exact(&mut [0; 8]).unwrap();
        client.write_all(b"S").unwrap();
        assert!(acceptor.build().accept(&client).is_err());
        // Closing with bytes unread would reset the socket, perhaps before the alert is read.
        client
    });
    let failure = address.connect(Duration::from_secs(30)).await.unwrap_err();
    server.join().unwrap();
    failure
}

#[tokio::test]
async fn each_refusal_of_a_certificate_has_its_remedy() {
    let tomorrow = Asn1Time::days_from_now(1).unwrap();
    let (valid, valid_key) = self_signed(&tomorrow);
    let (stranger, _) = self_signed(&tomorrow);
    let (expired, expired_key) = self_signed(&Asn1Time::from_unix(1).unwrap());
    for (failure, remedy) in [
        (
            tls_failure("verify-full", &valid, &valid, &valid_key).await,
            "connect by a name that the certificate lists",
        ),
        (
            tls_failure("verify-ca", &stranger, &valid, &valid_key).await,
            "set sslrootcert to the CA",
        ),
        (
            tls_failure("verify-ca", &expired, &expired, &expired_key).await,
            "renew the certificate",
        ),
        (
            tls_failure("verify-ca", &valid, &valid, &valid_key).await,
            "check that the server trusts sslcert",
        ),
    ] {
        assert!(!failure.is_transient(), "{failure}");
        assert!(failure.to_string().contains(remedy), "{failure}");
    }
}

#[tokio::test]
async fn a_hang_up_during_the_handshake_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = local(&listener, "require");
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.read_exact(&mut [0; 8]).unwrap();
        client.write_all(b"S").unwrap();
        // Only one direction, so that the client meets the end of the stream and not a reset.
        client.shutdown(Shutdown::Write).unwrap();
        client
    });
    let failure = address.connect(Duration::from_secs(30)).await.unwrap_err();
    server.join().unwrap();
    assert!(failure.is_transient(), "{failure}");
}

#[tokio::test]
async fn a_mistyped_certificate_path_does_not_turn_tls_off() {
    let failure = failure("prefer&sslrootcert=no/such.pem", b"S".to_vec()).await;
    let message = failure.to_string();
    assert!(!failure.is_transient());
    assert!(
        message.contains("sslrootcert no/such.pem") && !message.contains("without TLS"),
        "{message}"
    );
}
