//! Server-sent events by the WHATWG rules. What those rules discard is handed on too, since relays hide errors there.

use crate::model::limits;
use crate::model::limits::Limit;

/// Gives the same items wherever the bytes are split.
#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    after_cr: bool,
    lines: usize,
    /// How many bytes have been taken.
    offset: u64,
    event: Event,
    /// The last `id` was not empty. It outlasts its event.
    has_id: bool,
}

#[derive(Debug, PartialEq)]
pub enum Item<'a> {
    /// The fields before a blank line. Without `data` a browser would drop them, but the SDKs do not.
    Event(&'a Event),
    /// A blank line with no fields before it, after an earlier event's `id`. The SDKs take it for an empty event.
    BlankAfterId,
    Comment(&'a [u8]),
    /// A line that is no SSE field.
    Stray(&'a [u8]),
    /// Fields that no blank line followed before the body ended.
    Unended(&'a Event),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: Vec<u8>,
    pub data: Vec<u8>,
    pub has_data: bool,
    /// It has a valid `retry`, or the last `id` so far is not empty.
    pub has_settings: bool,
    /// A byte order mark stood before its first field.
    pub after_bom: bool,
    /// A `data` field had no space after the colon.
    pub tight: bool,
    /// Its lines, and one byte for the end of each.
    pub bytes: usize,
}

impl Parser {
    /// Calls `on` with each item that these bytes complete, and the offset in the body just past it.
    pub fn feed(&mut self, mut bytes: &[u8], on: &mut impl FnMut(Item, u64)) -> Result<(), Limit> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                (bytes, self.offset) = (&bytes[1..], self.offset + 1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let piece = &bytes[..end.unwrap_or(bytes.len())];
            if self.partial.len() + piece.len() > limits::EVENT_BYTES + FIELD_NAME_BYTES {
                return Err(Limit::Line);
            }
            self.offset += end.map_or(bytes.len(), |end| end + 1) as u64;
            let Some(end) = end else {
                self.partial.extend_from_slice(piece);
                break;
            };
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            if self.partial.is_empty() {
                self.line(piece, on)?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(piece);
                self.line(&line, on)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, on: &mut impl FnMut(Item, u64)) -> Result<(), Limit> {
        let line = std::mem::take(&mut self.partial);
        if !line.is_empty() {
            self.line(&line, on)?;
        }
        if self.event.bytes > 0 {
            self.event.has_settings |= self.has_id;
            on(Item::Unended(&self.event), self.offset);
        }
        Ok(())
    }

    fn line(&mut self, line: &[u8], on: &mut impl FnMut(Item, u64)) -> Result<(), Limit> {
        self.lines += 1;
        if self.lines > limits::LINES {
            return Err(Limit::Frames);
        }
        let unmarked = line.strip_prefix(BOM).filter(|_| self.lines == 1);
        let line = unmarked.unwrap_or(line);
        if line.is_empty() {
            self.dispatch(on);
            return Ok(());
        }

        let colon = memchr::memchr(b':', line).unwrap_or(line.len());
        let raw = line.get(colon + 1..).unwrap_or_default();
        let value = raw.strip_prefix(b" ").unwrap_or(raw);
        let event = &mut self.event;
        match &line[..colon] {
            b"data" => {
                if std::mem::replace(&mut event.has_data, true) {
                    event.data.push(b'\n');
                }
                if event.data.len() + value.len() > limits::EVENT_BYTES {
                    return Err(Limit::Event);
                }
                event.data.extend_from_slice(value);
                event.tight |= value.len() == raw.len();
            }
            b"event" => value.clone_into(&mut event.name),
            b"id" if value.contains(&0) => {}
            b"id" => self.has_id = !value.is_empty(),
            b"retry" => event.has_settings |= !value.is_empty() && value.iter().all(u8::is_ascii_digit),
            name => {
                on(if name.is_empty() { Item::Comment(value) } else { Item::Stray(line) }, self.offset);
                return Ok(());
            }
        }
        event.after_bom |= unmarked.is_some();
        event.bytes += line.len() + 1;
        Ok(())
    }

    fn dispatch(&mut self, on: &mut impl FnMut(Item, u64)) {
        if self.event.bytes > 0 {
            self.event.bytes += 1;
            self.event.has_settings |= self.has_id;
            on(Item::Event(&self.event), self.offset);
            let mut data = std::mem::take(&mut self.event.data);
            data.clear();
            self.event = Event { data, ..Event::default() };
        } else if self.has_id {
            on(Item::BlankAfterId, self.offset);
        }
    }
}

const BOM: &[u8] = b"\xef\xbb\xbf";
/// Room for `data: ` before an event of the largest size.
const FIELD_NAME_BYTES: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<String>, Limit> {
        let mut seen = Vec::new();
        let mut on = |item: Item, _| {
            seen.push(match item {
                Item::Event(e) => format!("{}={}", e.name.escape_ascii(), e.data.escape_ascii()),
                Item::Unended(e) => format!("unended {}", e.data.escape_ascii()),
                Item::BlankAfterId => "blank".into(),
                Item::Comment(text) => format!("comment {}", text.escape_ascii()),
                Item::Stray(line) => format!("stray {}", line.escape_ascii()),
            })
        };
        let mut parser = Parser::default();
        for piece in pieces {
            parser.feed(piece, &mut on)?;
        }
        parser.finish(&mut on)?;
        Ok(seen)
    }

    #[test]
    fn fields_follow_the_whatwg_rules() {
        let body = "\u{feff}data:a\r\rdata:  b\r\ndata\r\nevent: x\r\n\r\n: hi\n\n\nData: c\ndata: d";
        let expected = ["=a", "x= b\\n", "comment hi", "stray Data: c", "unended d"];
        assert_eq!(parse([body.as_bytes()]).unwrap(), expected);
    }

    #[test]
    fn any_split_gives_the_same_items() {
        let words: [&[u8]; 10] = [b"data", b":", b" ", b"\n", b"\r", b"\r\n", b"event", b"x", BOM, b"\n\n"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let body: Vec<u8> = (0..30).flat_map(|_| words[rng.usize(..words.len())]).copied().collect();
            assert_eq!(parse(body.chunks(rng.usize(1..8))), parse([&body[..]]), "{}", body.escape_ascii());
        }
    }

    #[test]
    fn an_event_may_fill_the_limit_but_not_pass_it() {
        let event = |size: usize| format!("data: {}\n\n", "x".repeat(size));
        assert_eq!(parse([event(limits::EVENT_BYTES).as_bytes()]).unwrap().len(), 1);
        assert_eq!(parse([event(limits::EVENT_BYTES + 1).as_bytes()]), Err(Limit::Event));
        assert_eq!(parse(std::iter::repeat(&b"data: 0123456789\n"[..])), Err(Limit::Event));
        assert_eq!(parse(std::iter::repeat(&b"0123456789"[..])), Err(Limit::Line));
        assert_eq!(parse(std::iter::repeat(&b"\n\n\n\n"[..])), Err(Limit::Frames));
    }
}
