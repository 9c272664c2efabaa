//! Which lock a futex is part of. That is told from the words around it, so that no symbol is needed.

use regraft_ir::Architecture;
use serde::{Deserialize, Serialize};

use super::call::{ReadMemory, array};
use super::pthread;
use crate::{Pid, ProcessAddress};

const LARGEST_TID: u32 = 1 << 22;
const WAITERS: u32 = 1 << 31;
const OWNER: u32 = (1 << 30) - 1;
/// What most locks hold while someone waits for them.
const CONTENDED: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Futex {
    /// Of the lock as a whole.
    pub address: ProcessAddress,
    /// Other processes may use it too.
    pub is_shared: bool,
    pub role: Role,
}

/// Threads have the ids that their own process knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A mutex that records its owner.
    Mutex { owner: Pid },
    /// A mutex if there is such a thread, and otherwise a word that merely looks like one.
    PerhapsMutex { owner: Pid },
    /// A read-write lock that a writer holds.
    WriteLocked { owner: Pid },
    /// A read-write lock that readers hold. They are only counted.
    ReadLocked { readers: u32 },
    /// A join, if there is such a thread.
    PerhapsJoin { thread: Pid },
    /// A lock that does not name its owner, or a word that merely looks like one.
    PerhapsLock,
    /// A condition variable, a semaphore, a barrier or the like.
    Other,
}

impl Futex {
    pub(crate) fn decode(arguments: [u64; 6], architecture: Architecture, memory: ReadMemory<'_>) -> Option<Self> {
        let (address, operation, expected) = (arguments[0], arguments[1] as i32, arguments[2] as u32);
        let word = |offset: i64| array(memory, address.wrapping_add_signed(offset)).map(u32::from_le_bytes);
        let is_shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
        let (offset, role) = match operation & libc::FUTEX_CMD_MASK {
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => {
                (0, word(0).and_then(|word| tid(word & OWNER)).map_or(Role::PerhapsLock, |owner| Role::Mutex { owner }))
            }
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => {
                let is_glibcs = operation & libc::FUTEX_CLOCK_REALTIME != 0 || arguments[3] != 0;
                let join = is_shared.then(|| joined_thread(address, expected, memory)).flatten();
                let lock = join.map(|thread| (0, Role::PerhapsJoin { thread }));
                let lock = lock.or_else(|| is_glibcs.then(|| read_write_lock(expected, &word)).flatten());
                lock.unwrap_or_else(|| (0, role(expected, is_shared, &word, architecture, memory)))
            }
            _ => return None,
        };
        Some(Self { address: ProcessAddress(address).offset(offset), is_shared, role })
    }
}

type Word<'a> = &'a dyn Fn(i64) -> Option<u32>;

fn tid(word: u32) -> Option<Pid> {
    (1..LARGEST_TID).contains(&word).then_some(word as Pid)
}

fn role(expected: u32, is_shared: bool, word: Word<'_>, architecture: Architecture, memory: ReadMemory<'_>) -> Role {
    if expected == CONTENDED {
        return match (mutex_owner(word), stream_owner(word, architecture, memory)) {
            (Some(owner), _) => Role::Mutex { owner },
            (_, Some(owner)) => Role::PerhapsMutex { owner },
            _ => Role::PerhapsLock,
        };
    }
    match tid(expected & OWNER) {
        // musl's plain mutex holds `EBUSY`.
        Some(libc::EBUSY) if expected & WAITERS != 0 => Role::PerhapsLock,
        // Robust mutexes, and musl's that check for errors.
        Some(owner) if expected & WAITERS != 0 => Role::PerhapsMutex { owner },
        // The kernel clears the word when the thread ends, and wakes it as a shared futex.
        Some(thread) if is_shared && expected == thread as u32 => Role::PerhapsJoin { thread },
        _ => Role::Other,
    }
}

/// Since glibc 2.43, a join waits on a state that is a few words after a table in the thread's record.
fn joined_thread(address: u64, expected: u32, memory: ReadMemory<'_>) -> Option<Pid> {
    const EXITING_OR_JOINABLE: [u32; 2] = [1, 2];
    const MOST_WORDS_BETWEEN: u64 = 16;
    let nearest = (address & !7).checked_sub(pthread::TABLE).filter(|_| EXITING_OR_JOINABLE.contains(&expected))?;
    let is_landmark =
        |&place: &u64| array(memory, place).is_some_and(|word| pthread::is_landmark(place, u64::from_le_bytes(word)));
    let landmark = (0..MOST_WORDS_BETWEEN).map(|words| nearest.wrapping_sub(8 * words)).find(is_landmark)?;
    tid(u32::from_le_bytes(array(memory, landmark.wrapping_sub(pthread::TID))?))
}

/// glibc's mutex is five words: the futex, a count of recursion, the owner, a count of users and the kind.
fn mutex_owner(word: Word<'_>) -> Option<Pid> {
    const KINDS: u32 = 0x3ff;
    const RECURSIVE: u32 = 1;
    let (depth, users, kind) = (word(4)?, word(12)?, word(16)?);
    let is_mutex = kind & !KINDS == 0 && (depth != 0) == (kind & 3 == RECURSIVE) && (1..0x5000).contains(&users);
    tid(word(8)?).filter(|_| is_mutex)
}

/// The lock of one of glibc's streams is the futex, a count and the owner's `pthread_t`.
fn stream_owner(word: Word<'_>, architecture: Architecture, memory: ReadMemory<'_>) -> Option<Pid> {
    let tid_offset = match architecture {
        Architecture::X86_64 => 0x2d0,
        Architecture::Aarch64 => 0xd0,
    };
    let owner = Some(u64::from(word(12)?) << 32 | u64::from(word(8)?)).filter(|owner| owner % 16 == 0)?;
    word(4).filter(|&depth| depth < 0x100)?;
    tid(u32::from_le_bytes(array(memory, owner.wrapping_add(tid_offset))?))
}

/// glibc's read-write lock is its readers and flags, its writers, two futexes, two unused words and the writer.
/// Gives the offset of the lock from the futex.
fn read_write_lock(expected: u32, word: Word<'_>) -> Option<(i64, Role)> {
    const WRITE_PHASE: u32 = 1;
    const WRITE_LOCKED: u32 = 2;
    const HANDING_OVER: u32 = 1 << 31;
    let at = |start: i64| {
        let [state, writers, phase, turn, spare, other_spare, writer] =
            [0, 4, 8, 12, 16, 20, 24].map(|field| word(start + field));
        let (state, readers) = (state?, state? >> 3);
        let is_lock = state & WRITE_LOCKED != 0
            && [readers, writers? & !HANDING_OVER].iter().all(|&count| count < LARGEST_TID)
            && [phase?, turn?].iter().all(|&futex| futex <= 3)
            && (phase? & 1, turn? & 1) == (state & WRITE_PHASE, 1)
            && spare? | other_spare? == 0;
        let role = match state & WRITE_PHASE {
            0 if readers != 0 && writer? == 0 => Role::ReadLocked { readers },
            _ => Role::WriteLocked { owner: tid(writer?)? },
        };
        is_lock.then_some((start, role))
    };
    match expected {
        2 | 3 => at(-8).or_else(|| at(-12)),
        // A lock that prefers writers makes new readers wait on its first word.
        _ => at(0),
    }
}
