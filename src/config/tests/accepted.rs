use serde_json::{Value, json};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn table(lines: &str) -> TableConfig {
    parse(&entry(lines)).unwrap().tables.remove(0)
}

#[test]
fn defaults() {
    let config = parse(&with("", "")).unwrap();
    assert_eq!(config.state_dir, Path::new("/etc/cdc/state"));
    assert_eq!((config.interval, config.http), (None, None));
    assert_eq!(config.types, Types::Avro);
    assert_eq!(config.time_precision, TimePrecision::Micros);
    assert_eq!(config.on_bad_row, OnBadRow::Stop);
    assert_eq!(config.kafka.partitions, 1);
    assert_eq!(config.kafka.keep_whole, Some(MINUTE * 60 * 24 * 7));
    assert!(config.kafka.create_topics && config.registry.unwrap().auto_register);
    assert_eq!(config.tables[0].method, Method::Snapshot);
}

#[test]
fn the_environment_gives_the_state_directory_unless_the_file_does() {
    for (lines, expected) in [("", "/var/lib/strandline"), ("state_dir = 'own'", "own")] {
        let environment = |_: &str| Ok("/var/lib/strandline".to_owned());
        let config = parse_in(&with("", lines), Path::new("a.toml"), &environment);
        assert_eq!(config.unwrap().state_dir, Path::new(expected));
    }
}

#[test]
fn each_method_gets_its_keys() {
    for (lines, expected) in [
        (
            "method = ' TimeStamp '\nmodified = 'Updated_At'\nmodified_unit = 'MS'",
            Method::Timestamp {
                modified: "updated_at".into(),
                unit: Some(StampUnit::Millis),
                skew_margin: MINUTE,
                timezone: None,
                sweep: Sweep::Auto,
            },
        ),
        (
            "method = 'timestamp'\nmodified = 'm'\nskew_margin = '0s'\ntimezone = \
             'Europe/Berlin'\nsweep = 'Never'",
            Method::Timestamp {
                modified: "m".into(),
                unit: None,
                skew_margin: Duration::ZERO,
                timezone: Some("Europe/Berlin".into()),
                sweep: Sweep::Never,
            },
        ),
        (
            "method = 'tracker'\nsweep = '1M'",
            Method::Tracker {
                sweep: Sweep::Every(MINUTE),
            },
        ),
        (
            "method = 'flag'\nflag = { column = 'sent', pending = false, done = 'Y' }",
            Method::Flag {
                column: "sent".into(),
                pending: "false".into(),
                done: "Y".into(),
                sweep: Sweep::Auto,
            },
        ),
        (
            "method = 'outbox'\norder_by = '\"Seq\"'",
            Method::Outbox {
                order_by: "Seq".into(),
            },
        ),
    ] {
        assert_eq!(table(&format!("name = 't'\n{lines}")).method, expected);
    }
}

#[test]
fn a_query_with_its_shape() {
    let query = table(
        r#"name = "report.totals"
        query = "SELECT $1, $$x$$ ;\n"
        key = ["ID", '"Line No"']
        exclude = ["a"]
        ignore = ["b"]
        as_text = ["c"]
        where = "b > 0"
        max_deletes = " 12.5 %"
        every = "1 min"
        topic = "crm.totals"
        references = [{ columns = ["id"], table = "Orders", to = ["no"] }]"#,
    );
    let expected = TableConfig {
        sync: Default::default(),
        layer: Default::default(),
        name: "report.totals".parse().unwrap(),
        except: vec![],
        method: Method::Snapshot,
        key: Some(KeySpec::Columns(strings(&["id", "Line No"]))),
        query: Some("SELECT $1, $$x$$".into()),
        columns: None,
        exclude: strings(&["a"]),
        ignore: strings(&["b"]),
        hash: vec![],
        as_text: strings(&["c"]),
        filter: Some("b > 0".into()),
        unsafe_reads: None,
        publish: None,
        deletes: crate::config::Deletes::Publish,
        max_deletes: Some(MaxDeletes::Percent(12.5)),
        every: Some(MINUTE),
        topic: Some("crm.totals".into()),
        references: vec![ReferenceConfig {
            columns: strings(&["id"]),
            table: "public.orders".parse().unwrap(),
            to: Some(strings(&["no"])),
        }],
    };
    assert_eq!(query, expected);
    let log = table("name = 'log'\nkey = 'ALL'\nmax_deletes = 0");
    assert_eq!(log.key, Some(KeySpec::All));
    assert_eq!(log.max_deletes, Some(MaxDeletes::Count(0)));
}

#[test]
fn durations_as_people_type_them() {
    for (text, millis) in [
        ("500MS", 500),
        (" 1.5 s ", 1500),
        ("1m30s", 90_000),
        ("2  Hours", 7_200_000),
        ("1d", 86_400_000),
        ("1w", 604_800_000),
    ] {
        let config = parse(&with("", &format!("interval = '{text}'"))).unwrap();
        let expected = Duration::from_millis(millis);
        assert_eq!(config.interval, Some(expected), "{text}");
    }
    let config = parse(&with("[kafka]", "keep_whole = 'Forever'")).unwrap();
    assert_eq!(config.kafka.keep_whole, None);
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let text = entry("name = 'q'\nkey = 'all'\nquery = '''\nSELECT 1\nFROM t'''");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse(&windows).unwrap(), parse(&text).unwrap());
}

#[test]
fn variables_expand_once() {
    for (written, expected) in [
        ("a${SIX}b${SIX}", "a6b6"),
        ("${UNSET:-x:-y}${EMPTY:-z}${SIX:-7}${EMPTY}", "x:-yz6"),
        ("$${SIX} $SIX $$ $", "${SIX} $SIX $$ $"),
        ("${TRICKY}", "\"\n${SIX}"),
    ] {
        let config = parse(&with("", &format!("mask_key = '{written}'"))).unwrap();
        assert_eq!(config.mask_key.unwrap().expose(), expected);
    }
    let lines = "partitions = '${SIX}'\ncreate_topics = '${UNSET:-False}'";
    let kafka = parse(&with("[kafka]", lines)).unwrap().kafka;
    assert_eq!((kafka.partitions, kafka.create_topics), (6, false));
}

#[test]
fn properties_may_be_quoted_or_dotted() {
    let lines = "properties = { linger.ms = 5, \"sasl.password\" = \" p \", \
        socket.nagle.disable = true, ssl.ca.location = \"ca.pem\" }";
    let properties = parse(&with("[kafka]", lines)).unwrap().kafka.properties;
    let actual = properties.iter().map(|(name, it)| (&**name, it.expose()));
    let expected = [
        ("linger.ms", "5"),
        ("sasl.password", " p "),
        ("socket.nagle.disable", "true"),
        ("ssl.ca.location", "/etc/cdc/ca.pem"),
    ];
    assert_eq!(Vec::from_iter(actual), expected);
}

#[test]
fn credentials_move_out_of_the_registry_url() {
    let text = with("", "").replace(
        "http://registry:8081",
        "https://me:a%40b@registry:8081/api/",
    );
    let registry = parse(&text).unwrap().registry.unwrap();
    assert_eq!(registry.url, "https://registry:8081/api");
    assert_eq!(registry.username.as_deref(), Some("me"));
    assert_eq!(registry.password.unwrap().expose(), "a@b");
}

#[test]
fn debug_shows_no_secret() {
    let text = with("[kafka]", "properties = { sasl.password = 'hunter2' }")
        .replace("//registry", "//me:hunter2@registry");
    let config = parse(&format!("mask_key = '${{SECRET}}'\n{text}")).unwrap();
    let shown = format!("{config:?}");
    assert!(shown.contains("sasl.password"), "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_row_has_the_keys_of_an_entry_but_no_variables() {
    let settings = json!({ "where": "a = '${PATH}'", "key": ["Id"], "topic": null });
    let row = TableConfig::from_row("Orders", &settings).unwrap();
    assert_eq!(
        row,
        table("name = 'orders'\nwhere = \"a = '$${PATH}'\"\nkey = ['id']")
    );
    assert_eq!(
        TableConfig::from_row("t", &Value::Null).unwrap(),
        table("name = 't'")
    );
}

#[test]
fn the_schema_and_the_manual_describe_every_key() {
    let manual = include_str!("../../../docs/configuration.md");
    let schema = json_schema();
    assert_eq!(schema["required"], json!(["name", "source", "kafka"]));
    let definitions = schema["definitions"].as_object().unwrap();
    assert_eq!(definitions["TableEntry"]["required"], json!(["name"]));
    for section in definitions.values().chain([&schema]) {
        for (key, property) in section["properties"].as_object().into_iter().flatten() {
            assert_eq!(section["additionalProperties"], false);
            assert!(property["description"].is_string(), "{key}");
            let is_documented = |form: &String| manual.contains(form);
            let forms = [format!("`{key}`"), format!("[{key}]")];
            assert!(forms.iter().any(is_documented), "the manual lacks {key}");
        }
    }
}

#[test]
fn the_examples_load_and_cover_every_method() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("connector-config");
    let mut methods = std::collections::BTreeSet::new();
    for file in std::fs::read_dir(directory).unwrap() {
        let path = file.unwrap().path();
        if path.extension() == Some("toml".as_ref()) {
            let text = std::fs::read_to_string(&path).unwrap();
            let config = parse_in(&text, &path, &environment).unwrap();
            methods.extend(config.tables.iter().map(|table| table.method.name()));
        }
    }
    assert_eq!(
        Vec::from_iter(methods),
        ["flag", "outbox", "snapshot", "timestamp", "tracker"]
    );
}
