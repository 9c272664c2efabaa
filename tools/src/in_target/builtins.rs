//! What the compiler expects of a C library, for probes. Each is listed under the name of the import that it stands
//! for. The accesses are volatile, or the compiler would turn these loops back into calls of the same imports.

pub(crate) const APPEND_EVENT: &str = "regraft: append event";

macro_rules! stand_ins {
    ($($name:expr => $function:ident),*) => { $(crate::__describe!(ROUTINE, $name, $function as *const (), 0);)* };
}

stand_ins!("memcpy" => copy, "memmove" => copy, "memset" => fill, "memcmp" => compare, "bcmp" => compare,
    "strlen" => length, APPEND_EVENT => append_event);

/// In a carried probe, the event log's own procedure takes its place.
#[inline(never)]
pub extern "C" fn append_event(list: *const u64) {
    super::library::append_event(list);
}

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    let (is_upward, mut done) = ((to as usize).wrapping_sub(from as usize) >= size, 0);
    while done < size {
        let index = if is_upward { done } else { size.wrapping_sub(done).wrapping_sub(1) };
        // SAFETY: as for `memmove`, both have `size` bytes.
        unsafe { to.wrapping_add(index).write_volatile(*from.wrapping_add(index)) };
        done = done.wrapping_add(1);
    }
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: i32, mut size: usize) -> *mut u8 {
    while size != 0 {
        size = size.wrapping_sub(1);
        // SAFETY: as for `memset`, there are `size` bytes.
        unsafe { to.wrapping_add(size).write_volatile(byte as u8) };
    }
    to
}

unsafe extern "C" fn compare(left: *const u8, right: *const u8, size: usize) -> i32 {
    let mut index = 0;
    while index < size {
        // SAFETY: as for `memcmp`, both have `size` bytes.
        let (left, right) = unsafe { (left.wrapping_add(index).read_volatile(), *right.wrapping_add(index)) };
        if left != right {
            return i32::from(left).wrapping_sub(right.into());
        }
        index = index.wrapping_add(1);
    }
    0
}

unsafe extern "C" fn length(text: *const u8) -> usize {
    let mut length = 0;
    // SAFETY: as for `strlen`, the text ends in a zero.
    while unsafe { text.wrapping_add(length).read_volatile() } != 0 {
        length = length.wrapping_add(1);
    }
    length
}
