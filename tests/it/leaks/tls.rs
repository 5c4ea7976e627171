//! A server that offers TLS is not spoken to in plain text because a handshake has failed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use crate::rig::Rig;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

#[test]
fn a_broken_handshake_is_an_outage() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://reader@{}/shop", listener.local_addr().unwrap());
    let (sender, greetings) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut greeting = [0; 8];
            client.read_exact(&mut greeting).unwrap();
            sender.send(greeting).unwrap();
            client.write_all(b"S").unwrap();
        }
    });
    Rig::postgres("")
        .command(&["init", "--url", &url])
        .fails(1, &["cannot connect"]);
    assert_eq!(greetings.try_iter().collect::<Vec<_>>(), [SSL_REQUEST]);
}
