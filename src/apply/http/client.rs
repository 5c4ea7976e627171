//! Makes requests side by side, at the allowed pace, and repeats each until its answer is final.
//!
//! Invariant: a repeat has the id and the body of the first attempt. Requests run on a thread of
//! their own, so the caller can prepare the next meanwhile.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, Url};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use xxhash_rust::xxh3::Xxh3;

use super::Guard;
use super::answer::{self, Meaning};
use super::destination::{Destination, sensitive};
use super::sign_in::{self, Token};
use crate::config::Secret;
use crate::error::{Error, Kind, Result, root_cause, show_duration};
use crate::observe::{self, Observer};
use crate::retry::Backoff;
use crate::target::Refusal;
use crate::{pem, stop};

/// So much is read of the answer to a write.
pub(super) const ANSWER_BYTES: usize = 64 << 10;
const BACKOFF: Backoff = Backoff::Doubling {
    first: Duration::from_millis(50),
    longest: Duration::from_secs(30),
};
/// How long a wait lasts before it looks at the stop signal.
const TICK: Duration = Duration::from_millis(100);
const GUARD_EVERY: Duration = Duration::from_millis(500);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// Timers wake late, so `--rate` may catch up by this much.
const RATE_SLACK: Duration = Duration::from_millis(5);

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) body: Bytes,
    /// Empty for a request that only reads.
    pub(super) id: String,
    /// Names the request in a message.
    pub(super) shown: Rc<str>,
    pub(super) answer_bytes: usize,
}

/// An id that differs if any of the parts does.
pub(super) fn id_of(parts: &[&[u8]]) -> String {
    let mut hash = Xxh3::new();
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    format!("msg_{:032x}", hash.digest128())
}

pub(super) enum Reply {
    /// With the body, unless it is longer than the request allows.
    Accepted(Option<Vec<u8>>),
    /// A 404, with the error for where that cannot be right.
    Absent(Error),
    Refused(Refusal),
}

struct Call {
    tag: usize,
    request: Request,
    failures: u32,
    not_before: Instant,
    /// The number of the token that it was last sent with.
    token: u64,
    was_unauthorized: bool,
}

struct Response {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
    is_whole: bool,
}

pub(super) struct Client {
    destination: Rc<Destination>,
    observer: Arc<Observer>,
    http: reqwest::Client,
    authorities: Vec<Certificate>,
    token: Option<Token>,
    tokens: u64,
    unsent: VecDeque<Call>,
    sent: Vec<Call>,
    attempts: JoinSet<(usize, reqwest::Result<Response>)>,
    /// No request begins before this.
    gate: Instant,
    /// When an answer was last final, or work began.
    progress_at: Instant,
    guarded_at: Instant,
    warned_at: Option<Instant>,
    failure: Option<Error>,
    runtime: Runtime,
}

impl Client {
    pub(super) fn new(destination: &Rc<Destination>, observer: &Arc<Observer>) -> Result<Self> {
        let mut authorities = Vec::new();
        if let Some(path) = &destination.ca_file {
            authorities = pem::http_authorities(path).map_err(|cause| {
                let (path, cause) = (path.display(), root_cause(&cause));
                Kind::Config.error(format!(
                    "target.ca_file {path}: {cause}; it must be a readable PEM file"
                ))
            })?;
        }
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let http = reqwest::Client::builder()
            .user_agent(concat!("strandline/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .default_headers(destination.headers.clone())
            .tls_certs_merge(authorities.clone())
            .redirect(Policy::none())
            .timeout(destination.pace.timeout);
        let unusable =
            |cause: String| Kind::Fatal.error(format!("cannot set the HTTP client up: {cause}"));
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let now = Instant::now();
        Ok(Self {
            destination: destination.clone(),
            observer: observer.clone(),
            http: http.build().map_err(|it| unusable(root_cause(&it)))?,
            authorities,
            token: None,
            tokens: 0,
            unsent: VecDeque::new(),
            sent: Vec::new(),
            attempts: JoinSet::new(),
            gate: now,
            progress_at: now,
            guarded_at: now,
            warned_at: None,
            failure: None,
            runtime: runtime.map_err(|it| unusable(it.to_string()))?,
        })
    }

    /// The requests that have no final answer yet.
    pub(super) fn open(&self) -> usize {
        self.unsent.len() + self.sent.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.open() < self.destination.pace.concurrency
    }

    /// No other open request may have this tag.
    pub(super) fn start(&mut self, tag: usize, request: Request) -> Result<()> {
        let now = Instant::now();
        if self.open() == 0 {
            self.progress_at = now;
        }
        self.unsent.push_back(Call {
            tag,
            request,
            failures: 0,
            not_before: now,
            token: 0,
            was_unauthorized: false,
        });
        self.send_due().map(drop)
    }

    /// Waits for the next final answer, and gives it with its request's tag. A request must be open.
    pub(super) fn next(&mut self, guard: Guard) -> Result<(usize, Reply)> {
        loop {
            stop::check()?;
            if self.guarded_at.elapsed() >= GUARD_EVERY {
                guard()?;
                self.guarded_at = Instant::now();
            }
            self.check_progress()?;
            let wait = self.send_due()?;
            if self.attempts.is_empty() {
                std::thread::sleep(wait);
                continue;
            }
            let attempts = &mut self.attempts;
            let next = async { tokio::time::timeout(wait, attempts.join_next()).await };
            let Ok(Some(joined)) = self.runtime.block_on(next) else {
                continue;
            };
            let (tag, outcome) = joined.map_err(|cause| Kind::Fatal.error(cause))?;
            if let Some(place) = self.sent.iter().position(|call| call.tag == tag) {
                let call = self.sent.swap_remove(place);
                if let Some(reply) = self.judge(call, outcome)? {
                    self.note_progress();
                    return Ok((tag, reply));
                }
            }
        }
    }

    /// Sends what may go by now. Gives the time until more may.
    fn send_due(&mut self) -> Result<Duration> {
        loop {
            let calls = self.unsent.iter().enumerate();
            let Some((place, first)) = calls.min_by_key(|(_, call)| call.not_before) else {
                return Ok(TICK);
            };
            let now = Instant::now();
            let due_at = first.not_before.max(self.gate);
            if due_at > now {
                return Ok(TICK.min(due_at - now));
            }
            if let Some(rate) = self.destination.pace.rate {
                let earliest = now.checked_sub(RATE_SLACK).unwrap_or(now);
                self.gate = self.gate.max(earliest) + Duration::from_secs_f64(1.0 / rate);
            }
            self.renew_token_if_due()?;
            if let Some(mut call) = self.unsent.remove(place) {
                call.token = self.tokens;
                let (tag, limit) = (call.tag, call.request.answer_bytes);
                let request = self.build(&call.request)?;
                let attempt = async move { (tag, exchange(request, limit).await) };
                self.attempts.spawn_on(attempt, self.runtime.handle());
                self.sent.push(call);
            }
        }
    }

    fn build(&self, request: &Request) -> Result<RequestBuilder> {
        let Request { id, body, .. } = request;
        let mut builder = self
            .http
            .request(request.method.clone(), request.url.clone());
        if let Some(token) = &self.token {
            let bearer = sensitive(&format!("Bearer {}", token.value.expose()))?;
            builder = builder.header(AUTHORIZATION, bearer);
        }
        if id.is_empty() {
            return Ok(builder);
        }
        let timestamp = observe::now() / 1_000_000;
        builder = builder
            .header("idempotency-key", id)
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        let keys = &self.destination.signing_keys;
        if !keys.is_empty() {
            let signatures = sign_in::signatures(keys, id, timestamp, body);
            builder = builder.header("webhook-signature", signatures);
        }
        if !body.is_empty() && !self.destination.headers.contains_key(CONTENT_TYPE) {
            builder = builder.header(CONTENT_TYPE, "application/json");
        }
        if body.is_empty() && request.method != Method::DELETE {
            builder = builder.header(reqwest::header::CONTENT_LENGTH, 0);
        }
        Ok(builder.body(body.clone()))
    }

    fn renew_token_if_due(&mut self) -> Result<()> {
        let is_due = self
            .token
            .as_ref()
            .is_none_or(|it| Instant::now() >= it.renew_at);
        if let Some(source) = self.destination.token.as_ref().filter(|_| is_due) {
            let timeout = self.destination.pace.timeout;
            match (
                sign_in::ask(source, &self.authorities, timeout),
                &mut self.token,
            ) {
                // A token is renewed before it expires, and the target tells when it has.
                (Err(error), Some(old)) if error.kind == Kind::Target => {
                    tracing::warn!("{error} (going on with the last token)");
                    old.renew_at = Instant::now() + WARN_EVERY;
                }
                (token, _) => {
                    self.token = Some(token?);
                    self.tokens += 1;
                }
            }
        }
        Ok(())
    }

    /// `None` if the request goes again.
    fn judge(
        &mut self,
        mut call: Call,
        outcome: reqwest::Result<Response>,
    ) -> Result<Option<Reply>> {
        let response = match outcome {
            Ok(response) => response,
            Err(error) => {
                let cause = root_cause(&error.without_url());
                if cause.contains("certificate") {
                    let remedy =
                        "check the host's name, or give its CA as `ca_file` under [target]";
                    return Err(self.error(Kind::Fatal, &call, &format!("{cause}; {remedy}")));
                }
                self.repeat(
                    call,
                    &format!("{cause}; check --target, and that it is up"),
                    None,
                );
                return Ok(None);
            }
        };
        let status = response.status;
        let wrong = |client: &Self, call: &Call| {
            client.error(
                Kind::Fatal,
                call,
                &format!("HTTP {status}; {}", answer::remedy(status)),
            )
        };
        let meaning = Meaning::of(status);
        let was_unauthorized =
            std::mem::replace(&mut call.was_unauthorized, meaning == Meaning::Unauthorized);
        match meaning {
            Meaning::Accepted => {
                return Ok(Some(Reply::Accepted(
                    response.is_whole.then_some(response.body),
                )));
            }
            Meaning::Absent => return Ok(Some(Reply::Absent(wrong(self, &call)))),
            Meaning::Refused => return Ok(Some(Reply::Refused(self.refusal(&call, &response)))),
            Meaning::Unauthorized if !was_unauthorized && self.destination.token.is_some() => {
                // Requests that went with the same token share one renewal.
                self.token.take_if(|_| call.token == self.tokens);
                self.unsent.push_back(call);
            }
            Meaning::Unauthorized | Meaning::Wrong => return Err(wrong(self, &call)),
            Meaning::SlowDown | Meaning::Passing => {
                let cause = format!("HTTP {status}; see its logs, or lower --rate");
                let not_before = self.repeat(call, &cause, response.retry_after);
                if meaning == Meaning::SlowDown {
                    self.gate = self.gate.max(not_before);
                }
            }
        }
        Ok(None)
    }

    /// Gives the time at which the call goes again.
    fn repeat(&mut self, mut call: Call, cause: &str, asked: Option<Duration>) -> Instant {
        let error = self.error(Kind::Target, &call, cause);
        self.observer.failed(&error);
        if self
            .warned_at
            .is_none_or(|then| then.elapsed() >= WARN_EVERY)
        {
            tracing::warn!("{error} (retrying)");
            self.warned_at = Some(Instant::now());
        }
        self.failure = Some(error);
        let pause = BACKOFF.pause(call.failures, self.progress_at.elapsed());
        // Senders that have failed together should not come back together.
        let share = 0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
        let pause = pause.mul_f64(share);
        let not_before = Instant::now() + pause.max(asked.unwrap_or_default());
        call.not_before = not_before;
        call.failures = call.failures.saturating_add(1);
        self.unsent.push_back(call);
        not_before
    }

    fn note_progress(&mut self) {
        self.progress_at = Instant::now();
        self.observer.made_progress();
        let is_well = |_: &mut Error| {
            self.unsent
                .iter()
                .chain(&self.sent)
                .all(|it| it.failures == 0)
        };
        if self.failure.take_if(is_well).is_some() {
            self.observer.recovered();
        }
    }

    fn check_progress(&self) -> Result<()> {
        let pace = &self.destination.pace;
        match &self.failure {
            Some(failure) if pace.gives_up && self.progress_at.elapsed() >= pace.timeout => {
                let time = show_duration(pace.timeout);
                Err(Kind::Fatal.error(format!("{failure} (gave up after {time} without progress)")))
            }
            _ => Ok(()),
        }
    }

    fn error(&self, kind: Kind, call: &Call, cause: &str) -> Error {
        let (origin, request) = (&self.destination.origin, &call.request.shown);
        kind.error(format!("the target at {origin} fails {request}: {cause}"))
    }

    fn refusal(&self, call: &Call, response: &Response) -> Refusal {
        let secrets = self.destination.secrets.iter();
        let secrets = secrets.chain(self.token.as_ref().map(|token| &token.value));
        let body = answer::quote(&response.body, secrets.map(Secret::expose));
        let cause = format!(
            "{} gets HTTP {}: {body}",
            call.request.shown, response.status
        );
        Refusal::because(cause.trim_end_matches([':', ' ']))
    }
}

async fn exchange(request: RequestBuilder, limit: usize) -> reqwest::Result<Response> {
    let mut response = request.send().await?;
    let retry_after = response
        .headers()
        .get(RETRY_AFTER)
        .and_then(|it| it.to_str().ok());
    let retry_after = retry_after.and_then(|it| answer::retry_after(it, jiff::Timestamp::now()));
    let mut body = Vec::new();
    let is_whole = loop {
        match response.chunk().await? {
            Some(chunk) if body.len() + chunk.len() <= limit => body.extend_from_slice(&chunk),
            Some(chunk) => {
                body.extend_from_slice(&chunk[..limit - body.len()]);
                break false;
            }
            None => break true,
        }
    };
    Ok(Response {
        status: response.status(),
        retry_after,
        body,
        is_whole,
    })
}
