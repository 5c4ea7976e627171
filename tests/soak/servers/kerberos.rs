//! The Kerberos realm `TEST`, with MIT's key distribution centre.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{Daemon, free_port, run};

pub struct Realm {
    server: Option<Daemon>,
    directory: TempDir,
}

impl Realm {
    pub fn new() -> Self {
        let mut realm = Self {
            server: None,
            directory: tempfile::tempdir().unwrap(),
        };
        let (address, database, stash) = (
            format!("127.0.0.1:{}", free_port()),
            realm.path("principal"),
            realm.path("stash"),
        );
        let settings = format!(
            "[libdefaults]
             default_realm = TEST
             dns_lookup_kdc = false
             dns_lookup_realm = false
             dns_canonicalize_hostname = false
             rdns = false
             [realms]
             TEST = {{
                 kdc = {address}
                 kdc_listen = {address}
                 kdc_tcp_listen = {address}
                 database_name = {database}
                 key_stash_file = {stash}
             }}
             [logging]
             kdc = STDERR"
        );
        fs::write(
            realm.path("krb5.conf"),
            settings
                .lines()
                .map(str::trim)
                .collect::<Vec<_>>()
                .join("\n"),
        )
        .unwrap();
        run(realm
            .tool("kdb5_util")
            .args(["create", "-s", "-P", "master"]));
        let mut server = realm.tool("krb5kdc");
        server.arg("-n");
        let server = Daemon::spawn(server, realm.path("log").as_ref(), libc::SIGKILL);
        realm.server = Some(server.ready_when_it_says("commencing operation"));
        realm
    }

    /// Adds a principal, and gives the file with its keys.
    pub fn keytab(&self, principal: &str) -> String {
        let keytab = self.path(&format!("{}.keytab", principal.replace('/', "-")));
        run(self
            .tool("kadmin.local")
            .args(["addprinc", "-randkey", principal]));
        run(self
            .tool("kadmin.local")
            .args(["ktadd", "-k", &keytab, principal]));
        keytab
    }

    pub fn path(&self, file: &str) -> String {
        self.directory.path().join(file).display().to_string()
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(format!("/usr/sbin/{name}"));
        command
            .env("KRB5_CONFIG", self.path("krb5.conf"))
            .env("KRB5_KDC_PROFILE", self.path("krb5.conf"));
        command
    }
}
