use serde_json::json;

use super::*;

/// Every file here holds the secret `hunter2`, and no refusal may show it.
#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = parse(text).expect_err(text).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains("hunter2"), "{message}");
}

/// Each case is what is written, ` => `, and what the refusal says. `file` gives the whole text.
#[track_caller]
fn assert_each(cases: &[&str], file: impl Fn(&str) -> String) {
    for case in cases {
        let (written, expected) = case.split_once(" => ").unwrap();
        assert_refused(&file(written), expected);
    }
}

#[test]
fn a_fault_has_its_file_line_and_key() {
    let cases = &[
        "[[table]]\nname = 'b'\nmehtod = 'flag' => \
         /etc/cdc/shop.toml:12: table.mehtod: unknown key; did you mean `method`?",
        "key = [\n'a',\n'b c'] => :12: table.key: \"b c\" is not a name",
        "[[table]]\nkey = 'all' => :10: table.name: is required",
        "[kafka.properties]\nlinger.mss = 1 => :11: kafka.properties.linger.mss: unknown property",
    ];
    assert_each(cases, |lines| entry(&format!("name = 'a'\n{lines}")));
    let misplaced = with("[source]", "interval = '1s'");
    assert_refused(&misplaced, ":3: source.interval: unknown key");
}

#[test]
fn wrong_settings() {
    let cases = &[
        "intervall = '1s' => did you mean `interval`?",
        "interval = 5 => interval: \"5\" is not a duration",
        "interval = '-1s' => not a duration",
        "interval = '1 month' => not a duration",
        "interval = '9999d' => not a duration",
        "interval = 2024-01-01 => no setting is a date",
        "types = 'debezum' => did you mean `debezium`?",
        "namespace = 'com.1shop' => not an Avro namespace",
        "mask_key = ['hunter2'] => expected a string, found a list",
        "mask_key = '${UNSET}' => mask_key: the environment variable UNSET is not set",
        "mask_key = 'a${hunter2' => write `$${`",
        "mask_key = '${A:-${B}}' => unnested",
        "interval = '${SECRET}' => \"${SECRET}\" is not a duration",
        "types = ' ${SECRET}_X' => unknown value",
        "interval =\u{a0}'1s' => no-break",
        "mask_key = hunter2 => :2: not valid TOML at column 12",
        "mask_key = \"hunter2 => :2: not valid TOML",
        "http = 'hunter2' => expected one section",
        "http.listen = '9187' => not an IP address with a port",
    ];
    assert_each(cases, |lines| with("", lines));
    let cases = &[
        "url = 'hunter2' => duplicate key",
        "ready = ' ; ' => source.ready: is empty",
        "config_table = 'cdc.*' => is a pattern",
    ];
    assert_each(cases, |lines| with("[source]", lines));
    let cases = &[
        "partitions = 0 => kafka.partitions: expected a whole number, 1 or more",
        "partitions = 3000000000 => out of range",
        "partitions = '${SECRET}' => whole number",
        "replication_factor = 40000 => more than Kafka allows",
        "max_transaction_events = -1 => 1 or more",
        "create_topics = 'no' => true or false",
        "keep_whole = 'always' => or \"forever\"",
        "properties = 'sasl.password=hunter2' => found a string",
    ];
    assert_each(cases, |lines| with("[kafka]", lines));
    let cases = &[
        "password = 'hunter2' => needs a `username`",
        "username = 'me'\ntoken = 'hunter2' => keep one",
        "token = 'Bearer hunter2' => token alone",
        "ca_file = 'ca.pem' => plain http",
    ];
    assert_each(cases, |lines| with("[registry]", lines));
    for (right, wrong, expected) in [
        ("\"shop\"", "'my shop'", "cannot name a Kafka topic"),
        ("\"shop\"", "'__shop'", "reserved"),
        ("kafka:9092", "me:hunter2@kafka", "takes no credentials"),
        ("kafka:9092", "kafka:port", "expected host:port"),
        ("http://registry", "registry", "http or https"),
        ("//registry", "//me:12/hunter2@registry", "http or https"),
        ("8081", "8081?token=hunter2", "without `?`"),
        ("[[table]]", "[table]", "double brackets"),
        (ONE_TABLE, "", "nothing to publish"),
    ] {
        assert_refused(&with("", "").replace(right, wrong), expected);
    }
}

#[test]
fn wrong_properties() {
    let cases = &[
        "transactional.id = 'x' => fences",
        "ACKS = 1 => could be lost",
        "'topic.request.required.acks' = 1 => could be lost",
        "metadata.broker.list = 'x' => `brokers`",
        "sasl.password = ['hunter2'] => expected a string",
        "linger.ms = 1, 'linger.ms' = 2 => twice",
    ];
    assert_each(cases, |property| {
        with("[kafka]", &format!("properties = {{ {property} }}"))
    });
}

#[test]
fn contradictions_in_a_table() {
    let cases = &[
        "modified = 'm' => modified: does not apply to public.t, whose method is snapshot",
        "sweep = 'never' => sweep: does not apply",
        "method = 'tracker'\nskew_margin = '1s' => skew_margin: does not apply",
        "method = 'tracker'\norder_by = 'a' => order_by: does not apply",
        "method = 'timestamp' => modified: is required",
        "method = 'timestamp'\nmodified = 'm'\nmodified_unit = 's'\ntimezone = 'UTC' => has no \
         zone",
        "method = 'flag' => flag: is required",
        "method = 'flag'\nflag = { column = 'f', pending = true, done = 'true' } => are equal",
        "method = 'flag'\nflag = { column = 'f', pending = 0, done = 1 }\nkey = ['f'] => is the \
         flag",
        "method = 'outbox' => order_by: is required",
        "method = 'outbox'\norder_by = 's'\nwhere = 'true' => where: does not apply to an outbox",
        "method = 'tracker'\nkey = 'all' => counts copies",
        "method = 'tracker'\nquery = 'SELECT 1'\nkey = ['a'] => needs a table",
        "query = 'SELECT 1' => has no primary key",
        "key = 'all'\nignore = ['a'] => every column is in the key",
        "key = 'id' => expected a list of columns",
        "key = [] => is empty",
        "key = ['id', 'ID'] => names id twice",
        "key = ['id']\nexclude = ['id'] => exclude: id is in the key",
        "key = ['id']\nignore = ['id'] => ignore: id is in the key",
        "columns = ['a']\nexclude = ['b'] => cannot be used with `columns`",
        "columns = ['a']\nas_text = ['b'] => as_text: b is left out",
        "exclude = 'a' => expected a list",
        "except = ['a'] => needs a `*`",
        "hash = ['a'] => set mask_key",
        "max_deletes = '101%' => not a limit",
        "max_deletes = 'NaN%' => not a limit",
        "max_deletes = 0.5 => not a limit",
        "topic = 'shop_state' => reserved for the connector",
        "references = [{ columns = ['a'], table = 'u', to = ['a', 'b'] }] => references.to: \
         differs",
        "[[table]]\nname = 'PUBLIC.T' => public.t has two entries",
        "topic = 'x'\n[[table]]\nname = 'u'\ntopic = 'x' => also the topic of public.t",
    ];
    assert_each(cases, |lines| entry(&format!("name = 't'\n{lines}")));
    let cases = &[
        "query = 'SELECT 1' => query: is for one table",
        "topic = 'x' => topic: is for one table",
        "references = [{ columns = ['a'], table = 'u' }] => references: is for one table",
        "except = ['salaries'] => public.salaries is not among hr.*",
    ];
    assert_each(cases, |lines| entry(&format!("name = 'hr.*'\n{lines}")));
}

#[test]
fn contradictions_in_a_stream() {
    let tables = "name = '*'\nexcept = ['gone']\n[[table]]\nname = 'own'\ntopic = 'taken'\n\
                  [[table]]\nname = 'box'\nmethod = 'outbox'\norder_by = 'seq'";
    let cases = &[
        "topic = 's'\ntables = [] => is empty",
        "topic = 's'\ntables = ['a*']\npartitions = 2 => exact name first",
        "topic = 's'\ntables = ['a', 'A'] => listed twice",
        "topic = 's'\ntables = ['own'] => `topic` of its own",
        "topic = 's'\ntables = ['box'] => is an outbox",
        "topic = 's'\ntables = ['gone'] => not published by any",
        "topic = 's'\ntables = ['other.*'] => not published by any",
        "topic = 'shop.audit'\ntables = ['a'] => reserved",
        "topic = 'taken'\ntables = ['a'] => already the topic of a stream",
        "topic = 's'\ntables = ['a']\n[[stream]]\ntopic = 's'\ntables = ['b'] => already the topic",
    ];
    assert_each(cases, |lines| {
        entry(&format!("{tables}\n[[stream]]\n{lines}"))
    });
}

#[test]
fn a_wrong_row_names_its_key() {
    for (settings, expected) in [
        (
            json!({ "wher": "a" }),
            "wher: unknown key; did you mean `where`?",
        ),
        (json!({ "method": "timestamp" }), "modified: is required"),
        (json!({ "name": "other" }), "name: belongs in the column"),
        (json!([1]), "settings: expected a JSON object"),
    ] {
        let message = TableConfig::from_row("t", &settings).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn an_unreadable_file_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.toml");
    let message = || Config::load(&path, check_property).unwrap_err().to_string();
    assert!(
        message().contains("shop.toml: cannot read"),
        "{}",
        message()
    );
    let utf16 = "\u{feff}name = 'a'"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    for (bytes, expected) in [
        (utf16.collect(), "UTF-16"),
        (
            b"name = 'a'\n# caf\xe9".to_vec(),
            ":2: this line is not UTF-8",
        ),
        (vec![b'#'; (4 << 20) + 1], "larger than 4 MiB"),
        (
            format!("a = {}", "[".repeat(1000)).into_bytes(),
            "not valid TOML",
        ),
    ] {
        std::fs::write(&path, bytes).unwrap();
        assert!(message().contains(expected), "{}", message());
    }
}

#[test]
fn settings_that_cannot_work_both_ways() {
    let peer = "[peer]\nurl = 'postgres://sync:hunter2@b/shop'\nconflict = 'latest'";
    let cases = &[
        "hash = ['x'] => table.hash: cannot work both ways",
        "query = 'SELECT 1'\nkey = ['id'] => table.query: cannot work both ways",
        "key = 'all' => table.key: cannot work both ways",
        "method = 'outbox'\norder_by = 'id' => table.method: cannot work both ways",
        "where = 'x' => table.where: cannot work both ways",
        "additive = ['x']\ndirection = 'to-peer' => table.additive: needs direction",
        " => table.modified: is required by conflict",
    ];
    assert_each(cases, |lines| {
        entry(&format!("name = 'a'\n{lines}\n{peer}"))
    });
    let cases = &[
        "additive = ['x'] => table.additive: needs a [peer]",
        "direction = 'to-peer' => table.direction: needs a [peer]",
    ];
    assert_each(cases, |lines| entry(&format!("name = 'a'\n{lines}")));
}
