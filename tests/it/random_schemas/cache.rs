//! A loopback cache in front of the registry, which is asked each question once.
//!
//! Every command asks about each of a batch's hundred schemas, and that would take longer than all else.
//! No schema changes here, so an answer stays true.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use reqwest::blocking::Client;
use reqwest::{Method, StatusCode};

/// Held while the registry is asked, since Apicurio stalls on registrations that overlap.
static ASKING: Mutex<()> = Mutex::new(());

#[derive(PartialEq, Eq, Hash)]
struct Request {
    method: Method,
    path: String,
    body: Vec<u8>,
}

struct Shared {
    registry: String,
    client: Client,
    /// Only those of status 200.
    answers: Mutex<HashMap<Request, String>>,
    is_closed: AtomicBool,
}

pub struct Cache {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Cache {
    pub fn of(registry: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            registry: registry.trim_end_matches('/').to_owned(),
            client: Client::builder()
                .tls_certs_only([])
                .no_proxy()
                .build()
                .unwrap(),
            answers: Mutex::default(),
            is_closed: AtomicBool::new(false),
        });
        let cache = Self {
            address: listener.local_addr().unwrap(),
            shared: shared.clone(),
        };
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.is_closed.load(Ordering::SeqCst))
            {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(&stream));
            }
        });
        cache
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Ordering::SeqCst);
        // Wakes the listener.
        drop(TcpStream::connect(self.address));
    }
}

impl Shared {
    /// Until the client or the registry goes away.
    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let (status, body) = self.answer(read_request(&mut reader)?)?;
            let headers = format!(
                "content-type: application/json\r\ncontent-length: {}",
                body.len()
            );
            stream
                .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())
                .ok()?;
        }
    }

    fn answer(&self, request: Request) -> Option<(StatusCode, String)> {
        if let Some(body) = self.answers.lock().unwrap().get(&request) {
            return Some((StatusCode::OK, body.clone()));
        }
        let _asking = ASKING.lock().unwrap();
        let response = (self.client.request(
            request.method.clone(),
            format!("{}{}", self.registry, request.path),
        ))
        .header("content-type", "application/vnd.schemaregistry.v1+json")
        .body(request.body.clone())
        .send()
        .ok()?;
        let (status, body) = (response.status(), response.text().ok()?);
        if status == StatusCode::OK {
            self.answers.lock().unwrap().insert(request, body.clone());
        }
        Some((status, body))
    }
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<Request> {
    let head: Vec<_> = reader
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let mut words = head.first()?.split(' ');
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        method: words.next()?.parse().ok()?,
        path: words.next()?.to_owned(),
        body,
    })
}
