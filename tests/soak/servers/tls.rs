//! A private certificate authority, and a gateway that puts TLS and a password in front of the registry.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use tempfile::TempDir;

use super::run;

pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        authority.request("ca", &[]);
        authority
    }

    pub fn certificate(&self) -> String {
        self.path("ca.crt")
    }

    /// The files of a new certificate and of its key. `names` is as in `DNS:a,IP:b`.
    pub fn issue(&self, subject: &str, names: &str) -> (String, String) {
        let names = format!("subjectAltName={names}");
        let signed = [
            "-CA",
            "ca.crt",
            "-CAkey",
            "ca.key",
            "-addext",
            &names,
            "-addext",
            "basicConstraints=CA:FALSE",
        ];
        self.request(subject, &signed)
    }

    /// One file with both.
    pub fn bundle(&self, subject: &str, names: &str) -> String {
        let (certificate, key) = self.issue(subject, names);
        let bundle = self.path(&format!("{subject}.pem"));
        fs::write(
            &bundle,
            [key, certificate]
                .map(|file| fs::read(file).unwrap())
                .concat(),
        )
        .unwrap();
        bundle
    }

    fn request(&self, subject: &str, options: &[&str]) -> (String, String) {
        let [certificate, key] = ["crt", "key"].map(|kind| self.path(&format!("{subject}.{kind}")));
        let mut openssl = Command::new("openssl");
        openssl
            .current_dir(&self.0)
            .args("req -x509 -newkey rsa:2048 -nodes".split(' '))
            .args(options);
        run(openssl.args([
            "-subj",
            &format!("/CN={subject}"),
            "-out",
            &certificate,
            "-keyout",
            &key,
        ]));
        (certificate, key)
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }
}

/// Passes a request on to the real registry if its `Authorization` header is one of those accepted.
pub struct Gateway {
    pub url: String,
}

impl Gateway {
    pub fn before(registry: &str, authority: &Authority, accepted: [&'static str; 2]) -> Self {
        Self::start(registry, authority, accepted, SslVerifyMode::NONE)
    }

    /// It also demands a client certificate of the authority.
    pub fn mutual(registry: &str, authority: &Authority, accepted: [&'static str; 2]) -> Self {
        Self::start(
            registry,
            authority,
            accepted,
            SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
        )
    }

    fn start(
        registry: &str,
        authority: &Authority,
        accepted: [&'static str; 2],
        clients: SslVerifyMode,
    ) -> Self {
        let (certificate, key) = authority.issue("registry", "IP:127.0.0.1");
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(certificate).unwrap();
        tls.set_private_key_file(key, SslFiletype::PEM).unwrap();
        tls.set_ca_file(authority.certificate()).unwrap();
        tls.set_verify(clients);
        let (tls, registry) = (tls.build(), reqwest::Url::parse(registry).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "https://{}{}",
            listener.local_addr().unwrap(),
            registry.path()
        );
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .filter_map(|socket| tls.accept(socket).ok())
            {
                // A client that goes away is its own test's concern.
                let _ = answer(client, registry.authority(), &accepted);
            }
        });
        Self { url }
    }
}

fn answer(client: impl Read + Write, registry: &str, accepted: &[&str]) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let head = (&mut client)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    };
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    client.read_exact(&mut body)?;
    if !header("authorization").is_some_and(|given| accepted.contains(&given)) {
        return client.get_mut().write_all(
            b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
        );
    }
    let mut server = TcpStream::connect(registry)?;
    server.write_all(
        &[
            (head.join("\r\n") + "\r\nconnection: close\r\n\r\n").as_bytes(),
            &body,
        ]
        .concat(),
    )?;
    io::copy(&mut server, client.get_mut()).map(drop)
}
