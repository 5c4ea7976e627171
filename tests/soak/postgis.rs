//! PostGIS, whose arrays are separated by colons.

use crate::rig::Rig;
use crate::servers::Postgres;

#[test]
fn an_array_of_geometries_keeps_its_items_in_the_topic_and_in_a_target() {
    let postgres = Postgres::new();
    let [source, target] =
        [(); 2].map(|()| Rig::on(postgres.servers(), "CREATE EXTENSION postgis"));
    source.execute(
        "CREATE TABLE plot (id int PRIMARY KEY, parts geometry[]);
         INSERT INTO plot VALUES (1, ARRAY['POINT(1 2)', 'LINESTRING(0 0, 3 4)']::geometry[])",
    );
    source.set_tables("{ name = 'plot' }");
    source.run_once();
    assert_eq!(
        source.events()[0].after()["parts"],
        serde_json::json!(source.column("SELECT unnest(parts) FROM plot"))
    );
    source
        .command(&["apply", "--once", "--target", &target.owner_url()])
        .succeeds();
    assert_eq!(
        target.column("SELECT ST_AsText(unnest(parts)) FROM plot"),
        ["POINT(1 2)", "LINESTRING(0 0,3 4)"]
    );
}
