//! `apply` on a cluster, whose other nodes our lock does not reach.

use crate::rig::Rig;

#[test]
fn a_subscriber_whose_position_another_has_stored_commits_nothing() {
    let table = "CREATE TABLE item (id int PRIMARY KEY)";
    let source = Rig::mysql(&format!("{table}; INSERT INTO item VALUES (1)")).loaded();
    let (other_node, target) = (Rig::mysql(table), Rig::mysql(table));
    source.apply(&other_node, &[]);

    let mut subscriber = source
        .launch_apply(&target, &["--once"])
        .pause_at("before-commit")
        .spawn();
    subscriber.wait_at("before-commit");
    target.execute(&format!(
        "INSERT INTO strandline_applied SELECT * FROM {}db.strandline_applied",
        other_node.name
    ));
    subscriber.finish_from("before-commit").succeeds();
    assert_eq!(
        target.value("SELECT count(*) FROM item"),
        "0",
        "the row is the other node's to bring"
    );
}
