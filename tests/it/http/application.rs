//! An application with a REST API and a webhook, which checks what it is sent.
//!
//! It keeps every version of every row, and notes as a fault: a detail before its header, a header's
//! delete before its details', and one id for two requests.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::runtime::Runtime;

/// A table and a key.
pub type RowName = (String, String);
type Rule = Box<dyn FnMut(&Call) -> Option<Response> + Send>;

#[derive(Clone)]
pub struct Call {
    pub method: String,
    /// As it was sent, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    pub at: Instant,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn events(&self) -> Vec<Value> {
        let mut body: Value = serde_json::from_str(&self.body).unwrap();
        serde_json::from_value(body["events"].take()).unwrap()
    }
}

#[derive(Clone)]
pub struct Reference {
    pub detail: String,
    pub header: String,
    from: Vec<String>,
    to: Vec<String>,
}

impl Reference {
    /// Whether the detail points at the header.
    pub fn joins(&self, detail: &Value, header: &Value) -> bool {
        self.applies(detail)
            && std::iter::zip(&self.from, &self.to)
                .all(|(from, to)| plain(&text(&detail[from])) == plain(&text(&header[to])))
    }

    fn applies(&self, detail: &Value) -> bool {
        self.from.iter().all(|column| !detail[column].is_null())
    }
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<RowName, Value>,
    /// Each version that differs from the one before. A deleted row's is null.
    pub versions: BTreeMap<RowName, Vec<Value>>,
    pub references: Vec<Reference>,
    /// It takes the rows that break a reference, and only notes them.
    pub is_lenient: bool,
    /// The details that came before their headers.
    pub early: Vec<RowName>,
    pub calls: Vec<Call>,
    /// It stops answering after so many writes.
    pub hangs_after: Option<usize>,
    /// With a seed, it is slow now and then, asks for a pause, and fails before or after a write.
    pub whims: Option<fastrand::Rng>,
    pub delay: Duration,
    pub most_open: usize,
    open: usize,
    faults: Vec<String>,
    requests_by_id: HashMap<String, String>,
    rule: Option<Rule>,
}

pub struct Application {
    pub url: String,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

impl Application {
    pub fn start() -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let routes =
            axum::Router::new().fallback(async move |request| serve(&shared, request).await);
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self {
            url,
            state,
            _runtime: runtime,
        }
    }

    pub fn hook(&self) -> String {
        format!("{}/hook", self.url)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn refers(&self, detail: &str, from: &[&str], header: &str, to: &[&str]) {
        let owned = |columns: &[&str]| columns.iter().map(ToString::to_string).collect();
        self.state().references.push(Reference {
            detail: detail.to_owned(),
            header: header.to_owned(),
            from: owned(from),
            to: owned(to),
        });
    }

    /// The rule may answer a request in the application's place.
    pub fn rule(&self, rule: impl FnMut(&Call) -> Option<Response> + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    /// Refuses each body that has this text.
    pub fn refuses(&self, text: &'static str) {
        self.rule(move |call| {
            call.body
                .contains(text)
                .then(|| answer(422, "not on the list"))
        });
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state().calls)
    }

    /// The methods and paths since calls were last taken.
    pub fn take_requests(&self) -> Vec<String> {
        let show = |call: Call| format!("{} {}", call.method, &call.path["/v1".len()..]);
        self.take_calls().into_iter().map(show).collect()
    }

    pub fn row(&self, table: &str, key: &str) -> Value {
        let name = (table.to_owned(), key.to_owned());
        self.state().rows.get(&name).cloned().unwrap_or_default()
    }

    pub fn keys(&self, table: &str) -> Vec<String> {
        let state = self.state();
        let names = state.rows.keys().filter(|name| name.0 == table);
        names.map(|name| name.1.clone()).collect()
    }

    #[track_caller]
    pub fn assert_no_fault(&self) {
        let faults = self.state().faults.clone();
        assert_eq!(faults, [""; 0]);
    }
}

pub fn answer(status: u16, body: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_owned()).into_response()
}

pub fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

async fn serve(state: &Mutex<State>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return answer(400, "the sender has gone");
    };
    let call = Call {
        method: head.method.to_string(),
        path: head.uri.to_string(),
        headers: head.headers,
        body: String::from_utf8(body.into()).unwrap(),
        at: Instant::now(),
    };
    let (whim, delay) = state.lock().unwrap().receive(&call);
    tokio::time::sleep(delay + Duration::from_millis(if whim < 20 { whim } else { 0 })).await;
    let response = state.lock().unwrap().respond(&call, whim);
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

impl State {
    /// Gives a number below 100 that says what befalls the call, and the usual delay.
    fn receive(&mut self, call: &Call) -> (u64, Duration) {
        self.open += 1;
        self.most_open = self.most_open.max(self.open);
        self.calls.push(call.clone());
        let request = format!("{} {} {}", call.method, call.path, call.body);
        let id = call.header("idempotency-key");
        let earlier = self.requests_by_id.insert(id.to_owned(), request.clone());
        if call.method != "GET" && (id.is_empty() || earlier.is_some_and(|it| it != request)) {
            self.faults
                .push(format!("the id {id:?} does not name just {request}"));
        }
        (
            self.whims.as_mut().map_or(50, |random| random.u64(..100)),
            self.delay,
        )
    }

    /// `None` if it hangs.
    fn respond(&mut self, call: &Call, whim: u64) -> Option<Response> {
        self.open -= 1;
        if self.hangs_after == Some(0) {
            return None;
        }
        let own = match whim {
            97 => Some(with_header(answer(429, ""), "retry-after", "0")),
            98 => Some(answer(502, "")),
            _ => self.rule.as_mut().and_then(|rule| rule(call)),
        };
        if own.is_some() {
            return own;
        }
        let response = self.handle(call);
        if let Some(writes) = &mut self.hangs_after {
            *writes -= 1;
        }
        let response = if whim == 99 {
            answer(500, "")
        } else {
            response
        };
        (self.hangs_after != Some(0)).then_some(response)
    }

    fn handle(&mut self, call: &Call) -> Response {
        let path = call.path.split('?').next().unwrap();
        let Some(path) = path.strip_prefix("/v1/") else {
            return answer(404, "");
        };
        if path == "hook" {
            return self.take_events(call);
        }
        let (table, key) = path.split_once('/').unwrap_or((path, ""));
        let body: Value = serde_json::from_str(&call.body).unwrap_or_default();
        let key = match call.method.as_str() {
            "POST" => text(&body["id"]),
            _ => percent_decode_str(key).decode_utf8().unwrap().into(),
        };
        let name = (table.to_owned(), key);
        match (call.method.as_str(), self.rows.get(&name)) {
            ("GET", Some(row)) => answer(200, &row.to_string()),
            ("POST", Some(_)) => answer(409, "it is there already"),
            ("GET" | "PATCH" | "DELETE", None) => answer(404, ""),
            _ => self.write(name, body),
        }
    }

    /// It takes a batch that it has had before as a new one, as a careless receiver would.
    fn take_events(&mut self, call: &Call) -> Response {
        for event in call.events() {
            let key = Vec::from_iter(event["key"].as_object().unwrap().values().map(text));
            let table = ["schema", "table"]
                .map(|it| text(&event["source"][it]))
                .join(".");
            let table = table.trim_start_matches("public.").to_owned();
            self.write((table, key.join("/")), event["after"].clone());
        }
        answer(204, "")
    }

    /// A null row is a delete.
    fn write(&mut self, name: RowName, row: Value) -> Response {
        let rows_of =
            |table: &str| Vec::from_iter(self.rows.iter().filter(|(it, _)| it.0 == table));
        let lacks_header = self.references.iter().any(|it| {
            let is_own_header = it.header == name.0 && it.joins(&row, &row);
            let is_header = |(_, header): (_, &Value)| it.joins(&row, header);
            it.detail == name.0
                && it.applies(&row)
                && !is_own_header
                && !rows_of(&it.header).into_iter().any(is_header)
        });
        let deleted = self.rows.get(&name).filter(|_| row.is_null());
        let has_details = self.references.iter().any(|it| {
            let is_detail =
                |(key, detail)| key != &name && deleted.is_some_and(|old| it.joins(detail, old));
            it.header == name.0 && rows_of(&it.detail).into_iter().any(is_detail)
        });
        if lacks_header {
            self.early.push(name.clone());
        }
        if (lacks_header || has_details) && !self.is_lenient {
            self.faults
                .push(format!("{name:?} as {row} breaks a reference"));
            return answer(409, "it breaks a reference");
        }
        let versions = self.versions.entry(name.clone()).or_default();
        if *versions.last().unwrap_or(&Value::Null) != row {
            versions.push(row.clone());
        }
        match row {
            Value::Null => self.rows.remove(&name),
            row => self.rows.insert(name, row),
        };
        answer(200, "{}")
    }
}

pub fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// One spelling for the values of the random schemas that PostgreSQL holds equal.
fn plain(text: &str) -> String {
    let text = text.trim_end().trim_end_matches(".0").to_lowercase();
    match text.strip_suffix(":00:00") {
        Some(hours) => format!("{} day", hours.parse::<u32>().unwrap() / 24),
        None => text.replace("days", "day"),
    }
}
