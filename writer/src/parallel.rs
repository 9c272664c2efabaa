//! Parallel work on procedures. Each use of a rayon iterator compiles its own copy of the scheduler, so all share one.

use std::sync::OnceLock;

use rayon::prelude::*;

/// The results are in the order of the items, however the threads ran.
pub fn map<'a, I: Sync, T: Send + Sync>(items: &'a [I], work: impl Fn(&'a I) -> T + Sync) -> Vec<T> {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    for_each_index(items.len(), &|index| _ = results[index].set(work(&items[index])));
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

fn for_each_index(count: usize, work: &(dyn Fn(usize) + Sync)) {
    (0..count).into_par_iter().for_each(work);
}
