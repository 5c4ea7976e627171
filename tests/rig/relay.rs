//! A loopback relay in front of a shared server. Through it one connector alone can lose that server, or meet one
//! that answers otherwise.

use std::collections::HashMap;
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

/// Changes an answer, and is told Kafka's number for its request. An answer that it empties closes the connection.
type Edit = Box<dyn Fn(Option<i16>, &mut Vec<u8>) + Send>;

#[derive(Default)]
struct Switch {
    /// The line, and the sockets to close when it is cut.
    state: Mutex<(Line, Vec<TcpStream>)>,
    changed: Condvar,
    edit: Mutex<Option<Edit>>,
}

/// Copies the next piece of a stream into the buffer, which is left empty at the end.
type Receive = Box<dyn Fn(&mut TcpStream, &mut Vec<u8>) -> io::Result<()> + Send>;

pub struct Relay {
    pub address: SocketAddr,
    switch: Arc<Switch>,
}

impl Relay {
    pub fn to(server: &str) -> Self {
        Self::start(server, |_, switch| {
            let answers = move |stream: &mut TcpStream, answer: &mut Vec<u8>| {
                any_bytes(stream, answer).map(|()| switch.edit(None, answer))
            };
            [Box::new(any_bytes), Box::new(answers)]
        })
    }

    /// A broker tells its clients where to connect, so its answers are given the relay's address instead.
    pub fn to_kafka(broker: &str) -> Self {
        let (host, port) = broker.rsplit_once(':').unwrap();
        assert_eq!(
            host, "127.0.0.1",
            "these tests need one broker, on 127.0.0.1"
        );
        let port: u16 = port.parse().unwrap();
        let advertised =
            |port: u16| [b"127.0.0.1".as_slice(), &u32::from(port).to_be_bytes()].concat();
        Self::start(broker, move |relay, switch| {
            // Each request's kind, by its correlation id.
            let asked = Arc::new(Mutex::new(HashMap::new()));
            let noted = asked.clone();
            let requests = move |stream: &mut TcpStream, request: &mut Vec<u8>| {
                kafka_message(stream, request)?;
                noted.lock().unwrap().insert(
                    request[8..12].to_vec(),
                    i16::from_be_bytes([request[4], request[5]]),
                );
                Ok(())
            };
            let answers = move |stream: &mut TcpStream, answer: &mut Vec<u8>| {
                kafka_message(stream, answer)?;
                replace(answer, &advertised(port), &advertised(relay.port()));
                switch.edit(asked.lock().unwrap().remove(&answer[4..8]), answer);
                Ok(())
            };
            [Box::new(requests), Box::new(answers)]
        })
    }

    pub fn set(&self, line: Line) {
        let (current, sockets) = &mut *self.switch.state.lock().unwrap();
        *current = line;
        if line == Line::Cut {
            sockets
                .drain(..)
                .for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        }
        self.switch.changed.notify_all();
    }

    /// Takes the place of any earlier edit.
    pub fn edit_answers(&self, edit: impl Fn(Option<i16>, &mut Vec<u8>) + Send + 'static) {
        *self.switch.edit.lock().unwrap() = Some(Box::new(edit));
    }

    pub fn replace_in_answers(&self, old: &'static str, new: &'static str) {
        self.edit_answers(move |_, answer| replace(answer, old.as_bytes(), new.as_bytes()));
    }

    /// `connection` gives the readers of one connection's requests and answers.
    fn start(
        server: &str,
        connection: impl Fn(SocketAddr, Arc<Switch>) -> [Receive; 2] + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap(),
            switch: Arc::default(),
        };
        let (server, address, switch) = (
            server.to_owned(),
            relay.address,
            Arc::downgrade(&relay.switch),
        );
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(switch) = switch.upgrade() else {
                    return;
                };
                let (line, sockets) = &mut *switch.state.lock().unwrap();
                if *line == Line::Cut {
                    continue;
                }
                let server = TcpStream::connect(&server).unwrap();
                let [requests, answers] = connection(address, switch.clone());
                for (from, to, receive) in
                    [(&client, &server, requests), (&server, &client, answers)]
                {
                    let (from, to, switch) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        switch.clone(),
                    );
                    thread::spawn(move || carry(from, to, &receive, &switch));
                }
                sockets.extend([client, server]);
            }
        });
        relay
    }
}

impl Switch {
    fn edit(&self, request: Option<i16>, answer: &mut Vec<u8>) {
        self.edit
            .lock()
            .unwrap()
            .iter()
            .for_each(|edit| edit(request, answer));
    }
}

/// Both have one length, so that the message's own stays true.
fn replace(message: &mut [u8], old: &[u8], new: &[u8]) {
    while let Some(at) = message.windows(old.len()).position(|bytes| bytes == old) {
        message[at..at + old.len()].copy_from_slice(new);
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
        drop(
            switch
                .changed
                .wait_while(switch.state.lock().unwrap(), |(line, _)| {
                    *line == Line::Silent
                }),
        );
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
