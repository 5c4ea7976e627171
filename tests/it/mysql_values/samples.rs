//! Edge values for each type and character set that the server has. A type without any fails the test.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use fastrand::Rng;

use crate::edge_values::driver::Sample;
use crate::rig::{Rig, mysql};

#[derive(Clone, Copy)]
pub struct Mapping {
    pub is_debezium: bool,
    pub is_in_millis: bool,
}

const DATES: [&str; 9] = [
    "2024-02-29",
    "0000-00-00",
    "0001-01-01",
    "0000-01-01",
    "2025-00-15",
    "2025-01-00",
    "2025-02-30",
    "2025-02-28",
    "9999-12-31",
];
const TEXTS: [&str; 8] = [
    "'a'",
    "'a '",
    "'A'",
    "''",
    "' '",
    "x'00'",
    r"'\'\\\n'",
    "'é😀'",
];
const BYTES: [&str; 6] = ["x'61'", "x'6100'", "''", "x'ff'", "x'ffff61'", "x'5c27'"];
const DOCUMENTS: [&str; 6] = [
    "'null'",
    r#"'"null"'"#,
    "'1'",
    "'1.0'",
    r#"'{"a": ["é", {}]}'"#,
    "'18446744073709551615'",
];
const MYSQL_DOCUMENTS: [&str; 11] = [
    r#"'"2024-02-29"'"#,
    "CAST(DATE '2024-02-29' AS JSON)",
    "JSON_OBJECT('a', TIMESTAMP '2024-02-29 01:02:03', 'b c', '01:02:03.000000', '', 'x')",
    "JSON_OBJECT('a', '2024-02-29 01:02:03.000000', 'b c', TIME '01:02:03', '', 'x')",
    "JSON_ARRAY(x'00ff', true, NULL)",
    "JSON_ARRAY('base64:type15:AP8=', true, NULL)",
    "JSON_ARRAY(1.50)",
    "JSON_ARRAY(1.5e0)",
    "JSON_ARRAY(12345678901234567890.123456789, 123456789012345678901234567890)",
    "JSON_ARRAY(0.9999999999999999e0, 1e-300, 1e15, 100e0)",
    "JSON_ARRAY(1.7976931348623157e308)",
];
/// MariaDB keeps a document's text, and takes some that are no JSON.
const MARIADB_DOCUMENTS: [&str; 4] = [r"' [1,  2]\n'", "'1.'", r#"'"1."'"#, r#"'{"a":1,"a":2}'"#];

pub fn all(rig: &Rig, mapping: Mapping, random: &mut Rng) -> Vec<Sample> {
    static TYPES: OnceLock<Vec<String>> = OnceLock::new();
    let mut samples = Vec::new();
    for name in TYPES.get_or_init(|| types(rig)) {
        samples.extend(of_type(name, mapping, random));
    }
    if mysql::is_mariadb() {
        samples.push(unkeyable(sample(
            "json",
            "string",
            DOCUMENTS.into_iter().chain(MARIADB_DOCUMENTS),
        )));
    }
    // Debezium's types make no difference to them.
    if !mapping.is_debezium {
        samples.extend(of_character_sets(rig, random));
    }
    samples
}

/// As text that differs for any two values that the server tells apart.
pub fn exactly(column: &str, sample: &Sample) -> String {
    match sample.sql_type.split(['(', ' ']).next().unwrap() {
        "float" | "double" => format!("CAST({column} AS DOUBLE)"),
        "enum" | "set" | "bit" => format!("{column} + 0"),
        "json" if !mysql::is_mariadb() => {
            let kinds = ["$", "$[0]", "$.a", r#"$."b c""#]
                .map(|path| format!("JSON_TYPE({column}->'{path}')"));
            format!("CONCAT_WS(' ', {column}, {})", kinds.join(", "))
        }
        _ => format!("HEX(CONCAT({column}))"),
    }
}

/// No catalog lists them. They are what becomes of those of the server's words that it takes for a column's type.
fn types(rig: &Rig) -> Vec<String> {
    let mut words = rig.column("SELECT WORD FROM information_schema.KEYWORDS");
    words.extend(rig.column(
        "SELECT PLUGIN_NAME FROM information_schema.PLUGINS WHERE PLUGIN_TYPE = 'DATA TYPE'",
    ));
    if mysql::is_mariadb() {
        words.extend(rig.column(
            "SELECT `FUNCTION` FROM information_schema.SQL_FUNCTIONS UNION SELECT 'geometry'",
        ));
    }
    let mut session = rig.connect();
    let mut columns = Vec::new();
    for word in words
        .iter()
        .filter(|word| word.starts_with(char::is_alphabetic))
    {
        let mut declarations = ["", "(1)", "('a')"]
            .into_iter()
            .map(|limits| format!("c{} {word}{limits}", columns.len()));
        let is_taken = |column: &String| {
            session
                .try_rows(&format!(
                    r#"PREPARE attempt FROM "CREATE TABLE every_type ({column})""#
                ))
                .is_ok()
        };
        let taken = declarations.find(is_taken);
        columns.extend(taken);
    }
    rig.execute(&format!("CREATE TABLE every_type ({})", columns.join(", ")));
    let types = rig.column(
        "SELECT DISTINCT DATA_TYPE FROM information_schema.COLUMNS
         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'every_type' ORDER BY 1",
    );
    rig.execute("DROP TABLE every_type");
    assert!(types.len() > 30, "{types:?}");
    types
}

fn sample(
    sql_type: &str,
    form: &'static str,
    values: impl IntoIterator<Item = impl ToString>,
) -> Sample {
    let values = values.into_iter().map(|value| value.to_string()).collect();
    Sample {
        sql_type: sql_type.to_owned(),
        values,
        form,
        is_keyable: true,
    }
}

fn unkeyable(sample: Sample) -> Sample {
    Sample {
        is_keyable: false,
        ..sample
    }
}

fn quoted(texts: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<String> {
    texts.into_iter().map(|text| format!("'{text}'")).collect()
}

fn of_type(name: &str, mapping: Mapping, random: &mut Rng) -> Vec<Sample> {
    let shapes = |texts: [&str; 2]| {
        let values = [(texts[0], 0), (texts[0], 3857), (texts[1], 0)];
        vec![unkeyable(sample(
            name,
            "bytes",
            values.map(|(text, system)| format!("ST_GeomFromText('{text}', {system})")),
        ))]
    };
    match name {
        "tinyint" => integers(name, 8, ["int", "int"], mapping, random),
        "smallint" => integers(name, 16, ["int", "int"], mapping, random),
        "mediumint" => integers(name, 24, ["int", "int"], mapping, random),
        "int" => integers(name, 32, ["int", "long"], mapping, random),
        "bigint" => integers(name, 64, ["long", "decimal"], mapping, random),
        "decimal" => {
            let most = format!("{}.{}", "9".repeat(35), "9".repeat(30));
            let any = format!("{}.{}", random.i64(..), random.u64(..));
            vec![
                sample(
                    "decimal(65,30)",
                    "decimal",
                    ["0", "1e-30", &most, &format!("-{most}"), &any],
                ),
                sample("decimal(6,2) zerofill", "decimal", ["0", "1.5", "9999.99"]),
            ]
        }
        "float" => {
            let any = format!("{:e}", f32::from_bits(random.u32(0x0080_0000..0x7f00_0000)));
            vec![
                sample(
                    name,
                    "float",
                    [
                        "1",
                        "0",
                        "-0e0",
                        "1e-45",
                        "1.0000001",
                        "-3.4028234e38",
                        &any,
                    ],
                ),
                sample("float(7,2)", "float", ["1", "0.1", "-99999.99"]),
            ]
        }
        "double" => {
            let any = format!("{:e}", f64::from_bits(random.u64(..0x7fe0 << 48)));
            vec![sample(
                name,
                "double",
                ["1", "0", "-0e0", "5e-324", "-1.7976931348623157e308", &any],
            )]
        }
        "bit" => vec![
            sample("bit(1)", "boolean", [0, 1]),
            sample(
                "bit(64)",
                "string",
                [0, 1, 0xff << 56, u64::MAX, random.u64(..)],
            ),
        ],
        "year" => vec![sample(name, "int", [2000, 0, 1901, 2155])],
        "date" | "time" | "datetime" | "timestamp" => times(name, mapping, random),
        "char" | "varchar" => vec![sample(
            &format!("{name}(9) CHARACTER SET utf8mb4"),
            "string",
            TEXTS,
        )],
        "tinytext" | "text" | "mediumtext" | "longtext" => {
            vec![unkeyable(sample(
                &format!("{name} CHARACTER SET utf8mb4"),
                "string",
                TEXTS,
            ))]
        }
        "binary" | "varbinary" => vec![sample(&format!("{name}(4)"), "bytes", BYTES)],
        "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            vec![unkeyable(sample(name, "bytes", BYTES))]
        }
        "enum" => vec![
            sample("enum('2','1')", "string", [1, 0, 2]),
            sample("enum('a','')", "string", [1, 2, 0]),
        ],
        "set" => vec![
            sample("set('2','1')", "string", 0..4),
            sample("set('','a')", "string", 0..4),
        ],
        "json" => vec![unkeyable(sample(
            name,
            "string",
            DOCUMENTS.into_iter().chain(MYSQL_DOCUMENTS),
        ))],
        "uuid" => {
            let values = [
                "00000000-0000-0000-0000-000000000000",
                "123e4567-e89b-12d3-a456-426655440000",
            ];
            vec![sample(name, "string", quoted(values))]
        }
        "inet4" => vec![sample(
            name,
            "string",
            quoted(["0.0.0.0", "255.255.255.255"]),
        )],
        "inet6" => vec![sample(
            name,
            "string",
            quoted(["::", "::1.2.3.4", "::ffff:1.2.3.4", "ffff::1"]),
        )],
        "vector" => vec![unkeyable(sample(
            "vector(1)",
            "bytes",
            ["x'00000000'", "x'0000803f'"],
        ))],
        "point" => shapes(["POINT(0 0)", "POINT(0.1 1e300)"]),
        "linestring" => shapes(["LINESTRING(0 0, 1 1)", "LINESTRING(1 1, 0 0)"]),
        "polygon" => shapes([
            "POLYGON((0 0, 1 0, 1 1, 0 0))",
            "POLYGON((1 0, 1 1, 0 0, 1 0))",
        ]),
        "multipoint" => shapes(["MULTIPOINT(0 0)", "MULTIPOINT(0 0, 0 0)"]),
        "multilinestring" => shapes(["MULTILINESTRING((0 0, 1 1))", "MULTILINESTRING((1 1, 0 0))"]),
        "multipolygon" => shapes([
            "MULTIPOLYGON(((0 0, 1 0, 1 1, 0 0)))",
            "MULTIPOLYGON(((0 0, 2 0, 1 1, 0 0)))",
        ]),
        "geometry" | "geometrycollection" | "geomcollection" => {
            shapes(["GEOMETRYCOLLECTION EMPTY", "GEOMETRYCOLLECTION(POINT(0 0))"])
        }
        _ => panic!("the server has the type {name}, which needs edge values here"),
    }
}

/// `forms` are those of the signed type and of the unsigned one.
fn integers(
    name: &str,
    bits: u32,
    forms: [&'static str; 2],
    mapping: Mapping,
    random: &mut Rng,
) -> Vec<Sample> {
    let half = 1i128 << (bits - 1);
    // Debezium's type for `bigint unsigned` is a long.
    let most = if mapping.is_debezium && bits == 64 {
        half - 1
    } else {
        2 * half - 1
    };
    vec![
        sample(
            name,
            forms[0],
            [0, -half, half - 1, random.i128(-half..half)],
        ),
        sample(
            &format!("{name} unsigned zerofill"),
            forms[1],
            [0, most, random.i128(0..most)],
        ),
    ]
}

fn times(name: &str, mapping: Mapping, random: &mut Rng) -> Vec<Sample> {
    let clock = format!(
        "{}:{}:{}.{:06}",
        random.u8(..24),
        random.u8(..60),
        random.u8(..60),
        random.u32(..1_000_000)
    );
    let any = format!(
        "{}-{}-{} {clock}",
        random.u16(1971..2038),
        random.u8(1..13),
        random.u8(1..29)
    );
    let fine = [
        "2024-01-01 00:00:00.000001",
        "2024-01-01 00:00:00.000002",
        &any,
    ];
    let with_places = |form, values: Vec<&str>| {
        let precise = sample(&format!("{name}(6)"), form, quoted(&values));
        vec![
            sample(name, form, quoted(&values)),
            Sample {
                is_keyable: !mapping.is_in_millis,
                ..precise
            },
        ]
    };
    match name {
        "date" => vec![sample(name, "date", quoted(DATES))],
        "time" => {
            let mut values = vec!["00:00:00", "00:00:00.000001", "23:59:59.000999"];
            // Debezium's type in milliseconds is a time of day.
            if !(mapping.is_debezium && mapping.is_in_millis) {
                values.extend([
                    "-00:00:00.000001",
                    "24:00:00",
                    "-838:59:59",
                    "838:59:59",
                    &clock,
                ]);
            }
            with_places("long", values)
        }
        "datetime" => with_places(
            "local-timestamp-micros",
            [&DATES[..], &fine, &["0000-00-00 01:02:03.000004"]].concat(),
        ),
        _ => with_places(
            "timestamp-micros",
            [&fine[..], &["0000-00-00", "1970-01-01 00:00:01"]].concat(),
        ),
    }
}

/// The server stores what it can of some bytes in each character set. Those that it shows alike are tried side by side.
fn of_character_sets(rig: &Rig, random: &mut Rng) -> Vec<Sample> {
    let names =
        rig.column("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS ORDER BY 1");
    let mut candidates = Vec::from_iter((0..=u8::MAX).map(|byte| format!("{byte:02x}")));
    candidates.extend((0..100).map(|_| format!("{:04x}", random.u16(..))));
    candidates.extend(
        [
            "fa58", "878a", "a140", "c8a1", "8fa1a1", "8431a530", "d83dde00", "0001f600",
        ]
        .map(String::from),
    );
    let columns = Vec::from_iter(
        names
            .iter()
            .map(|name| format!("`{name}` varchar(4) CHARACTER SET `{name}`")),
    );
    let rows = Vec::from_iter(
        candidates
            .iter()
            .map(|hex| format!("({})", vec![format!("x'{hex}'"); names.len()].join(", "))),
    );
    rig.execute(&format!(
        "CREATE TEMPORARY TABLE stored_text ({})",
        columns.join(", ")
    ));
    rig.execute(&format!(
        "INSERT INTO stored_text VALUES {}",
        rows.join(", ")
    ));

    let of_set = |name: &String| {
        let mut by_text = BTreeMap::<_, Vec<_>>::new();
        let bytes = format!("HEX(`{name}`), HEX(CONVERT(`{name}` USING utf8mb4))");
        for row in rig.rows(&format!(
            "SELECT DISTINCT `{name}`, {bytes} FROM stored_text"
        )) {
            let [text, stored, converted] = [0, 1, 2].map(|at| row[at].clone().unwrap_or_default());
            // Half of a surrogate pair is no UTF-8, and makes a bad row.
            if hex::encode_upper(&text) == converted {
                by_text
                    .entry(text)
                    .or_default()
                    .push(format!("_{name} x'{stored}'"));
            }
        }
        let mut alike = Vec::from_iter(by_text.into_values());
        random.shuffle(&mut alike);
        alike.sort_by_key(|values| values.len() == 1);
        alike.iter_mut().for_each(|values| random.shuffle(values));
        let values = alike
            .iter()
            .take(2)
            .flat_map(|values| values.iter().take(2));
        sample(
            &format!("varchar(4) CHARACTER SET {name}"),
            "string",
            values,
        )
    };
    names
        .iter()
        .filter(|name| *name != "binary")
        .map(of_set)
        .collect()
}
