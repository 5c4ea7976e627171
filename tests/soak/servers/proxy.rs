//! A network between the connector and one server, which can be slowed or fall silent.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub struct Proxy {
    pub address: String,
    network: Arc<Network>,
}

#[derive(Default)]
struct Network {
    /// Odd during a silence. A connection works only in the era in which it was made.
    era: AtomicU64,
    /// Towards the server, for each connection. Zero is no limit.
    bytes_a_second: AtomicU64,
    uploaded: AtomicU64,
    /// Silent connections, kept so that neither end sees them close.
    lost: Mutex<Vec<TcpStream>>,
    closed: AtomicBool,
}

impl Proxy {
    pub fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            network: Arc::default(),
        };
        let (network, server) = (proxy.network.clone(), server.to_owned());
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !network.closed.load(SeqCst))
            {
                let era = network.era.load(SeqCst);
                if era % 2 == 1 {
                    network.lost.lock().unwrap().push(client);
                } else if let Ok(server) = TcpStream::connect(&server) {
                    for (from, to, is_upload) in
                        [(&client, &server, true), (&server, &client, false)]
                    {
                        let (network, from, to) = (
                            network.clone(),
                            from.try_clone().unwrap(),
                            to.try_clone().unwrap(),
                        );
                        thread::spawn(move || network.relay(from, to, era, is_upload));
                    }
                }
            }
        });
        proxy
    }

    /// Nothing passes, and nothing is closed. Connections are still accepted.
    pub fn fall_silent(&self) {
        assert_eq!(
            self.network.era.fetch_add(1, SeqCst) % 2,
            0,
            "already silent"
        );
    }

    /// New connections work. The old ones stay silent, as behind a firewall that has forgotten them.
    pub fn come_back(&self) {
        assert_eq!(self.network.era.fetch_add(1, SeqCst) % 2, 1, "not silent");
    }

    pub fn limit_upload(&self, bytes_a_second: u64) {
        self.network.bytes_a_second.store(bytes_a_second, SeqCst);
    }

    /// The bytes that have reached the server.
    pub fn uploaded(&self) -> u64 {
        self.network.uploaded.load(SeqCst)
    }
}

impl Network {
    fn relay(&self, mut from: TcpStream, mut to: TcpStream, era: u64, is_upload: bool) {
        to.set_nodelay(true).unwrap();
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let arrived = Instant::now();
            if self.era.load(SeqCst) != era {
                return self.lost.lock().unwrap().extend([from, to]);
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return drop(to.shutdown(Shutdown::Both));
            }
            if is_upload {
                self.uploaded.fetch_add(length as u64, SeqCst);
                let nanos =
                    (length as u64 * 1_000_000_000).checked_div(self.bytes_a_second.load(SeqCst));
                thread::sleep(
                    Duration::from_nanos(nanos.unwrap_or(0)).saturating_sub(arrived.elapsed()),
                );
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.closed.store(true, SeqCst);
        for socket in self.network.lost.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        // Wakes the listener, so that it ends.
        let _ = TcpStream::connect(&self.address);
    }
}
