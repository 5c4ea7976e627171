//! A loopback relay in front of a shared server, so that one connector alone can lose that server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Line {
    #[default]
    Open,
    /// Connections are closed, new ones too.
    Cut,
    /// Connections stay, and nothing passes.
    Silent,
}

#[derive(Default)]
struct Switch {
    /// The line, and the sockets to close when it is cut.
    state: Mutex<(Line, Vec<TcpStream>)>,
    changed: Condvar,
}

/// Copies the next piece of a stream into the buffer, which is left empty at the end.
type Receive = Arc<dyn Fn(&mut TcpStream, &mut Vec<u8>) -> io::Result<()> + Send + Sync>;

pub struct Relay {
    pub address: SocketAddr,
    switch: Arc<Switch>,
}

impl Relay {
    pub fn to(server: &str) -> Self {
        Self::start(server, |_| Arc::new(any_bytes))
    }

    /// A broker tells its clients where to connect, so its answers are given the relay's address instead.
    pub fn to_kafka(broker: &str) -> Self {
        let (host, port) = broker.rsplit_once(':').unwrap();
        assert_eq!(host, "127.0.0.1", "these tests need one broker, on 127.0.0.1");
        let advertised = |port: u16| [host.as_bytes(), &u32::from(port).to_be_bytes()].concat();
        Self::start(broker, |relay| {
            let (theirs, ours) = (advertised(port.parse().unwrap()), advertised(relay.port()));
            Arc::new(move |stream, answer| {
                kafka_message(stream, answer)?;
                while let Some(at) = answer.windows(theirs.len()).position(|bytes| bytes == theirs) {
                    answer[at..at + ours.len()].copy_from_slice(&ours);
                }
                Ok(())
            })
        })
    }

    pub fn set(&self, line: Line) {
        let (current, sockets) = &mut *self.switch.state.lock().unwrap();
        *current = line;
        if line == Line::Cut {
            sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
        self.switch.changed.notify_all();
    }

    fn start(server: &str, answers: impl FnOnce(SocketAddr) -> Receive) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), switch: Arc::default() };
        let (server, answers, switch) = (server.to_owned(), answers(relay.address), Arc::downgrade(&relay.switch));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(switch) = switch.upgrade() else { return };
                let (line, sockets) = &mut *switch.state.lock().unwrap();
                if *line == Line::Cut {
                    continue;
                }
                let server = TcpStream::connect(&server).unwrap();
                for (from, to, receive) in
                    [(&client, &server, Arc::new(any_bytes) as Receive), (&server, &client, answers.clone())]
                {
                    let (from, to, switch) = (from.try_clone().unwrap(), to.try_clone().unwrap(), switch.clone());
                    thread::spawn(move || carry(from, to, &receive, &switch));
                }
                sockets.extend([client, server]);
            }
        });
        relay
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(Line::Cut);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, receive: &Receive, switch: &Switch) {
    let (mut piece, _) = (Vec::new(), to.set_nodelay(true));
    loop {
        let has_more = receive(&mut from, &mut piece).is_ok() && !piece.is_empty();
        drop(switch.changed.wait_while(switch.state.lock().unwrap(), |(line, _)| *line == Line::Silent));
        if !has_more || to.write_all(&piece).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}

fn any_bytes(stream: &mut TcpStream, piece: &mut Vec<u8>) -> io::Result<()> {
    piece.resize(16 << 10, 0);
    stream.read(piece).map(|length| piece.truncate(length))
}

/// A whole message, so that no address is split between two pieces.
fn kafka_message(stream: &mut TcpStream, message: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    *message = length.to_vec();
    message.resize(length.len() + u32::from_be_bytes(length) as usize, 0);
    stream.read_exact(&mut message[length.len()..])
}
