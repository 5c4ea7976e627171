//! Rows of 900 kB that compress to almost nothing, so that a small fetch holds many.

use crate::rig::Rig;
use crate::support::report;

const MEMORY_CAP_MIB: u64 = 256;

#[test]
fn every_reader_of_the_topics_stays_within_its_memory() {
    for codec in ["lz4", "zstd"] {
        let source = Rig::new(
            "CREATE TABLE page (id int PRIMARY KEY, body text);
             INSERT INTO page SELECT n, repeat('x', 900000) FROM generate_series(1, 700) n",
        );
        source.configure(&format!("kafka = {{ partitions = 4, properties = {{ 'compression.type' = '{codec}' }} }}"));
        let (target, mut figures) = (Rig::new(""), format!("700 rows of 900 kB under {codec}"));
        let mut step = |step: &str, arguments: &[&str]| {
            let mut launch = source.launch(arguments);
            launch.command.stdout(std::process::Stdio::null());
            let (outcome, peak) = launch.spawn().finish_with_peak_mib();
            outcome.succeeds();
            assert!(peak < MEMORY_CAP_MIB, "{step} took {peak} MiB under {codec}");
            figures += &format!("; {step}: {peak} MiB");
        };
        step("load", &["run", "--once"]);
        source.remove_state_dir();
        step("rebuild", &["run", "--once"]);
        step("verify", &["verify"]);
        step("tail", &["tail", "--once"]);
        let apply = ["apply", "--once", "--target", &target.owner_url()];
        step("apply", &apply);
        // Its one COPY lasts longer than this timeout.
        step("reload", &[&apply[..], &["--reload", "--timeout", "3s"]].concat());
        assert_eq!(target.value("SELECT count(*) FROM page WHERE octet_length(body) = 900000"), "700");
        report(&figures);
    }
}
