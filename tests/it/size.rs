//! Many partitions. `tests/soak` has the same with thousands.

use crate::rig::Rig;

#[test]
fn many_partitions_are_read_without_a_silence() {
    let source = Rig::new("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item SELECT generate_series(1, 1000)");
    let (source, target) = (source.with("kafka.partitions = 300").loaded(), Rig::new(""));
    source.remove_state_dir();
    assert_eq!(source.command(&["run", "--once", "--json", "--timeout", "5s"]).audit().events(), 0);
    source.command(&["verify", "--timeout", "5s"]).succeeds();
    assert_eq!(source.apply(&target, &["--timeout", "5s"]), [1, 1000]);
}
