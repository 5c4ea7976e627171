//! Counts a client's SQL statements on the wire, so that the count does not rest on its own word.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use reqwest::Url;

use crate::Result;

/// A relay on loopback in front of the database. Its listener lasts as long as the process.
pub struct StatementCounter {
    pub url: Url,
    count: Arc<AtomicU64>,
}

impl StatementCounter {
    pub fn start(database: &Url) -> Result<Self> {
        let server = database.socket_addrs(|| Some(5432))?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut url = database.clone();
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).map_err(|()| "the URL takes no port")?;
        url.set_query(Some("sslmode=disable"));

        let counter = Self { url, count: Arc::default() };
        let count = Arc::clone(&counter.count);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, count) = (server.clone(), Arc::clone(&count));
                thread::spawn(move || relay(&client, &TcpStream::connect(&*server)?, &count));
            }
        });
        Ok(counter)
    }

    /// The statements completed since the last call.
    pub fn take(&self) -> u64 {
        self.count.swap(0, Ordering::SeqCst)
    }
}

fn relay(client: &TcpStream, server: &TcpStream, count: &AtomicU64) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut &*client, &mut &*server).ok();
            server.shutdown(Shutdown::Write)
        });
        // Ends with an error when either side closes.
        relay_answers(server, client, count).ok();
        client.shutdown(Shutdown::Both)
    })
}

/// The server ends each statement with CommandComplete, however the client batched them.
fn relay_answers(server: &TcpStream, mut client: &TcpStream, count: &AtomicU64) -> io::Result<()> {
    const COMMAND_COMPLETE: u8 = b'C';
    let mut server = BufReader::new(server);
    loop {
        let mut header = [0; 5];
        server.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let mut message = header.to_vec();
        let body_bytes = u32::from_be_bytes(length).saturating_sub(4);
        server.by_ref().take(body_bytes.into()).read_to_end(&mut message)?;
        count.fetch_add(u64::from(kind == COMMAND_COMPLETE), Ordering::SeqCst);
        client.write_all(&message)?;
    }
}
