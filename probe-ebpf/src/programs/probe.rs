//! The programs that time the agent's own sockets. They need Linux 5.12, where tracing programs gained
//! `bpf_get_socket_cookie`.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has no stable atomic add")]

mod arrival;
mod headers;
mod lifecycle;
mod options;
mod output;
mod runtime;
