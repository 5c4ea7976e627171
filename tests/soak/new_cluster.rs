//! A cluster that no client has used has no coordinators yet, and elects them when it is first asked.

use crate::fixtures::PARCEL;
use crate::rig::Rig;
use crate::servers::Broker;

#[test]
fn check_waits_for_the_group_coordinator() {
    // Many partitions make the election outlast the first question.
    let broker = Broker::with("", "offsets.topic.num.partitions=200", &[]);
    Rig::on(broker.servers(), PARCEL)
        .command(&["check"])
        .succeeds();
}
