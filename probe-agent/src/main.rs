//! The `probe-agent` command.

fn main() -> std::process::ExitCode {
    probe_agent::cli::main()
}
