//! The judge on traces that were recorded in the lab. They are of format 1, so they also show that it still opens.

use crate::model::{Cause, Clock, Connection, Finding, Outcome, TcpEvent, parse_traces};
use crate::response::Evidence;

fn judge(connection: &Connection) -> Finding {
    crate::verdict::judge(&Evidence::of_last(connection))
}

macro_rules! recorded {
    ($name:literal) => {
        parse_traces(concat!("[", include_str!(concat!("../traces/", $name, ".json")), "]"))
            .unwrap()
            .remove(0)
    };
}

#[test]
fn a_sender_that_repeats_what_we_hold_has_timed_out() {
    let finding = judge(&recorded!("outage-with-lost-ack"));
    assert_eq!((finding.jitter_source, finding.buffered), (Some(Cause::Network), Some(false)));
    assert!(finding.tcp.inbound_losses >= Some(9));
}

#[test]
fn a_batch_that_straddles_a_tick_is_still_one_batch() {
    let finding = judge(&recorded!("batches-across-ticks"));
    assert_eq!((finding.jitter_source, finding.buffered), (Some(Cause::Buffer), Some(true)));
}

#[test]
fn a_record_whose_first_half_was_resent_waited_for_the_network() {
    let finding = judge(&recorded!("outage-inside-a-record"));
    assert_eq!((finding.jitter_source, finding.stalls[0].cause), (Some(Cause::Network), Cause::Network));
}

#[test]
fn a_pause_and_an_outage_are_told_apart_without_ids() {
    let causes: Vec<Cause> =
        judge(&recorded!("pause-then-outage-ipv6")).stalls.iter().map(|stall| stall.cause).collect();
    assert_eq!(causes, [Cause::Generation, Cause::Network]);
}

#[test]
fn a_pause_behind_full_batches_is_a_generation_stall_with_unknown_jitter() {
    let finding = judge(&recorded!("pause-in-a-size-buffer"));
    assert_eq!((finding.jitter_source, finding.stalls[0].cause), (Some(Cause::Unknown), Cause::Generation));
}

#[test]
fn a_trace_with_a_hole_claims_nothing_of_the_kernels_whether_or_not_the_hole_was_counted() {
    for lost in [1, 0] {
        let mut trace = recorded!("outage-inside-a-record");
        let log = trace.kernel.as_mut().unwrap();
        let last_data =
            log.events.iter().rposition(|event| matches!(event.what, TcpEvent::Segment(s) if s.len > 1000));
        log.events.remove(last_data.unwrap());
        log.lost = lost;

        let finding = judge(&trace);
        assert_eq!(
            (finding.outcome, finding.clock, finding.tcp.lost_events),
            (Outcome::Completed, Clock::User, Some(lost))
        );
        assert_eq!(
            (finding.jitter_ms.network, finding.tcp.inbound_losses, finding.buffered),
            (None, None, None)
        );
        assert_eq!((finding.jitter_source, finding.stalls[0].cause), (Some(Cause::Unknown), Cause::Unknown));
    }
}

#[test]
fn a_trace_of_format_1_is_the_same_once_stored_in_format_2() {
    let traces = [recorded!("outage-inside-a-record"), recorded!("pause-then-outage-ipv6")];
    assert_eq!(parse_traces(&serde_json::to_string(&traces).unwrap()).unwrap(), traces);
    let hollow = serde_json::to_string(&[Connection::default()]).unwrap();
    assert_eq!(parse_traces(&hollow).unwrap_err().to_string(), "a trace has no exchange");
}
