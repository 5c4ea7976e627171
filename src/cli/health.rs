//! `strandline health`: a container's health check, for an image that has no HTTP client.
//!
//! Every failure is status 1, a wrong configuration too, because Docker reserves 2.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use reqwest::{StatusCode, blocking::Client, redirect::Policy};
use serde_json::json;

use super::Common;
use crate::error::{Kind, Result, root_cause};

/// The listener answers at once or never, and the image's HEALTHCHECK waits for 5 s.
const PATIENCE: Duration = Duration::from_secs(4);

const EXAMPLES: &str = "\
Examples:
  strandline health            status 0 if the connector on this host is alive
  strandline health --ready    status 0 if its cycles succeed or it stands by; else says why";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    /// Ask /readyz instead
    #[arg(long)]
    ready: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let (url, answer) = check(common, options).map_err(|cause| Kind::Fatal.error(cause))?;
    common.print(&json!({"url": url, "answer": answer}), &answer)
}

/// Returns the URL that was asked, if any, and the answer.
fn check(common: &Common, options: &Options) -> Result<(Option<String>, String), String> {
    const NO_LISTENER: &str = "the configuration has no [http] section";
    let config = common.load_for_subscriber().map_err(|it| it.message)?;
    let Some(http) = config.http else {
        if options.ready {
            return Err(format!(
                "{NO_LISTENER}, so /readyz cannot be asked; add one"
            ));
        }
        // The image asks regardless, and a connector without a listener is not unhealthy for that.
        return Ok((None, format!("not checked: {NO_LISTENER}")));
    };
    let page = if options.ready { "readyz" } else { "healthz" };
    let url = format!("http://{}/{page}", reachable(http.listen)?);
    let silent = |cause: reqwest::Error| {
        format!(
            "{url} does not answer: {}; is `strandline run` running?",
            root_cause(&cause)
        )
    };
    let (status, answer) = get(&url, common.timeout.min(PATIENCE)).map_err(silent)?;
    if status != StatusCode::OK {
        return Err(format!("{url} answers {status}: {answer}"));
    }
    Ok((Some(url), answer))
}

fn reachable(listen: SocketAddr) -> Result<SocketAddr, &'static str> {
    if listen.port() == 0 {
        return Err(
            "http.listen has port 0, so the connector's port is unknown; give it a fixed one",
        );
    }
    Ok(match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    })
}

fn get(url: &str, patience: Duration) -> reqwest::Result<(StatusCode, String)> {
    let client = Client::builder().no_proxy().redirect(Policy::none());
    let response = client.timeout(patience).build()?.get(url).send()?;
    Ok((response.status(), response.text()?.trim_end().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_address_is_asked_on_loopback() {
        for (listen, asked) in [
            ("0.0.0.0:9187", "127.0.0.1:9187"),
            ("[::]:9187", "[::1]:9187"),
            ("127.0.0.2:80", "127.0.0.2:80"),
        ] {
            assert_eq!(
                reachable(listen.parse().unwrap()).unwrap().to_string(),
                asked
            );
        }
    }
}
