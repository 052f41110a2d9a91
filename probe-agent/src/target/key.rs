//! Finds a target's API key. No error here quotes it.

use anyhow::{Result, bail, ensure};
use probe_core::api::Api;

use super::Options;

pub fn read(options: &Options, api: Api) -> Result<Option<String>> {
    if options.no_key {
        return Ok(None);
    }
    let (source, key) = match &options.key_file {
        Some(path) => (format!("the key file {}", path.display()), super::read_text(path, "key file")?),
        None => {
            let name = options.key_env.as_deref().unwrap_or(api.dialect().facts().key_variable);
            let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let looks_random =
                name.len() >= 20 && name.contains(char::is_lowercase) && name.contains(char::is_numeric);
            match std::env::var_os(name).filter(|_| is_name) {
                Some(key) => (name.into(), key.to_string_lossy().into_owned()),
                None if !is_name || looks_random => {
                    bail!("--key-env (key_env) takes the name of an environment variable, not the key itself")
                }
                None => bail!(
                    "no API key: {name} is not set. Export it, name another variable with --key-env (key_env), \
                     or use --no-key (no_key) for a server that needs none"
                ),
            }
        }
    };
    let key = key.trim();
    ensure!(!key.is_empty(), "no API key: {source} is empty");
    ensure!(
        key.bytes().all(|byte| byte.is_ascii_graphic()),
        "{source} must hold the key alone, but it has a space, a line break or a character outside ASCII"
    );
    Ok(Some(key.into()))
}
