//! The HTTP client for collectors and webhooks.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use reqwest::blocking::Client;

use crate::settings::trust;

/// It follows no redirect and takes no proxy from the environment, so that nothing goes to a host that was not named.
pub fn client(ca_file: Option<&Path>, timeout: Duration) -> Result<Client> {
    let own_cas = ca_file.map(trust::read_ca_file).transpose()?;
    let client = Client::builder()
        .tls_backend_preconfigured(trust::client_config(own_cas.unwrap_or_default())?)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .timeout(timeout);
    Ok(client.build()?)
}
