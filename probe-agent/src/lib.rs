//! Everything in probe-agent that touches a socket, a file or a clock. All judgement is in `probe_core`.
//!
//! Each module uses only those below it, or to its right:
//!
//! ```text
//! cli      daemon                the commands; the life of `run`
//! render   export    store       text and pages; Prometheus and OTLP; SQLite and PostgreSQL
//! tap  probe  watch  runtime     the sources of connections, and the thread that probes share
//! transport          kernel      our own connections; the eBPF programs
//! settings                       flags and the config file, checked
//! logging  host      clock       this process and its machine
//! ```

pub mod cli;
mod clock;
mod daemon;
mod export;
mod host;
mod kernel;
mod logging;
mod probe;
mod render;
mod runtime;
mod settings;
mod store;
mod tap;
mod transport;
mod watch;
