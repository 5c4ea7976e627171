//! A replication connection, which the driver signs in but cannot speak on.
//!
//! Invariant: it is secured and signed in by the same code as any other. The driver is lent a
//! [`Wire`] for that, which adds `replication=database` to its first message.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Config;
use tokio_postgres::config::Host;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::error::HostFailure;
use super::handshake::TlsConnector;

/// Follows the length of the startup message, and of no other that is sent before it.
const PROTOCOL_VERSION: [u8; 4] = [0, 3, 0, 0];
/// What the server says during a sign-in is far shorter.
const MOST_HEARD: usize = 64 << 10;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// A connection that is ready for its first command.
pub(crate) struct Replication {
    pub(crate) socket: Box<dyn Socket>,
    /// The process that the server has named for cancelling. A pooler makes one up.
    pub(crate) pid: Option<i32>,
}

pub(super) async fn open(config: Config, tls: TlsConnector) -> Result<Replication, HostFailure> {
    let (socket, host) = dial(&config).await.map_err(HostFailure::unreachable)?;
    let mut wire = Wire {
        socket,
        binding: None,
        startup: Startup::Awaited,
        heard: Vec::new(),
    };
    let signed_in = config.connect_raw(&mut wire, Encrypter(tls.for_host(host)));
    let signed_in = signed_in.await.map(drop);
    signed_in.map_err(|cause| HostFailure::from_driver(&cause))?;
    let named = |message: &[u8]| {
        let pid = message.strip_prefix(b"K\0\0\0\x0c")?;
        Some(i32::from_be_bytes(pid.try_into().ok()?))
    };
    Ok(Replication {
        pid: wire.heard.windows(9).rev().find_map(named),
        socket: wire.socket,
    })
}

/// Also returns the name that the server's certificate must have.
async fn dial(config: &Config) -> io::Result<(Box<dyn Socket>, &str)> {
    let port = config.get_ports().first().copied().unwrap_or_default();
    let host = config.get_hosts().first();
    let name = match host {
        Some(Host::Tcp(name)) => name.as_str(),
        _ => "",
    };
    let socket = match (config.get_hostaddrs().first(), host) {
        (Some(address), _) => TcpStream::connect((*address, port)).await?,
        (None, Some(Host::Unix(directory))) => {
            let socket = UnixStream::connect(directory.join(format!(".s.PGSQL.{port}"))).await?;
            return Ok((Box::new(socket), name));
        }
        (None, _) => TcpStream::connect((name, port)).await?,
    };
    socket.set_nodelay(true)?;
    Ok((Box::new(socket), name))
}

struct Wire {
    socket: Box<dyn Socket>,
    binding: Option<Vec<u8>>,
    startup: Startup,
    heard: Vec<u8>,
}

enum Startup {
    Awaited,
    /// What is left to send of it.
    Amended(Vec<u8>),
}

/// The message is its length, the version, pairs of texts, and a zero.
fn amended(startup: &[u8]) -> Vec<u8> {
    let mut message = startup[..startup.len() - 1].to_vec();
    message.extend(b"replication\0database\0\0");
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_be_bytes());
    message
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        if self.heard.len() < MOST_HEARD {
            self.heard.extend(&buffer.filled()[start..]);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    /// The driver hands its startup message over whole, and then flushes.
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if matches!(self.startup, Startup::Awaited) && bytes.get(4..8) == Some(&PROTOCOL_VERSION) {
            self.startup = Startup::Amended(amended(bytes));
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self {
            socket, startup, ..
        } = &mut *self;
        while let Startup::Amended(unsent) = startup
            && !unsent.is_empty()
        {
            match ready!(Pin::new(&mut *socket).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => drop(unsent.drain(..sent)),
            }
        }
        Pin::new(socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl TlsStream for &mut Wire {
    fn channel_binding(&self) -> ChannelBinding {
        let binding = self.binding.clone();
        binding.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

/// Puts TLS under the wire, so that the wire is still ours when the driver has done.
struct Encrypter(TlsConnector);

impl<'a> TlsConnect<&'a mut Wire> for Encrypter {
    type Stream = &'a mut Wire;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<&'a mut Wire, Self::Error>> + 'a>>;

    fn connect(self, wire: &'a mut Wire) -> Self::Future {
        Box::pin(async move {
            let plain = std::mem::replace(&mut wire.socket, Box::new(tokio::io::empty()));
            let encrypted = self.0.handshake(plain).await?;
            wire.binding = encrypted.certificate_hash();
            wire.socket = Box::new(encrypted);
            Ok(wire)
        })
    }
}
