//! Every type of the server's catalog at its edges: two values that it tells apart give two
//! records, and a copy is exact.

#[allow(dead_code, reason = "it also serves two-way sync")]
#[path = "../../it/edge_values/driver.rs"]
mod driver;

use fastrand::Rng;

use self::driver::{COLUMNS_A_KEY, Sample, Trial};
use crate::rig::{Rig, shop};

/// The server writes it by itself, so no copy has the same.
const ROWVERSION: &str = "timestamp";

/// What decides which values and keys the connector takes.
struct Limits {
    /// Babelfish keeps six.
    places: usize,
    has_half_surrogates: bool,
    counts_nanoseconds: bool,
    counts_milliseconds: bool,
}

fn sample(sql_type: &str, form: &'static str, values: &[&str]) -> Sample {
    let values = values
        .iter()
        .map(|value| format!("CAST({value} AS {sql_type})"))
        .collect();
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

fn digits(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| random.char('1'..='9')).collect()
}

fn text(sql_type: &str, limits: &Limits, random: &mut Rng) -> Sample {
    // Not `sysname`, which Babelfish sends as narrow text.
    let is_wide = sql_type.starts_with('n');
    let signs = Vec::from_iter(
        if is_wide {
            "aZ '\\%_[\né€Ω漢😀\u{feff}"
        } else {
            "aZ '\\%_[\né€"
        }
        .chars(),
    );
    let any: String = (0..5).map(|_| signs[random.usize(..signs.len())]).collect();
    let any = format!("N'{}'", any.replace('\'', "''"));
    let mut values = vec![
        "N'a'",
        "N'a '",
        "N'A'",
        "N''",
        r"N'\' + NCHAR(10)",
        "N'é'",
        &any,
    ];
    if is_wide {
        values.extend(["N'\u{ffff}utf16 0x3dd8'", "N'\u{fffd}'"]);
    }
    if is_wide && limits.has_half_surrogates {
        values.extend(["NCHAR(55357)", "NCHAR(55358)"]);
    }
    sample(sql_type, "string", &values)
}

/// Two that differ in the last digit, the same instant in another zone, and both ends of time.
fn times(name: &str, limits: &Limits, random: &mut Rng) -> Vec<Sample> {
    let with_places = |places: usize| {
        let is_in_nanoseconds = places == 7 && limits.counts_nanoseconds && name == "datetime2";
        let [first, last] = if is_in_nanoseconds {
            ["1678-01-01", "2261-12-31"]
        } else {
            ["0001-01-01", "9999-12-31"]
        };
        let any = digits(random, places - 1);
        let moments = [
            ("1969-12-31", format!("23:59:59.{any}1"), "+00:00"),
            ("1969-12-31", format!("23:59:59.{any}2"), "+00:00"),
            ("1970-01-01", format!("05:29:59.{any}2"), "+05:30"),
            (first, "00:00:00".to_owned(), "-14:00"),
            (last, format!("23:59:59.{}", "9".repeat(places)), "+14:00"),
        ];
        let values = moments.map(|(day, time, offset)| match name {
            "time" => format!("'{time}'"),
            "datetime2" => format!("'{day}T{time}'"),
            _ => format!("'{day}T{time}{offset}'"),
        });
        let form = match name {
            "time" if places < 7 => "time-micros",
            "datetime2" if places < 7 => "local-timestamp-micros",
            _ => "string",
        };
        let is_cut = limits.counts_milliseconds && places > 3 && name != "datetimeoffset";
        Sample {
            is_keyable: !is_cut,
            ..sample(
                &format!("{name}({places})"),
                form,
                &values.each_ref().map(String::as_str),
            )
        }
    };
    [3, limits.places].map(with_places).into()
}

/// One text in many types, and then one value of each other type.
fn variants(random: &mut Rng) -> Sample {
    let number = digits(random, 2);
    let alike = [
        "int",
        "bigint",
        "smallint",
        "tinyint",
        "real",
        "float",
        "decimal(9,0)",
        "varchar(9)",
        "nvarchar(9)",
    ];
    let others = [
        ("1.5", "money"),
        ("1.5", "smallmoney"),
        ("1.5", "numeric(9,4)"),
        ("1", "bit"),
        ("0x00ff", "varbinary(9)"),
        ("'2024-02-29'", "date"),
        ("'2024-02-29T01:02:03.837'", "datetime"),
        ("'2024-02-29T01:02:00'", "smalldatetime"),
        ("'6F9619FF-8B86-D011-B42D-00C04FC964FF'", "uniqueidentifier"),
    ];
    let typed = alike
        .map(|base| (number.as_str(), base))
        .into_iter()
        .chain(others);
    let values = Vec::from_iter(typed.map(|(value, base)| format!("CAST({value} AS {base})")));
    // An index holds equal numbers of different types equal, and neither the tracker nor an outbox
    // takes it in a key.
    unkeyable(sample(
        "sql_variant",
        "string",
        &Vec::from_iter(values.iter().map(String::as_str)),
    ))
}

fn samples_of(name: &str, limits: &Limits, random: &mut Rng) -> Vec<Sample> {
    let integers = |form, least: i64, most: i64, random: &mut Rng| {
        let values = [0, least, most, random.i64(least..=most)].map(|number| format!("'{number}'"));
        sample(name, form, &values.each_ref().map(String::as_str))
    };
    let bytes = [
        "0x00",
        "0x0000",
        "0x",
        "0x5c27",
        &format!("0x{:016x}", random.u64(..)),
    ];
    let one = match name {
        "bit" => sample(name, "boolean", &["0", "1"]),
        "tinyint" => integers("int", 0, 255, random),
        "smallint" => integers("int", i16::MIN.into(), i16::MAX.into(), random),
        "int" => integers("int", i32::MIN.into(), i32::MAX.into(), random),
        "bigint" => integers("long", i64::MIN, i64::MAX, random),
        "decimal" => {
            let most = "9".repeat(38);
            sample(
                "decimal(38,0)",
                "decimal",
                &["0", &most, &format!("-{most}"), &digits(random, 30)],
            )
        }
        "numeric" => {
            let any = format!("-{}.{}", digits(random, 8), digits(random, 30));
            sample(
                "numeric(38,30)",
                "decimal",
                &["7", &any, &format!("0.{}1", "0".repeat(29))],
            )
        }
        "money" => sample(
            name,
            "decimal",
            &[
                "0",
                "-0.0001",
                "922337203685477.5807",
                "-922337203685477.5808",
            ],
        ),
        "smallmoney" => sample(
            name,
            "decimal",
            &["0", "0.0001", "214748.3647", "-214748.3648"],
        ),
        "real" => sample(
            name,
            "float",
            &[
                "0",
                "1.2345678e0",
                "1.2345679e0",
                "3.4028234e38",
                &format!("{:e}", random.f32()),
            ],
        ),
        "float" => {
            let any = format!("{:e}", random.f64());
            sample(
                name,
                "double",
                &[
                    "0",
                    "0.3e0",
                    "0.30000000000000004e0",
                    "-1.7976931348623157e308",
                    "2.23e-308",
                    &any,
                ],
            )
        }
        "date" => sample(
            name,
            "date",
            &[
                "'1970-01-01'",
                "'0001-01-01'",
                "'1582-10-10'",
                "'9999-12-31'",
            ],
        ),
        "datetime" => {
            let values = [
                "'1899-12-31T23:59:59.993'",
                "'1899-12-31T23:59:59.997'",
                "'1753-01-01'",
                "'9999-12-31T23:59:59.997'",
            ];
            sample(name, "local-timestamp-micros", &values)
        }
        "smalldatetime" => sample(
            name,
            "local-timestamp-micros",
            &["'1900-01-01'", "'2079-06-06T23:59:00'"],
        ),
        "time" | "datetime2" | "datetimeoffset" => return times(name, limits, random),
        "uniqueidentifier" => {
            let values = [0, u128::MAX, random.u128(..)]
                .map(|bits| format!("'{}'", uuid::Uuid::from_u128(bits)));
            sample(name, "uuid", &values.each_ref().map(String::as_str))
        }
        "char" | "nchar" => text(&format!("{name}(16)"), limits, random),
        "varchar" | "nvarchar" => {
            let unlimited = text(&format!("{name}(max)"), limits, random);
            return vec![
                text(&format!("{name}(16)"), limits, random),
                unkeyable(unlimited),
            ];
        }
        "sysname" => text(name, limits, random),
        "text" | "ntext" => unkeyable(text(name, limits, random)),
        "binary" => sample("binary(8)", "bytes", &bytes),
        "varbinary" => {
            return vec![
                sample("varbinary(8)", "bytes", &bytes),
                unkeyable(sample("varbinary(max)", "bytes", &bytes)),
            ];
        }
        "image" => unkeyable(sample(name, "bytes", &bytes)),
        "xml" => unkeyable(sample(
            name,
            "string",
            &["N'<a>é</a>'", "N'<a>É</a>'", "N'<a b=\"&amp;\">😀</a>'"],
        )),
        "json" => unkeyable(sample(name, "string", &[r#"N'{"a":1}'"#, r#"N'{"A":1}'"#])),
        "vector" => unkeyable(sample("vector(2)", "string", &["'[1,2]'", "'[1,2.5]'"])),
        "hierarchyid" => sample(name, "string", &["'/'", "'/1/'", "'/1.1/-2/'"]),
        "geometry" | "geography" => unkeyable(sample(
            name,
            "bytes",
            &["'POINT (1 2)'", "'LINESTRING (1 2, 3 4)'"],
        )),
        "sql_variant" => variants(random),
        _ => panic!("the server has a type {name}, and there are no values for it here"),
    };
    vec![one]
}

/// The rig shows what the driver has of a value that is no text, and that tells all such values
/// apart.
fn exactly(column: &str, Sample { sql_type, .. }: &Sample) -> String {
    match sql_type.as_str() {
        "sql_variant" => {
            let base = format!("CAST(SQL_VARIANT_PROPERTY({column}, 'BaseType') AS nvarchar(30))");
            let labelled = format!(
                "CAST(CAST({base} + CAST({column} AS nvarchar(50)) AS nvarchar(80)) AS \
                     sql_variant)"
            );
            format!(
                "CASE WHEN {base} IN ('varchar', 'nvarchar', 'bigint') THEN {labelled} \
                 ELSE {column} END"
            )
        }
        "xml" | "json" | "vector(2)" | "hierarchyid" | "text" | "ntext" => {
            format!("CAST({column} AS nvarchar(max))")
        }
        "geometry" | "geography" | "image" => format!("CAST({column} AS varbinary(max))"),
        wide if wide.starts_with("nchar") || wide.starts_with("nvarchar") => {
            // The rig would show every half of a surrogate pair alike.
            format!(
                "CAST({column} + CAST(COALESCE(UNICODE({column}), 0) AS nvarchar(9)) AS \
                 nvarchar(max))"
            )
        }
        _ => column.to_owned(),
    }
}

fn every_type_is_exact(method: &str, settings: &str) {
    let (source, copy) = (Rig::sqlserver("").with(settings), Rig::sqlserver(""));
    let seventh = source.value("SELECT CAST(CAST('00:00:00.0000001' AS time) AS varchar(20))");
    let limits = Limits {
        places: if seventh.ends_with('1') { 7 } else { 6 },
        has_half_surrogates: source
            .connect()
            .try_rows("SELECT DATALENGTH(NCHAR(55357))")
            .is_ok(),
        counts_nanoseconds: settings.contains("debezium") && !settings.contains("millis"),
        counts_milliseconds: settings.contains("millis"),
    };
    let mut random = Rng::with_seed(shop::seed());
    let names = source
        .column("SELECT DISTINCT name FROM sys.types WHERE is_user_defined = 0 ORDER BY name");
    let written = names.iter().filter(|name| *name != ROWVERSION);
    let samples = Vec::from_iter(written.flat_map(|name| samples_of(name, &limits, &mut random)));
    assert!(samples.len() > 30, "{names:?}");
    let trial = Trial {
        source: &source,
        copy: &copy,
        samples: &samples,
        method,
        columns_a_table: 50,
        columns_a_key: COLUMNS_A_KEY,
        exactly,
    };
    trial.run();
    if settings.is_empty() {
        trial.assert_promised_forms();
    }
}

#[test]
fn in_avro_envelopes_by_snapshot() {
    every_type_is_exact("snapshot", "");
}

#[test]
fn in_flat_json_of_milliseconds_by_timestamp() {
    every_type_is_exact(
        "timestamp",
        "format = 'json'\nshape = 'flat'\ntime_precision = 'millis'",
    );
}

#[test]
fn in_flat_avro_of_debeziums_types_by_tracker() {
    every_type_is_exact("tracker", "shape = 'flat'\ntypes = 'debezium'");
}

#[test]
fn in_json_envelopes_of_debeziums_types_and_milliseconds_by_flag() {
    every_type_is_exact(
        "flag",
        "format = 'json'\ntypes = 'debezium'\ntime_precision = 'millis'",
    );
}
