//! Relays on loopback in front of the database. Their listeners last as long as the process.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Url;

use crate::Result;

/// Counts a client's SQL statements on the wire, so that the count does not rest on its own word.
/// Only the busiest connection counts, since the one that watches for locks asks by the clock.
pub struct StatementCounter {
    pub url: Url,
    count: Arc<AtomicU64>,
}

impl StatementCounter {
    pub fn start(database: &Url) -> Result<Self> {
        let count = Arc::<AtomicU64>::default();
        let counted = count.clone();
        let url = start(database, move |server, client| {
            count_answers(server, client, &counted)
        })?;
        Ok(Self { url, count })
    }

    /// The statements completed since the last call.
    pub fn take(&self) -> u64 {
        self.count.swap(0, Ordering::SeqCst)
    }
}

/// The URL of the database at this rate for each connection, as over a long line.
pub fn slowed(database: &Url, bytes_a_second: f64) -> Result<Url> {
    start(database, move |mut server, mut client| {
        let mut buffer = vec![0; 256 << 10];
        let mut free_at = Instant::now();
        loop {
            let bytes = server.read(&mut buffer)?;
            if bytes == 0 {
                return Ok(());
            }
            free_at = free_at.max(Instant::now())
                + Duration::from_secs_f64(bytes as f64 / bytes_a_second);
            client.write_all(&buffer[..bytes])?;
            thread::sleep(free_at.saturating_duration_since(Instant::now()));
        }
    })
}

/// `pass_answers` copies from the server to the client.
fn start(
    database: &Url,
    pass_answers: impl Fn(&TcpStream, &TcpStream) -> io::Result<()> + Clone + Send + 'static,
) -> Result<Url> {
    let server = database.socket_addrs(|| Some(5432))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut url = database.clone();
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(listener.local_addr()?.port()))
        .map_err(|()| "the URL takes no port")?;
    url.set_query(Some("sslmode=disable"));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, pass_answers) = (server.clone(), pass_answers.clone());
            thread::spawn(move || relay(&client, &TcpStream::connect(&*server)?, pass_answers));
        }
    });
    Ok(url)
}

fn relay(
    client: &TcpStream,
    server: &TcpStream,
    pass_answers: impl Fn(&TcpStream, &TcpStream) -> io::Result<()>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut &*client, &mut &*server).ok();
            server.shutdown(Shutdown::Write)
        });
        // Ends with an error when either side closes.
        pass_answers(server, client).ok();
        client.shutdown(Shutdown::Both)
    })
}

/// The server ends each statement with CommandComplete, however the client batched them.
fn count_answers(server: &TcpStream, client: &TcpStream, most: &AtomicU64) -> io::Result<()> {
    const COMMAND_COMPLETE: u8 = b'C';
    let (mut server, mut client) = (BufReader::new(server), BufWriter::new(client));
    let mut count = 0;
    loop {
        let mut header = [0; 5];
        server.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let mut message = header.to_vec();
        let body_bytes = u32::from_be_bytes(length).saturating_sub(4);
        server
            .by_ref()
            .take(body_bytes.into())
            .read_to_end(&mut message)?;
        count += u64::from(kind == COMMAND_COMPLETE);
        most.fetch_max(count, Ordering::SeqCst);
        client.write_all(&message)?;
        if server.buffer().is_empty() {
            client.flush()?;
        }
    }
}
