//! Parallel searches that are compiled once.
//!
//! Each of rayon's pipelines has its own copy of the code that splits and joins work, and dozens of them slow the
//! build. Searches that keep little of what they see share the one here.

use std::sync::Mutex;

use rayon::prelude::*;

/// Enough that a few slow items leave no thread idle.
const PIECES_PER_THREAD: usize = 32;

/// What `search` adds for each index below `count`, in the order of the indexes.
pub fn gather<T: Send>(count: usize, search: &(dyn Fn(usize, &mut Vec<T>) + Sync)) -> Vec<T> {
    let size = count.div_ceil(PIECES_PER_THREAD * rayon::current_num_threads()).max(1);
    let pieces = Vec::from_iter((0..count.div_ceil(size)).map(|_| Mutex::new(Vec::new())));
    for_each(pieces.len(), &|piece| {
        let found = &mut pieces[piece].lock().expect("only this job locks it");
        (piece * size..count.min((piece + 1) * size)).for_each(|index| search(index, found));
    });
    let mut all = Vec::new();
    pieces.into_iter().for_each(|piece| all.append(&mut piece.into_inner().expect("a panic ends the search")));
    all
}

#[inline(never)]
fn for_each(count: usize, job: &(dyn Fn(usize) + Sync)) {
    (0..count).into_par_iter().with_max_len(1).for_each(job);
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_come_in_order() {
        for count in [0, 1, 63, 10_001] {
            let found = super::gather(count, &|index, found| found.extend((index % 3 == 0).then_some(index)));
            assert_eq!(found, Vec::from_iter((0..count).step_by(3)));
        }
    }
}
