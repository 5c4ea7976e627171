//! The files of `apply --target file:///DIR`, read by fastavro and by Python's own JSON parser.

use std::process::Command;

use crate::example::{Reader, changed_shop, project, tools};

/// Each row's operation, mask and values.
const ROWS: [&str; 10] = [
    "I 60 1|Harbour Café",
    "I 60 2|Pier Kiosk",
    "D 20 2|Pier Kiosk",
    "I 60 3|Dune Bakery",
    "I e007 1|1|new|42.50|2031-05-20|2031-05-06T07:08:09.123456",
    "I e007 2|2|new|-1.50|None|None",
    "D 2000 2|2|new|-1.50|None|None",
    "B 0000 1|1|new|42.50|2031-05-20|2031-05-06T07:08:09.123456",
    "U 8000 1|1|paid|42.50|2031-05-20|2031-05-06T07:08:09.123456",
    "I e007 3|3|new|7.00|2031-06-01|2031-05-07T12:00:00",
];

#[test]
fn both_formats_have_the_same_rows() {
    let rig = changed_shop("");
    for format in ["avro", "jsonl"] {
        let target = format!("file://{}", rig.path(format).display());
        let apply = [
            "apply",
            "--once",
            "--target",
            &target,
            "--file-format",
            format,
        ];
        rig.command(&apply).succeeds();
        let mut python = Command::new(tools("python"));
        python
            .arg(project("tests/interop/files.py"))
            .arg(rig.path(format));
        assert_eq!(
            Reader::start(&mut python).finish(0).lines(),
            ROWS,
            "{format}"
        );
    }
}
