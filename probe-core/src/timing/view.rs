//! What the kernel's events say of one attempt, if they are all there.

use crate::flow::{Context, Flow};
use crate::trace::{Happening, KernelEvent, Mark, Trace};
use crate::units::{Offset, Seq, Time};

pub struct KernelView {
    /// In the order of time.
    pub events: Vec<KernelEvent>,
    /// Its times count from `trace.started`. `None` if the connection never came up.
    pub flow: Option<Flow>,
    origin: Time,
}

impl KernelView {
    /// `None` without eBPF, and for a trace with holes: a missing event would pass for a lost packet.
    pub fn of(trace: &Trace) -> Option<Self> {
        let log = trace.kernel.as_ref().filter(|log| log.lost == 0)?;
        let mut events = log.events.clone();
        events.sort_by_key(|event| event.at);
        let mut view = Self { events, flow: None, origin: trace.started };
        let first_seq = view.events.iter().find_map(|event| match event.what {
            Happening::SynAck(Seq(initial)) => Some(Seq(initial.wrapping_add(1))),
            _ => None,
        });
        if let Some(first_seq) = first_seq {
            let segments = view.events.iter().filter_map(|event| match event.what {
                Happening::Segment(segment) => Some((event.at, segment)),
                _ => None,
            });
            let context = Context {
                origin: trace.started,
                first_seq,
                rtt_ms: trace.path.min_rtt_ms.unwrap_or(0.0),
                keepalive: trace.setup.keepalive,
                one_way_from: trace.head.as_ref().map_or(Offset(u64::MAX), |head| head.mark.end),
            };
            view.flow = Some(Flow::new(segments, context));
        }

        // Whatever the agent read must have been seen to arrive, and before it was read.
        let mut marks = trace.reply.frames.iter().map(|frame| frame.mark).chain([trace.end.mark]);
        let explained =
            |mark: Mark| mark.end == Offset(0) || view.arrival(mark).is_some_and(|at| at <= mark.read);
        marks.all(explained).then_some(view)
    }

    pub fn arrival(&self, mark: Mark) -> Option<Time> {
        Some(self.origin.plus_ms(self.flow.as_ref()?.ready(mark.end)?))
    }

    pub fn first(&self, wanted: impl Fn(Happening) -> bool) -> Option<Time> {
        self.events.iter().find(|event| wanted(event.what)).map(|event| event.at)
    }

    /// Our retransmits before the connection was up, and after.
    pub fn retransmits(&self) -> (u64, u64) {
        let established = self.first(|what| what == Happening::Established).unwrap_or(Time(i64::MAX));
        let all = self.events.iter().filter(|event| event.what == Happening::Retransmit);
        all.fold(
            (0, 0),
            |(syn, data), event| if event.at < established { (syn + 1, data) } else { (syn, data + 1) },
        )
    }
}
