//! Reading an event log. Only one chunk of each thread that is being read is in memory.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use regraft_ir::Architecture;
use regraft_ir::stored::event_log::{
    COUNT_BITS, DROPPED, DROPPED_STRIDE, GRAIN, LARGEST_CHUNK, LONGEST_PAUSE, MOST_WORDS, READINGS, STACK_BITS,
    STACK_MARK, STACK_MARK_DROPS, STACK_REACH, TAG_BITS, TICK_BITS, TIME_MARK, USED, chunk,
};
use rustc_hash::FxHashMap;

use super::slots::{self, Slots};
use crate::error::{Error, ErrorKind, Result};
use crate::in_target::{EMITTED, SiteId};
use crate::text::formats;

/// The events of one component.
#[derive(Default)]
pub struct Log {
    /// In the order in which they started.
    pub threads: Vec<ThreadLog>,
    /// How many events found no room.
    pub dropped: u64,
}

#[derive(Clone)]
pub struct ThreadLog {
    pub process: u64,
    pub thread: u64,
    file: Arc<File>,
    chunks: Arc<[Chunk]>,
    nanoseconds_per_tick: f64,
}

/// What [`add_event`](crate::Instrument::add_event) or [`emit`](crate::emit) recorded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    tag: u32,
    ticks: u64,
    nanoseconds: u64,
    stack: u64,
    /// A log of version 1 has only the low bits of stack pointers, which compare if they are less than 128 MiB apart.
    has_whole_stack: bool,
    words: [u64; MOST_WORDS],
    count: u8,
}

/// The processor's clock and the monotonic clock at one instant.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanoseconds: u64,
}

struct Chunk {
    /// Offsets in the file.
    events: Range<u64>,
    first: Reading,
}

impl Event {
    /// Where it was added. One that a probe emitted has no site.
    #[inline]
    pub fn site_id(&self) -> Option<SiteId> {
        (self.tag != EMITTED).then_some(SiteId(self.tag))
    }

    /// Its words.
    #[inline]
    pub fn values(&self) -> &[u64] {
        &self.words[..self.count.into()]
    }

    /// When it happened, on the target's monotonic clock.
    #[inline]
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds)
    }

    /// The processor's clock, which orders one run's events across threads and components.
    #[inline]
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// `Greater` if more of the stack was in use than at `other`.
    #[inline]
    pub fn compare_depth(&self, other: &Self) -> Ordering {
        self.depth_below(other).cmp(&0)
    }

    /// How many more bytes of the stack were in use than at `other`. Between two stacks, it is their distance.
    #[inline]
    pub fn depth_below(&self, other: &Self) -> i64 {
        match self.has_whole_stack && other.has_whole_stack {
            true => other.stack.wrapping_sub(self.stack) as i64,
            false => nearest_distance(other.stack, self.stack),
        }
    }
}

/// The shortest signed distance from `from` to an address with the low bits of `to`, which are all that an event keeps.
#[inline]
fn nearest_distance(to: u64, from: u64) -> i64 {
    let unknown = u64::BITS - STACK_BITS - 3;
    (to.wrapping_sub(from) << unknown) as i64 >> unknown
}

impl Reading {
    fn at(words: &[u64], offset: u64) -> Self {
        let [ticks, seconds, nanoseconds] = std::array::from_fn(|index| words[offset as usize / 8 + index]);
        Self { ticks, nanoseconds: seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) }
    }
}

fn read_words(file: &File, bytes: Range<u64>) -> io::Result<Vec<u64>> {
    let bytes = slots::read(file, bytes.start, bytes.end - bytes.start)?;
    Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
}

/// What has been found so far in the logs of a file.
#[derive(Default)]
struct Index {
    threads: Vec<((u64, u64), Vec<Chunk>)>,
    dropped: u64,
    /// The sums over all chunks of the time between their two readings.
    ticks: f64,
    nanoseconds: f64,
}

impl Log {
    /// Adds the threads of the logs in a file's slots.
    pub fn add(&mut self, slots: Slots, architecture: Architecture) -> io::Result<()> {
        let (header, log, mut index) = (slots.header, slots.header.log(architecture), Index::default());
        let first = slots.next_used(0).filter(|_| !log.is_empty());
        for start in std::iter::successors(first, |slot| slots.next_used(slot + 1)).map(|it| header.slot_offset(it)) {
            index.add(&slots.file, header.version, start + log.start..start + log.end)?;
        }
        let (file, nanoseconds_per_tick) = (Arc::new(slots.file), index.nanoseconds / index.ticks.max(1.0));
        for ((process, thread), chunks) in index.threads {
            let (file, chunks) = (Arc::clone(&file), chunks.into());
            self.threads.push(ThreadLog { process, thread, file, chunks, nanoseconds_per_tick });
        }
        self.dropped = self.dropped.saturating_add(index.dropped);
        Ok(())
    }
}

impl Index {
    fn add(&mut self, file: &File, version: u32, place: Range<u64>) -> io::Result<()> {
        let own = read_words(file, place.start..place.start + GRAIN)?;
        let dropped = own.iter().skip(DROPPED as usize / 8).step_by(DROPPED_STRIDE as usize / 8);
        self.dropped = dropped.fold(self.dropped, |sum, &count| sum.saturating_add(count));
        let mut offset = place.start + GRAIN;
        let end = offset.saturating_add(own[USED as usize / 8]).min(place.end).min(file.metadata()?.len());
        let mut running = FxHashMap::default();
        while offset < end {
            let header = read_words(file, offset..offset + chunk::EVENTS)?;
            let word = |offset: u64| header[offset as usize / 8];
            let size = word(chunk::SIZE);
            // A thread may have died before it started its chunk.
            if !(GRAIN..=LARGEST_CHUNK).contains(&size) || !size.is_power_of_two() {
                offset = slots::next_stored(file, offset + GRAIN, end).map_or(end, |stored| stored / GRAIN * GRAIN);
                continue;
            }
            let (words, start) =
                if word(chunk::FIRST_READING) == 0 { (&own, READINGS) } else { (&header, chunk::FIRST_READING) };
            let first = Reading::at(words, start);
            let last = Reading::at(words, start + chunk::LAST_READING - chunk::FIRST_READING);
            self.ticks += last.ticks.saturating_sub(first.ticks) as f64;
            self.nanoseconds += last.nanoseconds.saturating_sub(first.nanoseconds) as f64;

            let ids = (word(chunk::PROCESS), word(chunk::THREAD));
            // In version 1 only the smallest size tells a thread's first chunk from those of one with the same ids.
            let (key, is_first, events) = match version {
                1 => (ids, size == GRAIN, chunk::USED),
                _ => ((word(chunk::FIRST_CHUNK), 0), false, chunk::EVENTS),
            };
            if is_first || !running.contains_key(&key) {
                running.insert(key, self.threads.len());
                self.threads.push((ids, Vec::new()));
            }
            self.threads[running[&key]].1.push(Chunk { events: offset + events..offset + size, first });
            offset += size;
        }
        Ok(())
    }
}

impl ThreadLog {
    pub fn events(&self) -> Events {
        let anchor = self.chunks[0].first;
        let now = Reading { nanoseconds: 0, ..anchor };
        Events { log: self.clone(), chunks_read: 0, words: Arc::default(), position: 0, anchor, now, stacks: None }
    }
}

/// One thread's events in order, read from the file piece by piece. A clone is cheap, and looks ahead.
#[derive(Clone)]
pub struct Events {
    log: ThreadLog,
    chunks_read: usize,
    words: Arc<Vec<u64>>,
    position: usize,
    anchor: Reading,
    now: Reading,
    /// The latest mark of the stack pointer, and the one before.
    stacks: Option<[u64; 2]>,
}

#[inline]
fn bits(word: u64, lowest: u32, count: u32) -> u64 {
    word >> lowest & ((1 << count) - 1)
}

impl Events {
    /// Completes an event's stack pointer from the nearer mark. If a signal handler interrupted the probe, the latest
    /// mark is the handler's, and the event belongs to the one before.
    #[inline]
    fn stack(&self, low_bits: u64) -> u64 {
        let Some(marks @ [latest, _]) = self.stacks else { return low_bits };
        let reach = STACK_REACH + (1 << STACK_MARK_DROPS);
        let is_near = |&mark: &u64| nearest_distance(low_bits, mark).unsigned_abs() <= reach;
        let mark = marks.into_iter().find(is_near).unwrap_or(latest);
        mark.wrapping_add_signed(nearest_distance(low_bits, mark))
    }

    #[inline]
    fn decode(&mut self, word: u64, count: usize) -> Event {
        // A long pause has a time mark, so one without is the stale time of a probe that a signal interrupted.
        let pause = bits((word >> (64 - TICK_BITS)).wrapping_sub(self.now.ticks), 0, TICK_BITS);
        if pause <= 2 * LONGEST_PAUSE {
            self.now.ticks = self.now.ticks.wrapping_add(pause);
        }
        let since = self.now.ticks.wrapping_sub(self.anchor.ticks) as i64 as f64 * self.log.nanoseconds_per_tick;
        self.now.nanoseconds = self.now.nanoseconds.max(self.anchor.nanoseconds.saturating_add_signed(since as i64));

        let mut words = [0; MOST_WORDS];
        let following = &self.words[self.position..];
        std::iter::zip(&mut words[..count], following).for_each(|(to, &from)| *to = from);
        self.position += count.min(following.len());
        Event {
            tag: (bits(word, COUNT_BITS, TAG_BITS) as u32).wrapping_sub(1),
            ticks: self.now.ticks,
            nanoseconds: self.now.nanoseconds,
            stack: self.stack(bits(word, COUNT_BITS + TAG_BITS, STACK_BITS) << 3),
            has_whole_stack: self.stacks.is_some(),
            words,
            count: count as u8,
        }
    }
}

impl Iterator for Events {
    type Item = Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(&word) = self.words.get(self.position) else {
                let chunk = self.log.chunks.get(self.chunks_read)?;
                (self.chunks_read, self.anchor) = (self.chunks_read + 1, chunk.first);
                match read_words(&self.log.file, chunk.events.clone()) {
                    Ok(words) => (self.words, self.position) = (Arc::new(words), 0),
                    Err(error) => return Some(Err(Error::wrap(ErrorKind::Read, error).during("cannot read events"))),
                }
                continue;
            };
            self.position += 1;
            match bits(word, 0, COUNT_BITS) {
                _ if word == 0 => {}
                _ if bits(word, 0, COUNT_BITS + TAG_BITS) == STACK_MARK => {
                    let mark = word >> (COUNT_BITS + TAG_BITS) << STACK_MARK_DROPS;
                    let before =
                        self.stacks.map_or(mark, |[latest, before]| if latest == mark { before } else { latest });
                    self.stacks = Some([mark, before]);
                }
                TIME_MARK => self.now.ticks = word >> COUNT_BITS,
                count => return Some(Ok(self.decode(word, count as usize))),
            }
        }
    }
}

formats!(Debug for Events, |_, f| f.debug_struct("Events").finish_non_exhaustive());
