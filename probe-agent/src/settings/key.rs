//! Finds a target's API key. No error here quotes it.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use probe_core::model::Api;
use url::Url;

use super::options::Options;

pub fn read(options: &Options, api: Api, url: &Url) -> Result<Option<String>> {
    match (&options.key_file, &options.key_env) {
        _ if options.no_key => Ok(None),
        (Some(path), _) => from_file(path).map(Some),
        (None, Some(name)) => from_variable(name).map(Some),
        (None, None) => from_variable(usual_variable(api, url)?).map(Some),
    }
}

pub fn from_file(path: &Path) -> Result<String> {
    checked(&super::text_file::read_text(path, "key file")?, &format!("the key file {}", path.display()))
}

/// The provider's usual variable holds the provider's key, so it goes unasked only where the provider's SDK would send it.
pub fn usual_variable(api: Api, url: &Url) -> Result<&'static str> {
    let facts = api.dialect().facts();
    let host = url.host_str().unwrap_or("").trim_end_matches('.');
    // OpenAI has regional hosts, such as eu.api.openai.com.
    let is_provider = host
        .strip_suffix(facts.provider_host)
        .is_some_and(|region| region.is_empty() || region.ends_with('.'));
    let base_url = std::env::var(facts.base_url_variable).ok().and_then(|base| Url::parse(base.trim()).ok());
    ensure!(
        (is_provider && url.scheme() == "https")
            || base_url.is_some_and(|base| base.origin() == url.origin()),
        "no API key is named for {host}: {variable} goes unasked only to https://{}, or to the host in {}.\n\
         Put this server's key in a variable, and add --key-env RELAY_KEY (in a config, key_env = \"RELAY_KEY\").\n\
         If {variable} is its key, add --key-env {variable}. If it needs none, add --no-key (no_key = true)",
        facts.provider_host,
        facts.base_url_variable,
        variable = facts.key_variable,
    );
    Ok(facts.key_variable)
}

fn from_variable(name: &str) -> Result<String> {
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let looks_random =
        name.len() >= 20 && name.contains(char::is_lowercase) && name.contains(char::is_numeric);
    match std::env::var_os(name).filter(|_| is_name) {
        Some(key) => checked(&key.to_string_lossy(), name),
        None if !is_name || looks_random => {
            bail!("--key-env (key_env) takes the name of an environment variable, not the key itself")
        }
        None => bail!(
            "no API key: {name} is not set. Export it, name another variable with --key-env (key_env), \
             or use --no-key (no_key) for a server that needs none"
        ),
    }
}

fn checked(key: &str, source: &str) -> Result<String> {
    let key = key.trim();
    ensure!(!key.is_empty(), "no API key: {source} is empty");
    ensure!(
        key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold the key alone, but it has a space, a line break or a character outside ASCII"
    );
    Ok(key.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_variable_goes_only_to_the_providers_own_host_over_tls() {
        let allows = |api: Api, url: &str| usual_variable(api, &url.parse().unwrap()).is_ok();
        assert!(allows(Api::OpenaiChat, "https://api.openai.com/v1"));
        assert!(allows(Api::OpenaiResponses, "https://eu.api.openai.com"));
        assert!(allows(Api::Anthropic, "https://API.anthropic.com."));
        assert!(allows(Api::Gemini, "https://generativelanguage.googleapis.com"));
        for url in [
            "http://api.openai.com",
            "https://api.openai.com.relay.example",
            "https://myapi.openai.com",
            "https://relay.example/api.openai.com",
            "https://api.anthropic.com",
        ] {
            assert!(!allows(Api::OpenaiChat, url), "{url}");
        }
    }
}
