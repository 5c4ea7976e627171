//! PostgreSQL's types, as its own catalog lists them, and edge values for each.

use fastrand::Rng;

use super::driver::Sample;
use crate::rig::{Rig, literal};

/// One of each kind of type that a user can make, and the extensions that have a mapping of their own.
pub const OWN_TYPES: &str = "
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('calm', 'a,b', '', 'NULL');
    CREATE TYPE pair AS (days date[], word text);
    CREATE TYPE span AS RANGE (subtype = timetz);
    CREATE DOMAIN deadline AS timestamptz(2);
    CREATE DOMAIN counts AS int[];";

/// Only the server can write these.
#[rustfmt::skip]
const WITHOUT_INPUT: [&str; 9] = [
    "pg_node_tree", "pg_ndistinct", "pg_dependencies", "pg_mcv_list", "pg_brin_bloom_summary", "pg_brin_minmax_multi_summary",
    "gtsvector", "ghstore", "ltree_gist",
];

/// What decides which values and keys the connector takes.
#[derive(Clone, Copy, Default)]
pub struct Mapping {
    pub is_debezium: bool,
    pub is_in_millis: bool,
}

/// Every type with each of its [`modifiers`], alone and as an array.
pub fn samples(rig: &Rig, mapping: Mapping, random: &mut Rng) -> Vec<Sample> {
    let types = rig.rows(
        "SELECT typname, typarray <> 0 FROM pg_type
         WHERE typinput <> 'array_in'::regproc AND typnamespace::regnamespace::text IN ('pg_catalog', 'public')
           AND (typtype IN ('b', 'd', 'e', 'm', 'r') OR typname = 'pair') ORDER BY oid",
    );
    let mut session = rig.connect();
    let mut samples = Vec::new();
    for row in types {
        let [name, has_array] = [0, 1].map(|place| row[place].as_deref().unwrap());
        if WITHOUT_INPUT.contains(&name) {
            continue;
        }
        for modifier in modifiers(name) {
            let sql_type = format!("\"{name}\"{modifier}");
            let (form, texts) = edges(name, modifier, mapping, random);
            let values = Vec::from_iter(
                texts
                    .iter()
                    .map(|text| format!("{}::{sql_type}", literal(text))),
            );
            let is_ordered = session
                .try_rows(&format!("SELECT NULL::{sql_type} ORDER BY 1"))
                .is_ok();
            let is_keyable = is_ordered && !is_refused_as_key(name, modifier, mapping);
            let scalar = Sample {
                sql_type,
                values,
                form,
                is_keyable,
            };
            if has_array == "t" {
                // Debezium's array of an enum cannot hold a NULL.
                samples.push(array_of(
                    &scalar,
                    !(mapping.is_debezium && name == "mood"),
                    random,
                ));
            }
            samples.push(scalar);
        }
    }
    samples
}

fn modifiers(name: &str) -> &'static [&'static str] {
    match name {
        "numeric" => &["", "(12, 3)", "(60)"],
        "time" | "timestamp" | "timestamptz" => &["", "(3)", "(4)"],
        "bpchar" | "varchar" | "varbit" => &["", "(9)"],
        "bit" => &["(1)", "(11)"],
        _ => &[""],
    }
}

fn is_refused_as_key(name: &str, modifier: &str, mapping: Mapping) -> bool {
    match name {
        "time" | "timestamp" | "timestamptz" => mapping.is_in_millis && modifier != "(3)",
        "interval" | "timetz" | "varbit" => mapping.is_debezium,
        _ => false,
    }
}

/// The same items under several bounds, and each item alone.
fn array_of(item: &Sample, takes_null: bool, random: &mut Rng) -> Sample {
    let sql_type = format!("{}[]", item.sql_type);
    let first = &item.values[0];
    let mut rest = item.values[1..].to_vec();
    rest.extend(takes_null.then(|| format!("NULL::{}", item.sql_type)));
    let starting_at = |bound: i32| {
        format!(
            "array_cat(array_fill({first}, '{{1}}', '{{{bound}}}'), ARRAY[{}]::{sql_type})",
            rest.join(", ")
        )
    };
    let mut values = vec![
        format!("'{{}}'::{sql_type}"),
        starting_at(1),
        starting_at(0),
    ];
    values.push(starting_at(random.i32(i32::MIN..i32::MAX - 99)));
    values.extend(
        item.values
            .iter()
            .take(4)
            .map(|value| format!("ARRAY[{value}]::{sql_type}")),
    );
    // Arrays of text are all read alike, and each table of keys costs a topic.
    let is_keyable = item.is_keyable && !["string", "array"].contains(&item.form);
    Sample {
        sql_type,
        values,
        form: "array",
        is_keyable,
    }
}

/// A type's form in Avro, and the texts of its values. One that is not listed here fails the test.
fn edges(
    name: &str,
    modifier: &str,
    mapping: Mapping,
    random: &mut Rng,
) -> (&'static str, Vec<String>) {
    let (form, fixed) = number(name, modifier, mapping)
        .or_else(|| moment(name))
        .or_else(|| Some(("string", text(name, modifier)?)))
        .unwrap_or_else(|| panic!("the server has a type {name}; give it edge values here"));
    let generated = (0..2).filter_map(|_| any_value(name, modifier, random));
    (
        form,
        fixed
            .iter()
            .map(|text| (*text).to_owned())
            .chain(generated)
            .collect(),
    )
}

type Edges = (&'static str, &'static [&'static str]);

/// Types with a form of their own in Avro, other than times.
fn number(name: &str, modifier: &str, mapping: Mapping) -> Option<Edges> {
    Some(match (name, modifier) {
        ("bool", _) => ("boolean", &["f", "t"]),
        ("int2", _) => ("int", &["0", "-32768", "32767"]),
        ("int4", _) => ("int", &["0", "-2147483648", "2147483647"]),
        ("int8", _) => (
            "long",
            &[
                "0",
                "-9223372036854775808",
                "9223372036854775807",
                "9007199254740993",
            ],
        ),
        ("oid", _) => ("long", &["0", "4294967295"]),
        ("float4", _) => (
            "float",
            &[
                "0",
                "-0",
                "NaN",
                "Infinity",
                "-Infinity",
                "1e-45",
                "3.4028235e38",
            ],
        ),
        ("float8", _) => (
            "double",
            &[
                "0",
                "-0",
                "NaN",
                "Infinity",
                "-Infinity",
                "5e-324",
                "1.7976931348623157e308",
            ],
        ),
        ("numeric", "") if mapping.is_debezium => {
            ("string", &["0", "0.00", "1.5", "1.50", "-1e60", "1e-60"])
        }
        ("numeric", "") => (
            "string",
            &["0", "0.00", "1.5", "1.50", "-1e60", "1e-60", "NaN"],
        ),
        ("numeric", "(60)") => ("decimal", &["0", "-1e59", "9223372036854775808"]),
        ("numeric", _) => ("decimal", &["0", "-0.001", "999999999.999", "0.128"]),
        ("bytea", _) => ("bytes", &["", "\\x00", "\\xff", "\\x5c0a"]),
        ("uuid", _) => (
            "uuid",
            &[
                "00000000-0000-0000-0000-000000000000",
                "ffffffff-ffff-ffff-ffff-ffffffffffff",
            ],
        ),
        ("counts", _) => ("array", &["{}", "{6,NULL}", "[0:1]={6,NULL}"]),
        _ => return None,
    })
}

fn moment(name: &str) -> Option<Edges> {
    const INSTANTS: &[&str] = &[
        "-infinity",
        "0001-01-01 00:00:00+00",
        "infinity",
        "9999-12-31 23:59:59.99+00",
        "1969-12-31 23:59:59.9991+00",
        "1969-12-31 23:59:59.9992+00",
        "1969-12-31 23:59:59.999+00",
    ];
    Some(match name {
        "date" => (
            "date",
            &[
                "-infinity",
                "0001-01-01",
                "infinity",
                "9999-12-31",
                "1969-12-31",
            ],
        ),
        "time" => (
            "time-micros",
            &["00:00", "00:00:00.0001", "00:00:00.0002", "23:59:59.9994"],
        ),
        "timestamp" => ("local-timestamp-micros", INSTANTS),
        "timestamptz" | "deadline" => ("timestamp-micros", INSTANTS),
        _ => return None,
    })
}

/// Types that are published in their text form.
fn text(name: &str, modifier: &str) -> Option<&'static [&'static str]> {
    Some(match name {
        "text" | "varchar" | "bpchar" | "name" | "citext" | "refcursor" => &[
            "",
            " ",
            "a",
            "a  ",
            "A",
            "NULL",
            "\\N\t\r\n",
            "\"{,}'",
            "süß €",
        ],
        "char" => &["", "a", " ", "\\"],
        "mood" => &["calm", "a,b", "", "NULL"],
        "bit" if modifier == "(1)" => &["0", "1"],
        "bit" => &["00000000000", "00000000001", "10000000000"],
        "varbit" => &["", "0", "00", "1", "01", "000000001", "10"],
        "timetz" => &[
            "12:00+00",
            "13:00+01",
            "06:29:45-05:30:15",
            "24:00+00",
            "24:00-15:59",
            "00:00+15:59",
        ],
        "interval" => &[
            "0",
            "1 day",
            "24:00",
            "1 mon",
            "30 days 10:30",
            "-1 mon +1 day -00:00:00.000001",
            "-9999 years",
        ],
        "money" => &["0", "-92233720368547758.08", "92233720368547758.07"],
        "json" => &[
            "null",
            " null\n",
            "1.0",
            "1.00",
            "1e999",
            r#"{"a":1,"a":2}"#,
            r#"{"a" : "\u0000\ud800"}"#,
            r#""null""#,
        ],
        "jsonb" => &[
            "null",
            "1.0",
            "1.00",
            "1e99",
            r#"{"a": [null, "\"", {}]}"#,
            r#""null""#,
        ],
        "jsonpath" => &["$", r#"strict $."a b"[*] ? (@ > 1.0)"#],
        "xml" => &[
            "",
            "<a/>",
            "<a></a>",
            " a\n",
            r#"<?xml version="1.1" standalone="yes"?><a/>"#,
        ],
        "hstore" => &[
            "",
            "a=>NULL",
            r#"a=>"NULL""#,
            r#""\""=>"\\", ""=>"", "a, "=>"=>""#,
        ],
        "ltree" => &["", "a.B"],
        "lquery" => &["*", "a.*{1,2}.!b@"],
        "ltxtquery" => &["a", "a & !b*"],
        "pair" => &[
            "(,)",
            r#"({},"")"#,
            "({infinity},a)",
            "([0:0]={infinity},a)",
            "({9999-12-31},a)",
        ],
        "point" => &["(0,0)", "(-0,0)", "(NaN,Infinity)", "(0.1,5e-324)"],
        "lseg" | "box" => &["(0,0),(0,0)", "(1,1),(-0,0.1)"],
        "line" => &["{1,0,0}", "{0.1,-0,1e300}"],
        "path" => &["[(0,0),(1,1)]", "((0,0),(1,1))"],
        "polygon" => &["((0,0))", "((0,0),(0.1,1),(1,-0))"],
        "circle" => &["<(0,0),0>", "<(-0,0.1),Infinity>"],
        "inet" => &["0.0.0.0", "0.0.0.0/0", "::", "::ffff:1.2.3.4/100"],
        "cidr" => &["0.0.0.0/0", "1.2.3.4/32", "::/128"],
        "macaddr" | "macaddr8" => &["00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff"],
        "tsvector" => &["", "a", "a:1", r"a:1A,16383 'b '' \\'"],
        "tsquery" => &["a", "a:*B <2> !(b | 'c d')"],
        "int4range" | "int8range" => &["empty", "(,)", "[-2147483648,2147483647)"],
        "numrange" => &["empty", "(,)", "[1.0,2]", "[1.00,2]", "[1.00,2)"],
        "daterange" | "tsrange" | "tstzrange" => &[
            "empty",
            "(,)",
            "[-infinity,infinity]",
            "[0001-01-01,9999-12-31]",
            "[4713-01-01 BC,20000-01-01)",
        ],
        "span" => &["empty", "[12:00+00,)", "[13:00+01,)"],
        "datemultirange" | "tsmultirange" | "tstzmultirange" => {
            &["{}", "{(,)}", "{[-infinity,infinity]}"]
        }
        "int4multirange" | "int8multirange" | "nummultirange" | "span_multirange" => {
            &["{}", "{(,)}"]
        }
        "int2vector" | "oidvector" => &["", "0", "1 2"],
        "xid" | "cid" | "xid8" => &["0", "4294967295"],
        "tid" => &["(0,0)", "(4294967295,65535)"],
        "pg_lsn" => &["0/0", "FFFFFFFF/FFFFFFFF"],
        "txid_snapshot" | "pg_snapshot" => &["1:1:", "10:20:10,14"],
        "aclitem" => &["=r/pg_monitor", "pg_monitor=a*w/pg_monitor"],
        // An object's name, or the number of none. Both databases have the object 16 that is `boolean`.
        _ if name.starts_with("reg") => &["0", "16", "4294967295"],
        _ => return None,
    })
}

fn any_value(name: &str, modifier: &str, random: &mut Rng) -> Option<String> {
    let digits = random.usize(0..7);
    let fraction = format!("{:06}", random.u32(..990_000))[..digits].to_owned();
    let clock = format!(
        "{}:{}:{}.{fraction}0",
        random.u8(..24),
        random.u8(..60),
        random.u8(..60)
    );
    let day = format!(
        "{:04}-{}-{}",
        random.u16(2..9999),
        random.u8(1..13),
        random.u8(1..29)
    );
    let zone = format!("{:+}:{:02}", random.i8(-14..15), random.u8(..60));
    let length = random.usize(..10);
    Some(match (name, modifier) {
        ("int8", _) => (random.i64(..) >> random.u32(..64)).to_string(),
        ("float4", _) => format!("{:e}", f32::from_bits(random.u32(..))),
        ("float8", _) => format!("{:e}", f64::from_bits(random.u64(..))),
        ("numeric", _) => format!(
            "{}.{fraction}",
            random.i32(-99_999_999..99_999_999) >> random.u32(..27)
        ),
        ("date", _) => day,
        ("time", _) => clock,
        ("timetz", _) => clock + &zone,
        ("timestamp" | "timestamptz" | "deadline", _) => format!("{day} {clock}{zone}"),
        ("interval", _) => format!(
            "{:+} mons {:+} days -{clock}",
            random.i16(..),
            random.i16(..)
        ),
        ("varbit", _) => (0..length).map(|_| random.digit(2)).collect(),
        ("bytea", _) => format!(
            "\\x{}",
            hex::encode(Vec::from_iter((0..length).map(|_| random.u8(..))))
        ),
        ("text" | "varchar" | "bpchar", _) => (0..length)
            .filter_map(|_| random.choice(" \\\",{\u{1}é".chars().collect::<Vec<_>>()))
            .collect(),
        _ => return None,
    })
}
