//! What the kernel's events say of one connection, if they are all there.

use super::context::Context;
use super::flow::Flow;
use crate::model::{Connection, Exchange, KernelEvent, Mark, Offset, Seq, TcpEvent, Time};

/// A connection's kernel log, once it is known to account for every byte that was read.
pub struct KernelView {
    /// In the order of time.
    pub events: Vec<KernelEvent>,
    /// Its times count from the connection's start. `None` if the connection never came up.
    pub flow: Option<Flow>,
    origin: Time,
}

impl KernelView {
    /// `None` without eBPF, and for a trace with holes: a missing event would pass for a lost packet.
    ///
    /// `marks` are those of the frames of `exchange`, which is one of the connection's.
    pub fn of(
        connection: &Connection,
        exchange: &Exchange,
        marks: impl Iterator<Item = Mark>,
    ) -> Option<Self> {
        let log = connection.kernel.as_ref().filter(|log| log.lost == 0)?;
        let mut events = log.events.clone();
        events.sort_by_key(|event| event.at);
        let mut view = Self { events, flow: None, origin: connection.started };
        let first_seq = view.events.iter().find_map(|event| match event.what {
            TcpEvent::SynAck(Seq(initial)) => Some(Seq(initial.wrapping_add(1))),
            _ => None,
        });
        if let Some(first_seq) = first_seq {
            let segments = view.events.iter().filter_map(|event| match event.what {
                TcpEvent::Segment(segment) => Some((event.at, segment)),
                _ => None,
            });
            let context = Context {
                origin: connection.started,
                first_seq,
                rtt_ms: connection.path.min_rtt_ms.unwrap_or(0.0),
                keepalive: connection.keepalive,
                one_way_from: exchange.head.as_ref().map_or(Offset(u64::MAX), |head| head.mark.end),
            };
            view.flow = Some(Flow::new(segments, context));
        }

        // Whatever the agent read must have been seen to arrive, and before it was read.
        let mut marks = marks.chain([exchange.end.mark]);
        let explained =
            |mark: Mark| mark.end == Offset(0) || view.arrival(mark).is_some_and(|at| at <= mark.read);
        marks.all(explained).then_some(view)
    }

    /// When every byte before the mark had come. `None` if one never did, or for a mark at offset 0.
    pub fn arrival(&self, mark: Mark) -> Option<Time> {
        Some(self.origin.plus_ms(self.flow.as_ref()?.ready(mark.end)?))
    }

    /// The time of the earliest event that `wanted` accepts.
    pub fn first(&self, wanted: impl Fn(TcpEvent) -> bool) -> Option<Time> {
        self.events.iter().find(|event| wanted(event.what)).map(|event| event.at)
    }

    /// Our retransmits before the connection was up, and after.
    pub fn retransmits(&self) -> (u64, u64) {
        let established = self.first(|what| what == TcpEvent::Established).unwrap_or(Time(i64::MAX));
        let all = self.events.iter().filter(|event| event.what == TcpEvent::Retransmit);
        all.fold(
            (0, 0),
            |(syn, data), event| if event.at < established { (syn + 1, data) } else { (syn, data + 1) },
        )
    }
}
