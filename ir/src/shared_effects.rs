//! One copy of each distinct [`Effects`]. Millions of instructions have a few thousand.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::{Effects, Register};

/// The number of an [`Effects`] that lasts as long as the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SharedEffects(u32);

type Numbers = FxHashMap<Effects, SharedEffects>;

/// The effects with the first numbers. The second stands in for any new ones once the numbers have run out.
const RESERVED: [Effects; 2] =
    [Effects::NONE, Effects { reads: Effects::UNKNOWN.reads.with(Register::MONITOR), ..Effects::UNKNOWN }];

static ALL: LazyLock<boxcar::Vec<Effects>> = LazyLock::new(|| RESERVED.into_iter().collect());
static NUMBERS: LazyLock<Mutex<Numbers>> =
    LazyLock::new(|| Mutex::new(RESERVED.into_iter().zip((0..).map(SharedEffects)).collect()));

thread_local!(static NUMBERS_HERE: RefCell<Numbers> = RefCell::default());

impl SharedEffects {
    pub const NONE: Self = Self(0);
    const WORST: Self = Self(1);
    pub(crate) const BITS: u32 = 22;

    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    /// `number` must come from [`number`](Self::number).
    #[inline]
    pub fn with_number(number: u32) -> Self {
        Self(number)
    }

    #[inline]
    pub fn get(self) -> &'static Effects {
        &ALL[self.0 as usize]
    }
}

impl Effects {
    pub fn intern(self) -> SharedEffects {
        NUMBERS_HERE.with_borrow_mut(|here| *here.entry(self).or_insert_with(|| self.find_number()))
    }

    fn find_number(self) -> SharedEffects {
        let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        if numbers.len() >= 1 << SharedEffects::BITS {
            return numbers.get(&self).copied().unwrap_or(SharedEffects::WORST);
        }
        *numbers.entry(self).or_insert_with(|| SharedEffects(ALL.push(self) as u32))
    }
}

impl Deref for SharedEffects {
    type Target = Effects;

    #[inline]
    fn deref(&self) -> &Effects {
        self.get()
    }
}

impl fmt::Debug for SharedEffects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
