//! What the relay does with one request.

use std::time::Duration;

use bytes::Bytes;

use crate::Fault;

#[derive(Clone, Debug)]
pub struct Script {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// How long the headers take.
    pub delay: Duration,
    pub steps: Vec<Step>,
    pub end: End,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// One write of body bytes.
    Send(Bytes),
    /// One write outside the body's framing. HTTP/1.1 only.
    Raw(Bytes),
    /// Counts from when the previous wait was due to end, so that lateness does not add up.
    Wait(Duration),
    Inject(Fault),
    /// Into the link between the edge and the origin.
    InjectBehindEdge(Fault),
    /// Sends until the client leaves.
    Forever {
        bytes: Bytes,
        every: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Ends the body, and keeps the connection.
    Tidy,
    /// The same, and resets the connection when the next request comes. On HTTP/2, as `Tidy`.
    ResetOnReuse,
    /// Leaves the body unended, and closes. On HTTP/1.1 a TLS close_notify comes before the FIN.
    Close,
    /// FIN with no close_notify.
    Abrupt,
    Reset,
    /// Says nothing more, and keeps the connection.
    Hang,
    /// RST_STREAM. On HTTP/1.1, as `Close`.
    ResetStream,
    /// GOAWAY. On HTTP/1.1, as `Close`.
    GoAway,
}

impl Script {
    /// A 200 event stream, so far empty.
    pub fn stream() -> Self {
        Self::response(200, "text/event-stream")
    }

    pub fn response(status: u16, content_type: &str) -> Self {
        let headers = vec![("content-type".into(), content_type.into())];
        Self { status, headers, delay: Duration::ZERO, steps: Vec::new(), end: End::Tidy }
    }

    pub fn json(status: u16, body: &serde_json::Value) -> Self {
        Self::response(status, "application/json").send(body.to_string())
    }

    /// With `connection: close`, an HTTP/1.1 body is not chunked, and ends with the connection.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn send(self, bytes: impl AsRef<[u8]>) -> Self {
        self.step(Step::Send(Bytes::copy_from_slice(bytes.as_ref())))
    }

    pub fn wait(self, duration: Duration) -> Self {
        self.step(Step::Wait(duration))
    }

    pub fn inject(self, fault: Fault) -> Self {
        self.step(Step::Inject(fault))
    }

    pub fn forever(self, bytes: impl AsRef<[u8]>, every: Duration) -> Self {
        self.step(Step::Forever { bytes: Bytes::copy_from_slice(bytes.as_ref()), every })
    }

    /// Sends each frame and then waits `gap`.
    pub fn paced(self, frames: &[String], gap: Duration) -> Self {
        frames.iter().fold(self, |script, frame| script.send(frame).wait(gap))
    }

    /// Of its waits.
    pub fn duration(&self) -> Duration {
        let waits =
            self.steps.iter().filter_map(|step| if let Step::Wait(wait) = step { Some(wait) } else { None });
        self.delay + waits.sum::<Duration>()
    }

    pub fn end(self, end: End) -> Self {
        Self { end, ..self }
    }
}
