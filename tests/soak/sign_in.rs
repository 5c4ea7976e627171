//! Signing in to a real broker by OIDC, as MSK's IAM asks, and by Kerberos. The last two need their Cargo features.

use crate::fixtures::PARCEL;
use crate::rig::relay::Relay;
use crate::rig::{Launch, Process, Rig};
use crate::servers::{Broker, Issuer, Realm, free_port};

const SASL_HANDSHAKE: i16 = 17;
const OAUTHBEARER: &str = "
    sasl.enabled.mechanisms=OAUTHBEARER
    connections.max.reauth.ms=2000
    listener.name.sasl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=broker;
    listener.name.sasl.oauthbearer.sasl.server.callback.handler.class=";

/// A rig whose connector comes in by a listener that demands SASL, and that listener's address.
fn guarded(java_option: Option<String>, settings: &str) -> (Rig, Broker, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let broker = Broker::with_plug_ins(&format!("SASL://{address}"), settings, java_option);
    let rig = Rig::on(broker.servers(), PARCEL);
    rig.configure(&format!(
        "kafka = {{ brokers = '{address}', properties = {{ 'security.protocol' = 'SASL_PLAINTEXT' }} }}"
    ));
    (rig, broker, address)
}

#[track_caller]
fn publishes_a_change(rig: &Rig, connector: &mut Process) {
    let known = rig.events().len();
    rig.execute("UPDATE parcel SET note = note || '.' WHERE id = 1");
    connector.wait_for_fresh_cycle();
    assert!(rig.events().len() > known);
}

/// Between them, these use every kind of client.
#[track_caller]
fn every_command_signs_in(rig: &Rig, prepare: impl Fn(Launch) -> Launch) {
    let commands: [&[&str]; 6] = [
        &["check"],
        &["run", "--once"],
        &["resync", "parcel"],
        &["status"],
        &["tail", "--once"],
        &["verify"],
    ];
    commands
        .iter()
        .for_each(|command| _ = prepare(rig.launch(command)).spawn().finish().succeeds());
}

#[test]
fn oidc_tokens_are_renewed_through_an_outage_of_their_issuer_and_a_handshake_cut_short() {
    let issuer = Issuer::new();
    let (rig, _broker, address) = guarded(
        Some(format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}/keys", issuer.url)),
        &format!(
            "{OAUTHBEARER}org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
         sasl.oauthbearer.jwks.endpoint.url={}/keys
         sasl.oauthbearer.expected.audience=kafka
         sasl.oauthbearer.expected.issuer=tests
         sasl.oauthbearer.clock.skew.seconds=0",
            issuer.url
        ),
    );
    rig.configure(&format!(
        "[kafka.properties]
         'sasl.oauthbearer.method' = 'oidc'
         'sasl.oauthbearer.token.endpoint.url' = '{}/token'
         'sasl.oauthbearer.client.id' = 'app'
         'sasl.oauthbearer.client.secret' = 'hush-wrong'
         'sasl.oauthbearer.scope' = 'kafka'
         'sasl.oauthbearer.extensions' = 'logicalCluster=lkc-1,identityPoolId=pool-1'",
        issuer.url
    ));
    assert!(
        !rig.run_fails(1, &["token endpoint", "401"])
            .stderr
            .contains("hush")
    );
    rig.configure("kafka.properties = { 'sasl.oauthbearer.client.secret' = 'hush-hush' }");
    every_command_signs_in(&rig, |launch| launch);

    let relay = Relay::to_kafka(&address);
    rig.configure(&format!("kafka.brokers = '{}'", relay.address));
    relay.edit_answers(|request, answer| answer.retain(|_| request != Some(SASL_HANDSHAKE)));
    let mut connector = rig.launch(&["run", "--timeout", "5s"]).spawn();
    connector.wait_for_log("handshake failed");
    relay.edit_answers(|_, _| ());
    publishes_a_change(&rig, &mut connector);

    let first = issuer.issued();
    connector.wait_until("the first token has long expired", |_| {
        issuer.issued() > first + 3
    });
    publishes_a_change(&rig, &mut connector);

    issuer.set_down(true);
    connector.wait_for_log("HTTP 503");
    connector.wait_until("a cycle has failed for want of a token", |process| {
        rig.execute("UPDATE parcel SET note = random()::text WHERE id = 2");
        process
            .log()
            .lines()
            .any(|line| line.contains("Kafka at") && line.contains("HTTP 503"))
    });
    issuer.set_down(false);
    publishes_a_change(&rig, &mut connector);
    let log = connector.stop().stderr;
    assert!(
        !log.contains("hush") && !log.contains("eyJ"),
        "a secret or a token is in the log"
    );
    rig.verify();
}

#[test]
fn msk_iam_signs_with_the_credentials_of_the_environment() {
    let (rig, _broker, _) = guarded(None, &format!("{OAUTHBEARER}MskValidator"));
    rig.configure("kafka.msk_iam_region = 'eu-west-1'");
    let with_key = |launch: Launch, key: &str| {
        launch
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ACCESS_KEY_ID", key)
            .env("AWS_SECRET_ACCESS_KEY", "hush")
    };
    with_key(
        rig.launch(&["run", "--once", "--timeout", "5s"]),
        "STRANGER",
    )
    .spawn()
    .finish()
    .fails(1, &["authentication"]);
    every_command_signs_in(&rig, |launch| with_key(launch, "WELCOME"));

    let mut connector = with_key(rig.launch(&["run"]), "WELCOME").spawn();
    let began = rig.value("SELECT now()");
    while rig.value(&format!(
        "SELECT now() < timestamptz '{began}' + interval '8s'"
    )) == "t"
    {
        publishes_a_change(&rig, &mut connector);
    }
    assert!(!connector.stop().stderr.contains("hush"));
    rig.verify();
}

#[test]
fn kerberos_signs_in_with_a_keytab() {
    let realm = Realm::new();
    let (rig, _broker, _) = guarded(
        Some(format!(
            "-Djava.security.krb5.conf={}",
            realm.path("krb5.conf")
        )),
        &format!(
            r#"sasl.enabled.mechanisms=GSSAPI
           sasl.kerberos.service.name=kafka
           sasl.kerberos.principal.to.local.rules=RULE:[1:$1]
           listener.name.sasl.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required isInitiator=false useKeyTab=true storeKey=true keyTab="{}" principal="kafka/127.0.0.1@TEST";"#,
            realm.keytab("kafka/127.0.0.1")
        ),
    );
    let in_realm = |launch: Launch| {
        launch
            .env("KRB5_CONFIG", &realm.path("krb5.conf"))
            .env("KRB5CCNAME", &realm.path("tickets"))
    };
    rig.configure(&format!(
        "kafka.properties = {{ 'sasl.mechanism' = 'GSSAPI', 'sasl.kerberos.principal' = 'app@TEST', 'sasl.kerberos.keytab' = '{}' }}",
        realm.keytab("another")
    ));
    in_realm(rig.launch(&["run", "--once", "--timeout", "5s"]))
        .spawn()
        .finish()
        .fails(1, &["Kafka"]);

    rig.configure(&format!(
        "kafka.properties = {{ 'sasl.kerberos.keytab' = '{}' }}",
        realm.keytab("app")
    ));
    every_command_signs_in(&rig, in_realm);
    let mut connector = in_realm(rig.launch(&["run"])).spawn();
    publishes_a_change(&rig, &mut connector);
    connector.stop();
    rig.verify();
}

#[test]
fn every_configuration_on_the_page_of_hosted_services_is_accepted() {
    let blocks = include_str!("../../docs/hosted.md")
        .split("```toml")
        .skip(1);
    let blocks: Vec<_> = blocks
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect();
    assert!(blocks.len() >= 10);
    for block in blocks {
        let rig = Rig::new("").with(block);
        let variables = block
            .split("${")
            .skip(1)
            .map(|rest| rest.split_once('}').unwrap().0);
        let value = |variable: &str| {
            if variable == "KAFKA_BROKERS" {
                "127.0.0.1:1"
            } else {
                "value"
            }
        };
        // With no `[http]` section, this reads the file and contacts nothing.
        let launch = variables.fold(rig.launch(&["health"]), |launch, variable| {
            launch.env(variable, value(variable))
        });
        launch.spawn().finish().succeeds();
    }
}
