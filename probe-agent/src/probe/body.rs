//! Reads a response's body into the facts about it.

use std::cell::RefCell;
use std::io::{self, Write};

use probe_core::api::Api;
use probe_core::limits::{self, Limit};
use probe_core::progress::Phase;
use probe_core::record::FrameKind;
use probe_core::reply::{Reader, Reply, read_error_body};
use probe_core::trace::{Ending, Head, Mark};

use crate::clock;
use crate::target::Question;
use crate::transport::decode::decoder;
use crate::transport::driver::Driver;
use crate::transport::exchange::Exchange;

pub async fn read(
    exchange: &mut Exchange,
    driver: &mut Driver<'_>,
    head: &Head,
    api: Api,
    question: &Question,
) -> (Reply, Ending) {
    let scrubber = &question.confidential.scrubber;
    let content = match head.is_success() {
        true => Content::Stream(Box::new(Reader::new(api, scrubber))),
        false => Content::Error(Vec::new()),
    };
    let plain = RefCell::new(Plain { content, mark: head.mark, bytes: 0, news: Vec::new(), stop: None });
    let Err(ending) = pump(exchange, driver, head, &plain).await;
    let reply = match plain.into_inner().content {
        Content::Stream(reader) => reader.finish(&question.expectation),
        Content::Error(body) => read_error_body(&body, scrubber),
    };
    (reply, ending)
}

async fn pump(
    exchange: &mut Exchange,
    driver: &mut Driver<'_>,
    head: &Head,
    plain: &RefCell<Plain<'_>>,
) -> Result<std::convert::Infallible, Ending> {
    let garbled = |error: io::Error| Ending::Garbled(format!("the body cannot be decompressed ({error})"));
    let mut decoder = decoder(head.header("content-encoding").unwrap_or(""), Sink(plain)).map_err(garbled)?;
    let mut received = 0;
    if !head.is_success() {
        driver.progress.enter(Phase::ErrorBody, clock::now());
    }
    loop {
        let bytes = exchange.next(driver).await?;
        received += bytes.len() as u64;
        if received > limits::BODY_BYTES {
            return Err(Ending::PastLimit(Limit::Body));
        }
        let mark = driver.wire.mark();
        plain.borrow_mut().mark = mark;
        let decoded = decoder.write_all(&bytes).and_then(|()| decoder.flush());

        let plain = &mut *plain.borrow_mut();
        plain.news.drain(..).for_each(|kind| driver.progress.on_frame(kind, mark.read));
        if let Some(ending) = plain.stop.clone() {
            return Err(ending);
        }
        decoded.map_err(garbled)?;
        if matches!(&plain.content, Content::Stream(reader) if reader.is_settled()) {
            driver.progress.enter(Phase::Completed, mark.read);
        }
    }
}

/// The body after decompression.
struct Plain<'a> {
    content: Content<'a>,
    mark: Mark,
    bytes: u64,
    /// The frames that the latest bytes completed.
    news: Vec<FrameKind>,
    stop: Option<Ending>,
}

enum Content<'a> {
    Stream(Box<Reader<'a>>),
    Error(Vec<u8>),
}

impl Plain<'_> {
    fn take(&mut self, bytes: &[u8]) -> Result<(), Ending> {
        self.bytes += bytes.len() as u64;
        match &mut self.content {
            _ if self.bytes > limits::BODY_BYTES => return Err(Ending::PastLimit(Limit::Decompressed)),
            Content::Stream(reader) => {
                let frames = reader.feed(bytes, self.mark).map_err(Ending::PastLimit)?;
                self.news.extend(frames.iter().map(|frame| frame.kind));
            }
            Content::Error(body) if body.len() >= limits::ERROR_BODY_BYTES => return Err(Ending::Enough),
            Content::Error(body) => body.extend_from_slice(bytes),
        }
        Ok(())
    }
}

struct Sink<'a, 'b>(&'a RefCell<Plain<'b>>);

impl Write for Sink<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut plain = self.0.borrow_mut();
        if plain.stop.is_none() {
            plain.stop = plain.take(bytes).err();
        }
        if plain.stop.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
