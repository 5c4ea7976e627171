//! `strandline health`: a container's health check, for an image that has no HTTP client.
//!
//! Every failure is status 1, a wrong configuration too, because Docker reserves 2.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde_json::json;

use super::{Common, output};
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
    let config = common.load_for_subscriber().map_err(|error| Kind::Fatal.error(error))?;
    let page = if options.ready { "readyz" } else { "healthz" };
    let url = config.http.map(|http| reachable(http.listen).map(|address| format!("http://{address}/{page}")));
    let url = url.transpose()?;
    let answer = match &url {
        Some(url) => ask(url, common.timeout.min(PATIENCE))?,
        None if options.ready => {
            return Err(
                Kind::Fatal.error("the configuration has no [http] section, so /readyz cannot be asked; add one")
            );
        }
        // The image asks regardless, and a connector without a listener is not unhealthy for that.
        None => "not checked: the configuration has no [http] section".to_owned(),
    };
    if common.json { output::json(&json!({"url": url, "answer": answer})) } else { output::line(answer) }
}

fn reachable(listen: SocketAddr) -> Result<SocketAddr> {
    if listen.port() == 0 {
        return Err(
            Kind::Fatal.error("http.listen has port 0, so the connector's port is unknown; give it a fixed one")
        );
    }
    Ok(match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    })
}

fn ask(url: &str, patience: Duration) -> Result<String> {
    let silent = |cause: reqwest::Error| {
        Kind::Fatal.error(format!("{url} does not answer: {}; is `strandline run` running?", root_cause(&cause)))
    };
    let client = reqwest::blocking::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let response = client.timeout(patience).build().and_then(|client| client.get(url).send()).map_err(silent)?;
    let status = response.status();
    let answer = response.text().map_err(silent)?.trim_end().to_owned();
    if status == 200 { Ok(answer) } else { Err(Kind::Fatal.error(format!("{url} answers {status}: {answer}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_address_is_asked_on_loopback() {
        for (listen, asked) in
            [("0.0.0.0:9187", "127.0.0.1:9187"), ("[::]:9187", "[::1]:9187"), ("127.0.0.2:80", "127.0.0.2:80")]
        {
            assert_eq!(reachable(listen.parse().unwrap()).unwrap().to_string(), asked);
        }
    }
}
