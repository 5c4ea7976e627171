//! Gives Kafka's clients their OAUTHBEARER tokens.
//!
//! librdkafka asks for a token only while a client is polled, which an admin client never is, nor a
//! producer while it waits. So one thread renews the process's token, and hands it to every client
//! that is alive.
//!
//! Invariant: a client is listed only while it lives, and no message shows a token or a secret.

#![allow(unsafe_code)]

mod msk;
pub(super) mod oidc;

use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_t};

use crate::config::{KafkaConfig, Secret};
use crate::error::{Error, Kind, Result};
use crate::observe::now;

const TICK: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A process has one configuration, and so one token.
static TOKEN_STORE: Mutex<TokenStore> = Mutex::new(TokenStore {
    token: None,
    has_renewed: false,
    failure: None,
    clients: Vec::new(),
});
static RENEWAL: Once = Once::new();

#[derive(Clone)]
pub(super) enum Issuer {
    Oidc(oidc::OidcClient),
    Msk { region: String },
}

struct AccessToken {
    value: Secret,
    extensions: Vec<String>,
    /// By our clock, in microseconds.
    issued_at: i64,
    expires_at: i64,
}

struct TokenStore {
    token: Option<AccessToken>,
    has_renewed: bool,
    /// Why the last attempt to get a token failed.
    failure: Option<Error>,
    /// The addresses of the clients that are alive.
    clients: Vec<usize>,
}

/// Keeps a client on the list. It must be dropped before the client is.
pub(super) struct Lease(usize);

fn shared() -> MutexGuard<'static, TokenStore> {
    TOKEN_STORE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Why no token could be had. That explains a broker that does not answer, or refuses us.
pub(super) fn last_failure() -> Option<Error> {
    shared().failure.clone()
}

/// Whether a broker's refusal may be of a token that has expired, rather than of us.
pub(super) fn may_have_lapsed() -> bool {
    let shared = shared();
    shared.has_renewed || shared.failure.is_some()
}

impl Issuer {
    pub(super) fn of(config: &KafkaConfig) -> Result<Option<Self>> {
        let oidc = oidc::OidcClient::of(&config.properties)?;
        match (oidc, config.msk_iam_region.clone()) {
            (Some(_), Some(_)) => Err(Kind::Config.error(
                "kafka.msk_iam_region cannot be used with sasl.oauthbearer.method; keep one",
            )),
            (None, Some(region)) => Ok(Some(Self::Msk { region })),
            (client, None) => Ok(client.map(Self::Oidc)),
        }
    }

    /// An issuer that is down is waited for, as a broker is. An issuer that refuses our first
    /// request is an error.
    ///
    /// # Safety
    /// `client` is alive until the lease is dropped.
    pub(super) unsafe fn serve(&self, client: *mut rd_kafka_t, timeout: Duration) -> Result<Lease> {
        RENEWAL.call_once(|| {
            self.renew(timeout);
            let issuer = self.clone();
            std::thread::spawn(move || issuer.keep_renewing(timeout));
        });
        let mut shared = shared();
        match (&shared.token, &shared.failure) {
            (None, Some(failure)) if !failure.kind.is_transient() => return Err(failure.clone()),
            // SAFETY: by the caller's promise.
            (Some(token), _) => unsafe { token.hand_to(client) }?,
            (None, _) => {}
        }
        shared.clients.push(client.expose_provenance());
        Ok(Lease(client.addr()))
    }

    fn keep_renewing(&self, timeout: Duration) {
        loop {
            std::thread::sleep(last_failure().map_or(TICK, |_| PAUSE_AFTER_FAILURE));
            if shared().token.as_ref().is_none_or(AccessToken::is_due) {
                self.renew(timeout);
            }
        }
    }

    fn renew(&self, timeout: Duration) {
        let issued = match self {
            Self::Oidc(client) => client.ask(timeout),
            Self::Msk { region } => msk::sign(region, timeout),
        };
        let mut shared = shared();
        let handed = issued.and_then(|token| {
            for &client in &shared.clients {
                // SAFETY: a listed client is alive, and stays listed while we hold the lock.
                unsafe { token.hand_to(std::ptr::with_exposed_provenance_mut(client)) }?;
            }
            Ok(token)
        });
        match handed {
            Ok(token) => {
                shared.has_renewed = shared.token.replace(token).is_some();
                shared.failure = None;
            }
            Err(failure) => {
                if shared.token.is_some() && shared.failure.is_none() {
                    tracing::warn!("{failure} (retrying)");
                }
                shared.failure = Some(failure);
            }
        }
    }
}

impl AccessToken {
    /// Halfway through its life, since a broker ends a connection when the token that it signed in
    /// with expires.
    fn is_due(&self) -> bool {
        now() >= self.issued_at.midpoint(self.expires_at)
    }

    /// An expired token is passed over: the client then waits for the next.
    ///
    /// # Safety
    /// `client` is alive.
    unsafe fn hand_to(&self, client: *mut rd_kafka_t) -> Result<()> {
        if now() >= self.expires_at {
            return Ok(());
        }
        let refusal = || {
            Kind::Config.error(
                "librdkafka does not take the token; \
                 set security.protocol to SASL_SSL and sasl.mechanism to OAUTHBEARER, \
                 and check sasl.oauthbearer.extensions",
            )
        };
        let value = CString::new(self.value.expose()).map_err(|_| refusal())?;
        let mut extensions = Vec::new();
        for text in &self.extensions {
            extensions.push(CString::new(text.as_str()).map_err(|_| refusal())?);
        }
        let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
        let mut cause = [0; 256];
        // SAFETY: by the caller's promise; librdkafka copies the strings before it returns.
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
                client,
                value.as_ptr(),
                self.expires_at / 1000,
                c"strandline".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                cause.as_mut_ptr(),
                cause.len(),
            )
        };
        if code as i32 != 0 {
            return Err(refusal());
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        shared().clients.retain(|client| *client != self.0);
    }
}
