//! Writes log lines on a thread of its own, so that a reader who has stopped reading cannot stop the probes.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;

#[derive(Clone)]
pub struct Queue {
    messages: SyncSender<Message>,
    /// Lines for which there was no room.
    pub dropped: Counter,
}

enum Message {
    Line(Vec<u8>),
    /// Dropped once all before it are written.
    Mark(SyncSender<()>),
}

/// The lines that wait until [`Backlog::start`].
pub struct Backlog(Receiver<Message>);

pub fn new() -> (Queue, Backlog) {
    let (messages, backlog) = sync_channel(LINES);
    (Queue { messages, dropped: Counter::default() }, Backlog(backlog))
}

impl Backlog {
    pub fn start(self) -> io::Result<()> {
        let write_all = move || {
            for message in self.0 {
                match message {
                    // A log on a full disk must not end the agent.
                    Message::Line(line) => _ = io::stderr().write_all(&line),
                    Message::Mark(done) => drop(done),
                }
            }
        };
        std::thread::Builder::new().name("log".into()).spawn(write_all).map(drop)
    }
}

impl Queue {
    /// Waits for what is queued to be written, if that is quick.
    pub fn drain(&self) {
        let (done, written) = sync_channel(0);
        if self.messages.try_send(Message::Mark(done)).is_ok() {
            let _ = written.recv_timeout(LAST_WRITE);
        }
    }
}

/// The formatter gives each line in one write.
impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.messages.try_send(Message::Line(line.into())).is_err() {
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Two of the largest bursts, in a few megabytes at most.
const LINES: usize = 8192;
const LAST_WRITE: Duration = Duration::from_secs(1);
