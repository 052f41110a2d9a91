//! A connection that is up, as plain bytes both ways. It is for the tap, which passes on whatever comes.

use std::cell::RefCell;
use std::io::{self, BufRead, Write};
use std::task::{Context, Poll, ready};

use probe_core::model::{Close, Cut, Ending, Mark, Offset};
use rustls::ClientConnection;
use socket2::Socket;
use tokio::io::unix::AsyncFd;

use super::framing::Framing;
use super::socket::Counters;
use super::wire::Wire;
use crate::clock;

pub struct Pipe {
    socket: AsyncFd<Socket>,
    tls: Option<Box<ClientConnection>>,
    /// Read from the socket, and not yet a whole TLS record.
    unread: Vec<u8>,
    /// The handshake may have read more than it needed.
    has_leftovers: bool,
    /// The end of the latest record or line.
    pub mark: Mark,
    /// The bytes that we have sent over TCP.
    pub written: u64,
    pub close: Option<Close>,
}

/// Plain bytes that have been read.
#[derive(Default)]
pub struct Arrived {
    pub bytes: Vec<u8>,
    /// For each TLS record or line, where it ends among those bytes and in the connection.
    pub marks: Vec<(usize, Mark)>,
}

impl Pipe {
    /// Takes over from a wire that nothing else holds any more.
    pub fn new(wire: Wire, tls: Option<ClientConnection>) -> Self {
        let (mark, written) = (wire.mark(), wire.written());
        let (socket, unread) = wire.into_socket();
        Self { socket, tls: tls.map(Box::new), has_leftovers: true, unread, mark, written, close: None }
    }

    pub fn socket(&self) -> &Socket {
        self.socket.get_ref()
    }

    pub fn counters(&self) -> Option<Counters> {
        Counters::of(self.socket())
    }

    /// Reads once, and adds to `arrived`. The error is how the peer's bytes ended, and can come with the last of them.
    pub fn poll_read(&mut self, cx: &mut Context, arrived: &mut Arrived) -> Poll<Result<(), Ending>> {
        if std::mem::take(&mut self.has_leftovers) {
            return Poll::Ready(self.take(&[], arrived));
        }
        thread_local! {
            static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
        }
        loop {
            let mut guard = ready!(self.socket.poll_read_ready(cx)).map_err(|_| Ending::Cut(Cut::Reset))?;
            let read =
                SCRATCH.with_borrow_mut(|scratch| rustix::io::read(guard.get_inner(), &mut scratch[..]));
            // A short read has emptied the socket, which saves the call that would only say so.
            if read != Ok(READ_BYTES) {
                guard.clear_ready();
            }
            let (close, cut) = match read {
                Err(rustix::io::Errno::AGAIN) => continue,
                Err(_) => (Close::Reset, Cut::Reset),
                Ok(0) => (Close::Fin, if self.tls.is_some() { Cut::ClosedAbruptly } else { Cut::Closed }),
                Ok(len) => {
                    self.mark.read = clock::now();
                    return Poll::Ready(SCRATCH.with_borrow(|scratch| self.take(&scratch[..len], arrived)));
                }
            };
            self.close = self.close.or(Some(close));
            return Poll::Ready(Err(Ending::Cut(cut)));
        }
    }

    /// Sends some of `bytes`, and says how many it took. With none, it only sends what TLS still holds.
    pub fn poll_write(&mut self, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        match &mut self.tls {
            _ if bytes.is_empty() => Poll::Ready(Ok(0)),
            Some(tls) => Poll::Ready(tls.writer().write(bytes)),
            None => poll_send(&self.socket, &mut self.written, cx, |out| out.write(bytes)),
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            ready!(poll_send(&self.socket, &mut self.written, cx, |out| tls.write_tls(out)))?;
        }
        Poll::Ready(Ok(()))
    }

    /// One record at a time, so that each piece of plain text is tied to the TCP bytes that completed it.
    fn take(&mut self, fresh: &[u8], arrived: &mut Arrived) -> Result<(), Ending> {
        let mut held = std::mem::take(&mut self.unread);
        if !held.is_empty() {
            held.extend_from_slice(fresh);
        }
        let mut input = if held.is_empty() { fresh } else { &held };
        let framing = if self.tls.is_some() { Framing::TlsRecord } else { Framing::Line };
        while let Some(len) = framing.len_in(input) {
            let piece;
            (piece, input) = input.split_at(len);
            self.mark.end = Offset(self.mark.end.0 + len as u64);
            let opened = match &mut self.tls {
                Some(tls) => decrypt(tls, piece, &mut arrived.bytes),
                None => {
                    arrived.bytes.extend_from_slice(piece);
                    Ok(())
                }
            };
            arrived.marks.push((arrived.bytes.len(), self.mark));
            opened?;
        }
        self.unread = input.into();
        Ok(())
    }
}

fn decrypt(tls: &mut ClientConnection, mut record: &[u8], plain: &mut Vec<u8>) -> Result<(), Ending> {
    while !record.is_empty() {
        tls.read_tls(&mut record).map_err(|error| Ending::Garbled(format!("TLS is broken ({error})")))?;
        let state = tls.process_new_packets().map_err(|error| match error {
            rustls::Error::AlertReceived(_) => Ending::Cut(Cut::Other(error.to_string())),
            _ => Ending::Garbled(format!("TLS is broken ({error})")),
        })?;
        let mut reader = tls.reader();
        while let Ok(text @ [_, ..]) = reader.fill_buf() {
            plain.extend_from_slice(text);
            let len = text.len();
            reader.consume(len);
        }
        if state.peer_has_closed() {
            return Err(Ending::Cut(Cut::Closed));
        }
    }
    Ok(())
}

fn poll_send(
    socket: &AsyncFd<Socket>,
    written: &mut u64,
    cx: &mut Context,
    mut send: impl FnMut(&mut dyn Write) -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        if let Ok(sent) = ready!(socket.poll_write_ready(cx))?.try_io(|socket| send(&mut socket.get_ref())) {
            return Poll::Ready(sent.inspect(|len| *written += *len as u64));
        }
    }
}

/// Also the most that is held for a client that does not read.
const READ_BYTES: usize = 32 << 10;
