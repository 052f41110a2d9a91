//! The machine that a task runs on: root access, and installing what is missing.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

pub struct Host {
    pub sh: Shell,
    pub root: PathBuf,
    pub target: PathBuf,
    is_root: bool,
}

impl Host {
    pub fn new() -> Result<Self> {
        let sh: Shell = Shell::new()?;
        let manifest: String = sh.var("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        let root: PathBuf = Path::new(&manifest).parent().context("xtask is outside a workspace")?.into();
        sh.change_dir(&root);
        let target: PathBuf = root.join(sh.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()));
        let is_root: bool = std::fs::metadata("/proc/self")?.uid() == 0;
        Ok(Self { sh, root, target, is_root })
    }

    /// The words that run a program as root, to be followed by `NAME=value` pairs and the program.
    fn root_prefix(&self) -> &'static [&'static str] {
        if self.is_root { &["env"] } else { &["sudo", "env"] }
    }

    pub fn as_root(&self, program: impl AsRef<OsStr>) -> Cmd<'_> {
        let prefix: &[&str] = self.root_prefix();
        self.sh.cmd(prefix[0]).args(&prefix[1..]).arg(program)
    }

    /// A `--config` value with which cargo builds as the user, and runs only the result as root, with these variables.
    pub fn root_runner(&self, variables: &[(&str, &Path)]) -> String {
        let mut runner: Vec<String> = self.root_prefix().iter().map(ToString::to_string).collect();
        runner.extend(variables.iter().map(|(name, path)| format!("{name}={}", path.display())));
        format!("target.'cfg(all())'.runner={runner:?}")
    }

    /// Builds the release binary and returns its path.
    pub fn build_agent(&self) -> Result<PathBuf> {
        cmd!(self.sh, "cargo build --release --locked --package probe-agent").run()?;
        Ok(self.target.join("release/probe-agent"))
    }

    /// Installs the Debian packages that are missing. Their services neither start now nor at boot.
    pub fn install(&self, packages: &[&str]) -> Result<()> {
        let missing: Vec<&str> = packages.iter().copied().filter(|name| !self.has_package(name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        eprintln!("Installing with apt (no service is started): {}", missing.join(" "));
        self.as_root("sh")
            .arg(self.root.join("xtask/install-packages.sh"))
            .args(&missing)
            .quiet()
            .run()
            .with_context(|| format!("could not install {}", missing.join(", ")))
    }

    /// A virtual environment under `target/` with the packages of `tests/python/NAME.txt`. Returns its `bin`.
    pub fn python(&self, name: &str) -> Result<PathBuf> {
        let requirements: PathBuf = self.root.join(format!("tests/python/{name}.txt"));
        let wanted: String = self.sh.read_file(&requirements)?;
        let venv: PathBuf = self.target.join("python").join(name);
        let stamp: PathBuf = venv.join("installed.txt");
        if self.sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
            self.install(&["python3-venv"])?;
            let names: Vec<&str> = wanted.lines().collect();
            eprintln!("Installing with pip into {}: {}", venv.display(), names.join(" "));
            cmd!(self.sh, "/usr/bin/python3 -m venv --clear {venv}").quiet().run()?;
            cmd!(self.sh, "{venv}/bin/pip install --quiet --requirement {requirements}").quiet().run()?;
            self.sh.write_file(&stamp, wanted)?;
        }
        Ok(venv.join("bin"))
    }

    /// Installs the packages of `tests/node`, and returns that folder.
    pub fn node(&self) -> Result<PathBuf> {
        let folder: PathBuf = self.root.join("tests/node");
        let wanted: String = self.sh.read_file(folder.join("package.json"))?;
        let stamp: PathBuf = folder.join("node_modules/installed.json");
        if cmd!(self.sh, "npm --version").quiet().read().is_err() {
            self.install(&["nodejs", "npm"])?;
        }
        if self.sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
            eprintln!("Installing with npm into {}: OpenAI's SDK, ESLint and TypeScript", folder.display());
            cmd!(self.sh, "npm --prefix {folder} install --silent --no-package-lock --ignore-scripts")
                .quiet()
                .run()?;
            self.sh.write_file(&stamp, wanted)?;
        }
        Ok(folder)
    }

    fn has_package(&self, name: &str) -> bool {
        let query = self.sh.cmd("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", name]);
        query.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    }
}
