//! Making the running thread ready to count.

use regraft_ir::Sharing;

use super::fallback::{Otherwise, make_increments_atomic};
use super::{Failure, Routine, environment, file, folder, kernel, log, pool, state, wiped};

pub fn build(code: &Routine) {
    if code.plan.injected.is_some() {
        return;
    }
    code.when(!code.is_set(state::IS_ATTACHED), || {
        locked(code, Lock::Start, || code.when(!code.is_set(state::IS_ATTACHED), || start(code)));
    });
    if code.plan.sharing == Sharing::PerThread {
        keep_thread_in_pool(code);
    }
}

/// If the file cannot be mapped, the process counts on in its own memory, in vain.
fn start(code: &Routine) {
    let (plan, [not_mapped, not_opened, without_pool, ready]) = (&code.plan, code.labels());
    let not_opened = code.failure(not_opened);
    let not_mapped = Failure { label: not_mapped, ..not_opened };
    environment::read(code);
    folder::find_path(code, not_opened);
    let file = folder::open_file(code, true, not_opened);
    if !plan.log().is_empty() {
        file::announce_use(code, file);
    }
    file::map_shared_slot(code, file, not_mapped);
    if !plan.log().is_empty() {
        log::start(code, file, not_mapped);
    }
    if plan.wiped_size != 0 {
        let advice = system_call!(code, MADVISE, code.wiped(0), plan.wiped_size, kernel::MADV_WIPEONFORK);
        if plan.sharing == Sharing::PerThread {
            code.block(|unsuitable| {
                code.jump_if(advice.less_than(0), unsuitable);
                pool::start(code, file, unsuitable);
                system_call!(code, CLOSE, file);
                leave_pool_if_code_is_protected(code);
                code.jump(ready);
            });
        }
    }
    system_call!(code, CLOSE, file);
    code.jump(without_pool);

    code.bind(not_mapped.label);
    system_call!(code, CLOSE, file);
    code.bind(not_opened.label);
    code.lose_counts(not_opened.error);
    code.bind(without_pool);
    if plan.sharing == Sharing::PerThread {
        make_increments_atomic(code, Otherwise::LoseCounts);
    }

    // Other threads count as soon as they see this, so it must come after the mapping.
    code.bind(ready);
    code.state(state::IS_ATTACHED).exchange(1);
}

/// Where writable code is forbidden, falling back needs `/proc`, which is lost with a change of user or of root.
fn leave_pool_if_code_is_protected(code: &Routine) {
    code.block(|done| {
        // Only a filter can refuse this, since it has no length.
        code.when(!system_call!(code, MPROTECT, 0, 0, kernel::PROT_ALL).less_than(0), || {
            code.jump_if(!system_call!(code, PRCTL, kernel::PR_GET_MDWE, 0, 0, 0, 0).greater_than(0), done);
        });
        make_increments_atomic(code, Otherwise::KeepPool);
    });
}

/// Falls back now, since it may be impossible by the time that it is needed.
pub fn leave_pool(code: &Routine) {
    locked(code, Lock::Process, || make_increments_atomic(code, Otherwise::KeepPool));
}

/// Gives the thread a slot. If there is none, it grows the pool, or else falls back.
fn keep_thread_in_pool(code: &Routine) {
    code.repeat(|_, placed| {
        code.jump_if(code.is_set(state::IS_ATOMIC), placed);
        let ([is_full, is_unsafe], latest) = (code.labels(), code.state(state::LATEST).load());
        let may_grow = code.variable(0);
        pool::place_thread(code, latest, pool::Outcomes { placed, is_full, is_unsafe });
        code.bind(is_full);
        may_grow.set(1);
        code.bind(is_unsafe);
        locked(code, Lock::Process, || {
            let [must_fall_back, done] = code.labels();
            code.jump_if(may_grow.equals(0), must_fall_back);
            // Another thread may have grown it meanwhile.
            code.jump_if(code.state(state::LATEST).load().differs_from(latest), done);
            let file = folder::open_file(code, false, code.failure(must_fall_back));
            code.block(|failed| pool::grow(code, file, failed));
            system_call!(code, CLOSE, file);
            code.jump_if(code.state(state::LATEST).load().differs_from(latest), done);
            code.bind(must_fall_back);
            make_increments_atomic(code, Otherwise::LoseCounts);
            code.bind(done);
        });
    });
}

/// A child must not wait for a lock that another thread of its parent held.
#[derive(Clone, Copy)]
enum Lock {
    /// It holds its owner's process id.
    Start,
    /// `fork` wipes it, as has been tested by then. So it serves the tasks of a bare `clone` too.
    Process,
}

/// Signals are blocked throughout, since a handler would come here too and wait for ever.
fn locked(code: &Routine, lock: Lock, inner: impl FnOnce()) {
    let word = match lock {
        Lock::Start => code.state(state::START_LOCK),
        Lock::Process => code.wiped(wiped::LOCK),
    };
    code.with_buffer(8, |mask| {
        mask.store(-1);
        system_call!(code, SIGPROCMASK, kernel::SIG_SETMASK, mask, mask, 8);
        code.repeat(|_, is_taken| {
            let owner = match lock {
                Lock::Start => system_call!(code, GETPID),
                Lock::Process => code.word(1),
            };
            code.jump_if(word.exchange(owner).differs_from(owner), is_taken);
            system_call!(code, SCHED_YIELD);
        });
        inner();
        word.exchange(0);
        system_call!(code, SIGPROCMASK, kernel::SIG_SETMASK, mask, 0, 8);
    });
}
