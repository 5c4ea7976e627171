use super::*;

fn pattern(text: &str) -> TablePattern {
    text.parse().unwrap()
}

#[test]
fn names_fold_as_in_sql() {
    for (typed, schema, table, shown) in [
        (" Orders ", "public", "orders", "public.orders"),
        ("Sales . ORDERS", "sales", "orders", "sales.orders"),
        (
            r#""Odd.Name""#,
            "public",
            "Odd.Name",
            r#"public."Odd.Name""#,
        ),
        (r#""a""b"."*""#, "a\"b", "*", r#""a""b"."*""#),
        ("ÄB", "public", "Äb", r#"public."Äb""#),
    ] {
        let parsed: TableName = typed.parse().unwrap();
        assert_eq!(parsed, TableName::new(schema, table));
        assert_eq!(parsed.to_string(), shown);
    }
}

#[test]
fn malformed_names_are_refused() {
    for text in [
        "", ".", "a.", ".a", "a.b.c", "a b", "a-b", "1a", "\"a", "\"\"", "a\"b\"", "a;", "a*",
        "\"\0\"",
    ] {
        assert!(text.parse::<TableName>().is_err(), "{text:?}");
    }
}

#[test]
fn a_star_matches_within_one_part_and_is_literal_in_quotes() {
    for (text, schema, table, expected) in [
        ("*", "public", "orders", true),
        ("*", "sales", "orders", false),
        ("*.o*s", "sales", "orders", true),
        ("a*a", "public", "a", false),
        ("*_*_x", "public", "a_b_x", true),
        ("*_*_x", "public", "a_x", false),
        (r#""Odd"*"#, "public", "Odd.Name", true),
        (r#""o*""#, "public", "orders", false),
        (r#""o*""#, "public", "o*", true),
    ] {
        let matches = pattern(text).matches(&TableName::new(schema, table));
        assert_eq!(matches, expected, "{text} on {table}");
    }
}

#[test]
fn any_name_survives_display_and_json() {
    let alphabet: Vec<char> = "aZ1_$ .*\"%\\éÄ\n".chars().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || -> String {
        let length = random.usize(1..6);
        (0..length)
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect()
    };
    for _ in 0..2000 {
        let original = TableName::new(&word(), &word());
        let json = serde_json::to_value(&original).unwrap();
        assert_eq!(json, original.to_string());
        assert_eq!(serde_json::from_value::<TableName>(json).unwrap(), original);
        if let Ok(typed) = word().parse::<TablePattern>() {
            assert_eq!(pattern(&typed.to_string()), typed);
        }
    }
}
