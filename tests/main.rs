//! End-to-end tests of the built binary, with eBPF loaded. They need root: run them with `cargo xtask test`.

mod apis;
mod cli;
mod config;
mod daemon;
mod endings;
mod explain;
mod field_cases;
mod fleet;
mod history;
mod hostile;
mod interop;
mod kernel;
mod otlp;
mod package;
mod prometheus;
mod proxies;
mod report;
mod retries;
mod sdk;
mod support;
mod timing;
mod transport;
mod watch;
