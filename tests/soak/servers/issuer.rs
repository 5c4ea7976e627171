//! An OpenID provider, as far as the client credentials grant and a broker's check of its tokens need one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const LIFETIME_SECONDS: u64 = 4;
/// "app:hush-hush".
const CLIENT: &str = "Basic YXBwOmh1c2gtaHVzaA==";

pub struct Issuer {
    /// It serves `/token` and `/keys`.
    pub url: String,
    desk: Arc<Desk>,
    _runtime: Runtime,
}

struct Desk {
    key: PKey<Private>,
    issued: AtomicU64,
    is_down: AtomicBool,
}

impl Issuer {
    pub fn new() -> Self {
        let rsa = Rsa::generate(2048).unwrap();
        let keys = json!({"keys": [{"kty": "RSA", "kid": "1", "n": encode(rsa.n().to_vec()), "e": encode(rsa.e().to_vec())}]});
        let desk = Arc::new(Desk {
            key: PKey::from_rsa(rsa).unwrap(),
            issued: 0.into(),
            is_down: false.into(),
        });
        let routes = Router::new()
            .route("/keys", get(Json(keys)))
            .route("/token", post(token))
            .with_state(desk.clone());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self {
            url,
            desk,
            _runtime: runtime,
        }
    }

    pub fn issued(&self) -> u64 {
        self.desk.issued.load(SeqCst)
    }

    pub fn set_down(&self, is_down: bool) {
        self.desk.is_down.store(is_down, SeqCst);
    }
}

async fn token(
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    form: String,
) -> Result<Json<Value>, StatusCode> {
    if desk.is_down.load(SeqCst) {
        return Err(StatusCode::SERVICE_UNAVAILABLE);
    }
    if headers["authorization"] != CLIENT || form != "grant_type=client_credentials&scope=kafka" {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let claims = json!({"iss": "tests", "sub": "app", "aud": "kafka", "iat": now, "exp": now + 1 + LIFETIME_SECONDS});
    let signed = [json!({"alg": "RS256", "kid": "1"}), claims]
        .map(|part| encode(part.to_string()))
        .join(".");
    let signature = Signer::new(MessageDigest::sha256(), &desk.key)
        .unwrap()
        .sign_oneshot_to_vec(signed.as_bytes());
    desk.issued.fetch_add(1, SeqCst);
    Ok(Json(
        json!({"access_token": format!("{signed}.{}", encode(signature.unwrap())), "expires_in": LIFETIME_SECONDS}),
    ))
}

/// Base64 for URLs.
fn encode(bytes: impl AsRef<[u8]>) -> String {
    openssl::base64::encode_block(bytes.as_ref())
        .replace('+', "-")
        .replace('/', "_")
        .replace('=', "")
}
