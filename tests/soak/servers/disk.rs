//! A small file system that can really be filled.
//!
//! It is mounted in a namespace of its own, which needs no root and vanishes with its one process.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::Daemon;

const MOUNT: &str =
    "mkdir disk && mount -t tmpfs -o size=32m tmpfs disk && echo is mounted && exec sleep infinity";

pub struct Disk {
    holder: Daemon,
    _directory: TempDir,
}

impl Disk {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("unshare");
        command
            .current_dir(&directory)
            .args(["--map-root-user", "--mount", "sh", "-c", MOUNT]);
        let holder = Daemon::spawn(
            command,
            &directory.path().join("unshare.log"),
            libc::SIGKILL,
        );
        Self {
            holder: holder.ready_when_it_says("is mounted"),
            _directory: directory,
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        format!("/proc/{}/cwd/disk/{relative}", self.holder.child.id()).into()
    }

    pub fn fill(&self) {
        let mut ballast = File::create(self.path("ballast")).unwrap();
        let refusal = io::copy(&mut io::repeat(1).take(64 << 20), &mut ballast).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        fs::remove_file(self.path("ballast")).unwrap();
    }
}
