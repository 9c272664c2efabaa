//! Reading an event log. Only one chunk of each thread that is being read is in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use regraft_ir::event_log::{
    COUNT_BITS, DROPPED, GRAIN, LARGEST_CHUNK, LONGEST_PAUSE, MOST_WORDS, STACK_BITS, TAG_BITS, TICK_BITS, TIME_MARK,
    USED, chunk,
};

use super::slots;

/// The events of one counter file.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub tag: u32,
    /// Orders the events of all logs.
    pub ticks: u64,
    /// On the target's monotonic clock.
    pub nanoseconds: u64,
    pub stack: StackPosition,
    words: [u64; MOST_WORDS],
    count: u8,
}

/// The low bits of a stack pointer. Two can be compared if they are less than 128 MiB apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackPosition(u32);

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanoseconds: u64,
}

struct Chunk {
    /// In the file.
    events: Range<u64>,
    first: Reading,
}

impl Event {
    pub fn words(&self) -> &[u64] {
        &self.words[..self.count.into()]
    }
}

impl StackPosition {
    pub fn of(pointer: u64) -> Self {
        Self(((pointer >> 3) as u32) << (u32::BITS - STACK_BITS))
    }

    /// Positive if this is nearer to the stack's base. The unit is arbitrary.
    pub fn above(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

fn read_words(file: &File, bytes: Range<u64>) -> io::Result<Vec<u64>> {
    Ok(slots::read(file, bytes.start, bytes.end - bytes.start)?
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word))
        .collect())
}

impl Log {
    /// Finds the chunks of the logs at `places` in a file.
    pub fn read(file: File, places: Vec<Range<u64>>) -> io::Result<Self> {
        let (file, mut index) = (Arc::new(file), Index::default());
        for place in places {
            index.add(&file, place)?;
        }
        let nanoseconds_per_tick = index.nanoseconds / index.ticks.max(1.0);
        let threads = index.threads.into_iter().map(|((process, thread), chunks)| ThreadLog {
            process,
            thread,
            file: Arc::clone(&file),
            chunks: chunks.into(),
            nanoseconds_per_tick,
        });
        Ok(Self { threads: threads.collect(), dropped: index.dropped })
    }
}

#[derive(Default)]
struct Index {
    threads: Vec<((u64, u64), Vec<Chunk>)>,
    dropped: u64,
    /// The sums over all chunks of the time between their two readings.
    ticks: f64,
    nanoseconds: f64,
}

impl Index {
    fn add(&mut self, file: &File, place: Range<u64>) -> io::Result<()> {
        let own = read_words(file, place.start..place.start + DROPPED + 8)?;
        self.dropped = self.dropped.saturating_add(own[DROPPED as usize / 8]);
        let mut offset = place.start + GRAIN;
        let end = offset.saturating_add(own[USED as usize / 8]).min(place.end).min(file.metadata()?.len());
        let mut running = HashMap::new();
        while offset < end {
            let header = read_words(file, offset..offset + chunk::EVENTS)?;
            let word = |offset: u64| header[offset as usize / 8];
            let reading = |offset| Reading {
                ticks: word(offset),
                nanoseconds: word(offset + 8).wrapping_mul(1_000_000_000).wrapping_add(word(offset + 16)),
            };
            let (size, first, last) = (word(chunk::SIZE), reading(chunk::FIRST_READING), reading(chunk::LAST_READING));
            // A thread may have died before it started its chunk.
            if !(GRAIN..=LARGEST_CHUNK).contains(&size) || !size.is_power_of_two() {
                offset = slots::next_stored(file, offset + GRAIN, end).map_or(end, |stored| stored / GRAIN * GRAIN);
                continue;
            }
            self.ticks += last.ticks.saturating_sub(first.ticks) as f64;
            self.nanoseconds += last.nanoseconds.saturating_sub(first.nanoseconds) as f64;
            let ids = (word(chunk::PROCESS), word(chunk::THREAD));
            // Ids are used again, but only a thread's first chunk is of the smallest size.
            if size == GRAIN || !running.contains_key(&ids) {
                running.insert(ids, self.threads.len());
                self.threads.push((ids, Vec::new()));
            }
            self.threads[running[&ids]].1.push(Chunk { events: offset + chunk::EVENTS..offset + size, first });
            offset += size;
        }
        Ok(())
    }
}

impl ThreadLog {
    pub fn events(&self) -> Events {
        let first = self.chunks[0].first;
        Events { log: self.clone(), chunks_read: 0, words: Arc::default(), position: 0, anchor: first, now: first }
    }
}

/// A clone is cheap, and looks ahead.
#[derive(Clone)]
pub struct Events {
    log: ThreadLog,
    chunks_read: usize,
    words: Arc<Vec<u64>>,
    position: usize,
    anchor: Reading,
    now: Reading,
}

fn bits(word: u64, lowest: u32, count: u32) -> u64 {
    word >> lowest & ((1 << count) - 1)
}

impl Events {
    #[inline]
    fn decode(&mut self, word: u64, count: usize) -> Event {
        // Anything longer is the stale time of an event whose probe a signal interrupted.
        let pause = bits((word >> (64 - TICK_BITS)).wrapping_sub(self.now.ticks), 0, TICK_BITS);
        if pause <= 2 * LONGEST_PAUSE {
            self.now.ticks = self.now.ticks.wrapping_add(pause);
        }
        let since = self.now.ticks.saturating_sub(self.anchor.ticks) as f64 * self.log.nanoseconds_per_tick;
        self.now.nanoseconds = self.now.nanoseconds.max(self.anchor.nanoseconds.saturating_add(since as u64));

        let mut words = [0; MOST_WORDS];
        let following = &self.words[self.position..];
        std::iter::zip(&mut words[..count], following).for_each(|(to, &from)| *to = from);
        self.position += count.min(following.len());
        Event {
            tag: (bits(word, COUNT_BITS, TAG_BITS) as u32).wrapping_sub(1),
            ticks: self.now.ticks,
            nanoseconds: self.now.nanoseconds,
            stack: StackPosition::of(bits(word, COUNT_BITS + TAG_BITS, STACK_BITS) << 3),
            words,
            count: count as u8,
        }
    }
}

impl Iterator for Events {
    type Item = io::Result<Event>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(&word) = self.words.get(self.position) else {
                let chunk = self.log.chunks.get(self.chunks_read)?;
                (self.chunks_read, self.anchor) = (self.chunks_read + 1, chunk.first);
                match read_words(&self.log.file, chunk.events.clone()) {
                    Ok(words) => (self.words, self.position) = (Arc::new(words), 0),
                    Err(error) => return Some(Err(error)),
                }
                continue;
            };
            self.position += 1;
            match bits(word, 0, COUNT_BITS) {
                _ if word == 0 => {}
                TIME_MARK => self.now.ticks = word >> COUNT_BITS,
                count => return Some(Ok(self.decode(word, count as usize))),
            }
        }
    }
}
