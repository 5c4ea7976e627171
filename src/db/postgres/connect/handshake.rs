//! Joins an OpenSSL session to the driver. Nothing is set up until the server has agreed to TLS.
//!
//! `postgres-openssl` would not do. It takes only an `SslConnector`, which parses the system's
//! whole CA bundle, and its error keeps private the code that says why a certificate was refused.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::x509::X509VerifyResult;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_openssl::SslStream;
use tokio_postgres::Socket;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};

use super::tls::Tls;
use super::tls_error::Unverified;

#[derive(Clone)]
pub(super) struct TlsConnector {
    tls: Tls,
    host: String,
    /// Whether any clone has begun a handshake.
    pub(super) started: Arc<AtomicBool>,
}

impl TlsConnector {
    pub(super) fn new(tls: &Tls) -> Self {
        Self {
            tls: tls.clone(),
            host: String::new(),
            started: Arc::default(),
        }
    }

    pub(super) fn for_host(&self, host: &str) -> Self {
        Self {
            host: host.to_owned(),
            ..self.clone()
        }
    }

    pub(super) async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        self,
        socket: S,
    ) -> Result<EncryptedStream<S>, Box<dyn Error + Send + Sync>> {
        self.started.store(true, Ordering::Relaxed);
        let mut stream = SslStream::new(self.tls.session(&self.host)?, socket)?;
        let Err(cause) = Pin::new(&mut stream).connect().await else {
            return Ok(EncryptedStream(stream));
        };
        // OpenSSL records a verdict even where it was told not to act on it.
        let verdict = stream.ssl().verify_result();
        if verdict == X509VerifyResult::OK || stream.ssl().verify_mode().is_empty() {
            return Err(cause.into());
        }
        Err(Unverified(verdict).into())
    }
}

impl MakeTlsConnect<Socket> for TlsConnector {
    type Stream = EncryptedStream;
    type TlsConnect = Self;
    type Error = io::Error;

    fn make_tls_connect(&mut self, host: &str) -> io::Result<Self> {
        Ok(self.for_host(host))
    }
}

impl TlsConnect<Socket> for TlsConnector {
    type Stream = EncryptedStream;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<EncryptedStream, Self::Error>> + Send>>;

    fn connect(self, socket: Socket) -> Self::Future {
        Box::pin(self.handshake(socket))
    }
}

pub(super) struct EncryptedStream<S = Socket>(SslStream<S>);

impl<S> EncryptedStream<S> {
    /// RFC 5929: the hash of the server's certificate by its signature's digest, SHA-256 at least.
    pub(super) fn certificate_hash(&self) -> Option<Vec<u8>> {
        let hash = self.0.ssl().peer_certificate().and_then(|certificate| {
            let signature = certificate.signature_algorithm().object().nid();
            let digest = match signature.signature_algorithms()?.digest {
                Nid::MD5 | Nid::SHA1 => Nid::SHA256,
                stronger => stronger,
            };
            certificate.digest(MessageDigest::from_nid(digest)?).ok()
        });
        hash.map(|hash| hash.to_vec())
    }
}

impl TlsStream for EncryptedStream {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.certificate_hash();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for EncryptedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for EncryptedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
