//! The messages of a replication connection.
//!
//! Invariant: no message takes more memory than [`LONGEST_MESSAGE`], however large its row is.

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::db::postgres::connect::Socket;

/// The rest of a longer message is dropped.
const LONGEST_MESSAGE: usize = 4 << 20;
const READ_BYTES: usize = 64 << 10;

/// The error is a cause, without the server's name.
pub(super) type Outcome<T> = Result<T, String>;

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    received: BytesMut,
    /// What is still to come of a message that was cut short.
    to_drop: usize,
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self {
            socket,
            received: BytesMut::new(),
            to_drop: 0,
        }
    }

    /// Waits for more bytes. It may be given up at any time.
    pub(super) async fn receive(&mut self) -> Outcome<()> {
        self.received.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.received).await {
            Ok(0) => Err("the server has closed the connection".to_owned()),
            Ok(_) => Ok(()),
            Err(cause) => Err(cause.to_string()),
        }
    }

    /// The tag and the body of the next message, if it has been received.
    pub(super) fn take(&mut self) -> Outcome<Option<(u8, BytesMut)>> {
        let dropped = self.to_drop.min(self.received.len());
        self.received.advance(dropped);
        self.to_drop -= dropped;
        let Some(&[tag, a, b, c, d]) = self.received.first_chunk() else {
            return Ok(None);
        };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(4);
        let kept = length.min(LONGEST_MESSAGE);
        if self.received.len() < 5 + kept {
            return Ok(None);
        }
        self.received.advance(5);
        self.to_drop = length - kept;
        let body = self.received.split_to(kept);
        if tag == b'E' {
            return Err(refusal(&body));
        }
        Ok(Some((tag, body)))
    }

    async fn send(&mut self, tag: u8, body: &[u8]) -> Outcome<()> {
        let mut message = vec![tag];
        message.put_u32(body.len() as u32 + 4);
        message.extend(body);
        let sent = self.socket.write_all(&message).await;
        sent.map_err(|cause| cause.to_string())
    }

    /// Runs statements, or starts a stream. Returns the values of the last row.
    pub(super) async fn run(&mut self, sql: &str) -> Outcome<Vec<String>> {
        self.send(b'Q', &[sql.as_bytes(), b"\0"].concat()).await?;
        let mut row = Vec::new();
        loop {
            match self.take()? {
                Some((b'D', body)) => row = values(&body).unwrap_or_default(),
                Some((b'Z' | b'W', _)) => return Ok(row),
                Some(_) => {}
                None => self.receive().await?,
            }
        }
    }

    /// Lets the server forget its log up to `position`.
    pub(super) async fn confirm(&mut self, position: u64, wants_answer: bool) -> Outcome<()> {
        const NO_CLOCK: u64 = 0;
        let mut status = vec![b'r'];
        for number in [position, position, position, NO_CLOCK] {
            status.put_u64(number);
        }
        status.push(wants_answer.into());
        self.send(b'd', &status).await
    }

    /// Spares the server's log a complaint.
    pub(super) async fn close(&mut self) {
        let _ = self.send(b'X', &[]).await;
    }
}

fn values(mut row: &[u8]) -> Option<Vec<String>> {
    let count = row.try_get_u16().ok()?;
    let value = |_| {
        let length = usize::try_from(row.try_get_i32().ok()?).unwrap_or(0);
        let text = row.split_off(..length)?;
        Some(String::from_utf8_lossy(text).into_owned())
    };
    (0..count).map(value).collect()
}

/// Only the message is taken: the detail can quote a row.
fn refusal(fields: &[u8]) -> String {
    let mut fields = fields.split(|byte| *byte == 0);
    let message = fields.find_map(|field| field.strip_prefix(b"M"));
    String::from_utf8_lossy(message.unwrap_or_default()).into_owned()
}
