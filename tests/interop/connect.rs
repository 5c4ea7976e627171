//! `examples/connect`: Kafka Connect with an Avro converter and Debezium's `ExtractNewRecordState`.

use crate::example::{Reader, changed_shop, java, project};
use crate::rig::Rig;

/// The first `count` values that the sink is given from the orders topic.
fn unwrapped(rig: &Rig, count: usize) -> Vec<String> {
    let (apicurio, _) = rig
        .servers
        .registry
        .split_once("/ccompat/")
        .expect("the converter needs Apicurio's own API");
    let mut worker = java("connect");
    worker
        .arg("org.apache.kafka.connect.cli.ConnectStandalone")
        .args(
            ["worker", "sink"].map(|part| project(&format!("examples/connect/{part}.properties"))),
        )
        .env("APICURIO_URL", format!("{apicurio}/registry/v2"))
        .env("TOPIC", rig.topic("public.orders"));
    let mut reader = Reader::of(rig, &mut worker);
    reader.wait_until(|reader| {
        reader.lines().len() >= count || reader.log().contains("unrecoverable exception")
    });
    assert_eq!(reader.lines().len(), count);
    reader.lines()
}

/// The two mappings differ in how Connect holds a date.
fn expected(first_due: &str, third_due: &str) -> [String; 6] {
    let first = format!("total=42.50,due={first_due},placed_at=1935817689123456");
    let third = format!("total=7.00,due={third_due},placed_at=1935921600000000");
    [
        format!("Struct{{id=1,customer_id=1,status=new,{first},__deleted=false,__op=r}}"),
        "Struct{id=2,customer_id=2,status=new,total=-1.50,__deleted=false,__op=r}".into(),
        "Struct{id=2,customer_id=2,status=new,total=-1.50,__deleted=true,__op=d}".into(),
        "null".into(),
        format!("Struct{{id=1,customer_id=1,status=paid,{first},__deleted=false,__op=u}}"),
        format!("Struct{{id=3,customer_id=3,status=new,{third},__deleted=false,__op=c}}"),
    ]
}

#[test]
fn avro_types_are_unwrapped() {
    let expected = expected(
        "Tue May 20 00:00:00 UTC 2031",
        "Sun Jun 01 00:00:00 UTC 2031",
    );
    assert_eq!(unwrapped(&changed_shop(""), expected.len()), expected);
}

#[test]
fn debeziums_types_are_unwrapped() {
    let expected = expected("22419", "22431");
    assert_eq!(
        unwrapped(&changed_shop("types = 'debezium'"), expected.len()),
        expected
    );
}

#[test]
fn the_json_converter_reads_envelopes_and_flat_rows() {
    for (shape, count) in [("envelope", 6), ("flat", 5)] {
        let rig = changed_shop(&format!("format = 'json'\nshape = '{shape}'"));
        let mut worker = java("connect");
        worker
            .arg("org.apache.kafka.connect.cli.ConnectStandalone")
            .args(
                ["worker", "sink"]
                    .map(|part| project(&format!("examples/connect/{part}-json.properties"))),
            )
            .env("TOPIC", rig.topic("public.orders"));
        let mut reader = Reader::of(&rig, &mut worker);
        reader.wait_until(|reader| {
            reader.lines().len() >= count || reader.log().contains("unrecoverable exception")
        });
        let lines = reader.lines();
        assert_eq!((lines.len(), lines[count - 3].as_str()), (count, "null"));
        // Without a schema a value is a map, in no order.
        for member in [
            "status=paid",
            "total=42.50",
            "due=2031-05-20",
            "placed_at=2031-05-06T07:08:09.123456",
        ] {
            assert!(lines[count - 2].contains(member), "{member}");
        }
        assert_eq!(lines[count - 2].contains("op=u"), shape == "envelope");
    }
}
