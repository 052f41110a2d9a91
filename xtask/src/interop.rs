//! `cargo xtask interop`: the tests against real relays, including those too heavy for CI.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::host::Host;
use crate::test;

pub fn run(host: &Host) -> Result<()> {
    host.install(test::PACKAGES)?;
    let python: PathBuf = host.python("litellm")?;

    let prefix: PathBuf = host.target.join("ollama");
    let ollama: PathBuf = prefix.join("bin/ollama");
    if !ollama.exists() {
        eprintln!("Installing with micromamba into {}: {OLLAMA}", prefix.display());
        cmd!(host.sh, "micromamba create --quiet --yes -p {prefix} -c conda-forge {OLLAMA}")
            .run()
            .context("Ollama comes from conda-forge, which needs micromamba on PATH")?;
    }

    let models: PathBuf = host.target.join("models");
    for name in MODELS {
        let model: PathBuf = models.join(name);
        if !model.join("model.safetensors").exists() {
            eprintln!("Downloading {name} from Hugging Face into {}", model.display());
            let files =
                ["config.json", "generation_config.json", "special_tokens_map.json", "tokenizer_config.json"];
            cmd!(
                host.sh,
                "{python}/hf download HuggingFaceTB/{name} {files...} tokenizer.json model.safetensors --local-dir {model}"
            )
            .run()?;
        }
    }

    let litellm: PathBuf = python.join("litellm");
    let tests =
        test::end_to_end(host, &[("LITELLM", &litellm), ("OLLAMA", &ollama), ("MODELS_DIR", &models)]);
    Ok(tests
        .args(["--include-ignored", "--test-threads=1", "--nocapture", "proxies::", "interop::"])
        .run()?)
}

const OLLAMA: &str = "ollama=0.24.0=cpu*";
const MODELS: [&str; 2] = ["SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct"];
