//! Making the running thread ready to count.

use regraft_ir::Sharing;

use super::fallback::{fall_back, make_increments_atomic};
use super::{Routine, environment, file, folder, kernel, log, pool, state, wiped};
use crate::codegen::{Place, Word};

pub fn build(code: &Routine) {
    if code.plan.injected.is_some() {
        return;
    }
    code.when(!code.is_set(state::IS_ATTACHED), || {
        // A child must not wait for a lock that another thread of its parent held, so it holds the process's id.
        let start_once = || code.when(!code.is_set(state::IS_ATTACHED), || start(code));
        locked(code, code.state(state::START_LOCK), system_call!(code, GETPID), start_once);
    });
    if code.plan.sharing == Sharing::PerThread {
        keep_thread_in_pool(code);
    }
}

/// If the file cannot be mapped, the process counts on in its own memory, in vain.
fn start(code: &Routine) {
    let (plan, [not_mapped, not_opened, without_pool, ready]) = (&code.plan, code.labels());
    environment::read(code);
    folder::find_path(code, not_opened);
    let file = folder::open_file(code, true, not_opened);
    if !plan.log().is_empty() {
        file::announce_use(code, file);
    }
    file::map_shared_slot(code, file, not_mapped);
    if !plan.log().is_empty() {
        log::find_clock(code);
        log::map(code, file, not_mapped);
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

    code.bind(not_mapped);
    system_call!(code, CLOSE, file);
    code.bind(not_opened);
    code.note_loss(code.shared_slot());
    code.warn_of_lost_counts(code.word(0) - code.state(state::ERROR).load());
    code.bind(without_pool);
    if plan.sharing == Sharing::PerThread {
        fall_back(code);
    }

    // Other threads count as soon as they see this, so it must come after the mapping.
    code.bind(ready);
    code.state(state::IS_ATTACHED).exchange(1);
}

/// Where writable code is forbidden, falling back needs `/proc`, which is lost with a change of user or of root.
fn leave_pool_if_code_is_protected(code: &Routine) {
    let protect = |protection| system_call!(code, MPROTECT, code.wiped(0), code.plan.page, protection);
    let refuses_code = protect(kernel::PROT_READ_EXECUTE).less_than(0);
    protect(kernel::PROT_READ_WRITE);
    code.when(refuses_code, || _ = make_increments_atomic(code));
}

/// Falls back now, since it may be impossible by the time that it is needed.
pub fn leave_pool(code: &Routine) {
    pool_locked(code, || _ = make_increments_atomic(code));
}

/// Gives the thread a slot. If there is none, it grows the pool, or else falls back.
fn keep_thread_in_pool(code: &Routine) {
    code.repeat(|_, placed| {
        code.jump_if(code.is_set(state::ENDED_CHECKS), placed);
        let ([is_full, is_unsafe], latest) = (code.labels(), code.state(state::LATEST).load());
        let may_grow = code.variable(0);
        pool::place_thread(code, latest, [placed, is_full, is_unsafe]);
        code.bind(is_full);
        may_grow.set(1);
        code.bind(is_unsafe);
        pool_locked(code, || {
            let [must_fall_back, done] = code.labels();
            code.jump_if(may_grow.equals(0), must_fall_back);
            // Another thread may have grown it meanwhile.
            code.jump_if(code.state(state::LATEST).load().differs_from(latest), done);
            let file = folder::open_file(code, false, must_fall_back);
            code.block(|failed| pool::grow(code, file, failed));
            system_call!(code, CLOSE, file);
            code.jump_if(code.state(state::LATEST).load().differs_from(latest), done);
            code.bind(must_fall_back);
            fall_back(code);
            code.bind(done);
        });
    });
}

/// `fork` wipes this lock, as has been tested by then. So it serves the tasks of a bare `clone` too.
fn pool_locked(code: &Routine, inner: impl FnOnce()) {
    locked(code, code.wiped(wiped::LOCK), code.word(1), inner);
}

/// Signals are blocked throughout, since a handler would come here too and wait for ever.
fn locked(code: &Routine, word: Place<'_>, owner: Word<'_>, inner: impl FnOnce()) {
    code.with_buffer(8, |mask| {
        mask.store(-1);
        system_call!(code, SIGPROCMASK, kernel::SIG_SETMASK, mask, mask, 8);
        code.repeat_while(|| word.exchange(owner).equals(owner), || _ = system_call!(code, SCHED_YIELD));
        inner();
        word.exchange(0);
        system_call!(code, SIGPROCMASK, kernel::SIG_SETMASK, mask, 0, 8);
    });
}
