//! Only its owner can read the rows in `state_dir`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::fixtures::files_in;
use crate::rig::Rig;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn open_up(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn it_is_closed_to_others_unless_it_holds_their_files_and_then_the_mirror_is() {
    let rig = Rig::postgres(
        "CREATE TABLE person (pin text PRIMARY KEY); INSERT INTO person VALUES ('zq7-pin')",
    );
    let rig = rig.with("format = 'json'").loaded();
    let directory = rig.state_dir();
    let mirror = directory.join("mirror.strandline");
    assert_eq!([mode(&directory), mode(&mirror)], [0o700, 0o700]);

    // As an earlier release left them, or a volume's mount does.
    [&directory, &mirror]
        .into_iter()
        .for_each(|path| open_up(path));
    rig.publishes(&[]);
    assert_eq!([mode(&directory), mode(&mirror)], [0o700, 0o700]);

    fs::remove_dir_all(&mirror).unwrap();
    fs::write(directory.join("notes"), "not ours").unwrap();
    open_up(&directory);
    rig.publishes(&[]);
    assert_eq!([mode(&directory), mode(&mirror)], [0o755, 0o700]);
    let mut with_rows = files_in(&directory);
    with_rows.retain(|file| {
        fs::read(file)
            .unwrap()
            .windows(3)
            .any(|bytes| bytes == b"zq7")
    });
    assert!(
        !with_rows.is_empty() && with_rows.iter().all(|file| file.starts_with(&mirror)),
        "{with_rows:?}"
    );
}
