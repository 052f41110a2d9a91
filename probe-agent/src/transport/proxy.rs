//! A tunnel through an HTTP proxy.

use std::io;

use probe_core::model::{Ending, FailureKind, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::driver::Driver;
use super::failure::failed;
use super::wire::Wire;
use crate::settings::Proxy;

/// The proxy learns the relay's host and port, and never the key.
pub async fn tunnel(driver: &mut Driver<'_>, proxy: &Proxy, to: &Url) -> Result<(), Ending> {
    let authority = format!("{}:{}", to.host_str().unwrap_or(""), to.port_or_known_default().unwrap_or(443));
    let credentials = proxy.credentials.iter().map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let request = format!(
        "CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{}\r\n",
        String::from_iter(credentials)
    );
    let wire = driver.wire.clone();
    match driver.run(ask(wire, request)).await {
        Ok(Ok(200..300)) => Ok(()),
        Ok(Ok(status @ 400..500)) => {
            Err(failed(FailureKind::ProxyDenied, format!("it answered HTTP {status}")))
        }
        Ok(Ok(status)) => Err(failed(FailureKind::ProxyFailed, format!("it answered HTTP {status}"))),
        Ok(Err(error)) => Err(failed(FailureKind::ProxyFailed, error)),
        Err(_) => Err(failed(FailureKind::ProxyFailed, "it did not answer in time")),
    }
}

async fn ask(mut wire: Wire, request: String) -> io::Result<u16> {
    wire.write_all(request.as_bytes()).await?;
    let mut answer = Vec::new();
    while answer.len() < limits::HEADER_BYTES && wire.read_buf(&mut answer).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        if response.parse(&answer).map_err(|_| io::Error::other("its answer is not HTTP"))?.is_complete() {
            return Ok(response.code.unwrap_or(0));
        }
    }
    Err(io::Error::other("it gave no whole answer"))
}
