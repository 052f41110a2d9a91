//! Reads table rows straight from a SQLite file's leaf pages, by <https://www.sqlite.org/fileformat2.html>.
//!
//! SQLite finds a row through the pages above it, so to SQLite one lost page can hide a whole table. Its own recovery
//! extension is no part of the library.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::folder::sidecar;

/// Closing it drops every lock that this process holds on the file, so none of its connections may write there again.
pub struct Pages {
    file: File,
    log: Option<File>,
    /// Where in the write-ahead log the newest copy of a page is.
    logged: HashMap<u32, u64>,
    count: u32,
}

/// Where a row is: its page, and its offset in that.
#[derive(Clone, Copy)]
pub struct Cell(u32, u16);

/// A column that is an alias of the row id is stored as `Null`.
pub enum Value {
    Null,
    Integer(i64),
    Real,
    Text(String),
    Blob(Vec<u8>),
}

type Page = [u8; PAGE];

impl Pages {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, log) = (File::open(path)?, File::open(sidecar(path, "-wal")).ok());
        let logged = log.as_ref().map(index_log).unwrap_or_default();
        let count = u32::try_from(file.metadata()?.len() / PAGE as u64).unwrap_or(u32::MAX);
        Ok(Self { file, log, logged, count })
    }

    /// Every row of every table that can be read, each with its row id.
    pub fn rows(&self) -> impl Iterator<Item = (Cell, i64, Vec<Value>)> {
        let numbers =
            (1..=self.count).chain(self.logged.keys().copied().filter(|number| *number > self.count));
        let leaves = numbers
            .filter_map(|number| Some((number, self.page(number).filter(|page| page[0] == TABLE_LEAF)?)));
        leaves.flat_map(move |(number, page)| {
            let cells = usize::from(u16::from_be_bytes([page[3], page[4]]));
            let offsets = page[LEAF_HEADER..]
                .chunks_exact(2)
                .take(cells)
                .map(|two| u16::from_be_bytes([two[0], two[1]]));
            let rows = offsets
                .filter_map(|at| self.parse(&page, at).map(|(id, values)| (Cell(number, at), id, values)));
            rows.collect::<Vec<_>>()
        })
    }

    pub fn row(&self, Cell(number, at): Cell) -> Option<Vec<Value>> {
        self.parse(&self.page(number)?, at).map(|(_, values)| values)
    }

    fn parse(&self, page: &Page, at: u16) -> Option<(i64, Vec<Value>)> {
        let mut cell = page.get(usize::from(at)..)?;
        let (len, id) = (usize::try_from(varint(&mut cell)?).ok()?, varint(&mut cell)? as i64);
        if len / PAGE > self.count as usize + self.logged.len() {
            return None;
        }
        // A row that does not fit goes on in a chain of pages, each of which starts with the number of the next.
        let mut payload = cell.split_off(..local_len(len))?.to_vec();
        let mut next = cell.first_chunk().copied();
        while payload.len() < len {
            let page = self.page(u32::from_be_bytes(next?))?;
            payload.extend(page[4..].iter().take(len - payload.len()));
            next = page.first_chunk().copied();
        }
        Some((id, values(&payload)?))
    }

    fn page(&self, number: u32) -> Option<Page> {
        let mut page = [0; PAGE];
        let in_file = (&self.file, u64::from(number.checked_sub(1)?) * PAGE as u64);
        let (file, at) = self.log.as_ref().zip(self.logged.get(&number).copied()).unwrap_or(in_file);
        file.read_exact_at(&mut page, at).ok().map(|()| page)
    }
}

/// Frames are current for as long as they carry the salt of the log's header.
fn index_log(log: &File) -> HashMap<u32, u64> {
    let read = |at: u64| {
        let mut bytes = [0; FRAME_HEADER];
        log.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    };
    let Some(header) = read(0) else { return HashMap::new() };
    let frames = (LOG_HEADER..).step_by(FRAME_HEADER + PAGE).map_while(|at| {
        let frame = read(at).filter(|frame| frame[8..16] == header[16..24])?;
        Some((u32::from_be_bytes(*frame.first_chunk()?), at + FRAME_HEADER as u64))
    });
    frames.collect()
}

/// How much of a row of this length stays on its leaf page.
fn local_len(len: usize) -> usize {
    let (most, least) = (PAGE - 35, (PAGE - 12) * 32 / 255 - 23);
    match len.checked_sub(least).map(|rest| least + rest % (PAGE - 4)) {
        _ if len <= most => len,
        Some(filling_the_chain) if filling_the_chain <= most => filling_the_chain,
        _ => least,
    }
}

/// A row is a header, with its own length and a type for each column, and then the columns.
fn values(payload: &[u8]) -> Option<Vec<Value>> {
    let (mut types, mut body) = payload.split_at_checked(usize::try_from(varint(&mut &*payload)?).ok()?)?;
    varint(&mut types)?;
    let mut values = Vec::new();
    while !types.is_empty() {
        values.push(match usize::try_from(varint(&mut types)?).ok()? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let (sign, rest) = body.split_off(..[1, 2, 3, 4, 6, 8][kind - 1])?.split_first()?;
                Value::Integer(
                    rest.iter().fold(i64::from(*sign as i8), |sum, byte| sum << 8 | i64::from(*byte)),
                )
            }
            7 => body.split_off(..8).map(|_| Value::Real)?,
            kind @ (8 | 9) => Value::Integer(kind as i64 - 8),
            kind @ 12.. if kind % 2 == 0 => Value::Blob(body.split_off(..(kind - 12) / 2)?.into()),
            kind @ 13.. => Value::Text(str::from_utf8(body.split_off(..(kind - 13) / 2)?).ok()?.into()),
            _ => return None,
        });
    }
    Some(values)
}

/// Seven bits from each byte, big-endian, while the top bit is set; a ninth byte gives eight.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

/// SQLite's default, with which every history is made.
const PAGE: usize = 4096;
const TABLE_LEAF: u8 = 0x0d;
const LEAF_HEADER: usize = 8;
const LOG_HEADER: u64 = 32;
const FRAME_HEADER: usize = 24;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_any_length_are_read_from_the_file_and_its_log_and_no_damage_panics() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.db");
        let database = rusqlite::Connection::open(&path).unwrap();
        database
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE t (n, text)")
            .unwrap();
        let row = |id: i64| (-3_i64.pow(id as u32 % 39), "é".repeat(id as usize * 31));
        (1..300).for_each(|id| _ = database.execute("INSERT INTO t VALUES (?, ?)", row(id)).unwrap());
        let read = || {
            let rows = Pages::open(&path).unwrap().rows().collect::<Vec<_>>().into_iter();
            let rows = rows.filter_map(|(_, id, values)| match &values[..] {
                [Value::Integer(n), Value::Text(text)] => Some((id, (*n, text.clone()))),
                _ => None,
            });
            rows.collect::<HashMap<_, _>>()
        };
        assert!(read() == (1..300).map(|id| (id, row(id))).collect());

        drop(database);
        let (mut bytes, mut rng) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(4));
        for page in bytes.chunks_mut(PAGE) {
            (0..3).for_each(|_| {
                page[rng.choice([0..24, 0..PAGE]).map(|range| rng.usize(range)).unwrap()] = rng.u8(..)
            });
        }
        std::fs::write(&path, bytes).unwrap();
        assert!((1..299).contains(&read().len()));
    }
}
