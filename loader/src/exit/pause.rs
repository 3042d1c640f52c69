//! The exiting thread's side of the gate: it pauses new calls, and waits for those in progress.
#![allow(unsafe_code)]

use std::{
    cell::Cell,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::callers::Caller;
use crate::Library;

/// How long other threads are held back. The process is normally gone by then. If it is not, an
/// exit handler may be waiting for one of them, or for a lock that it holds.
const PAUSE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

pub(super) static IS_EXITING: AtomicBool = AtomicBool::new(false);
static EXIT: Mutex<Exit> =
    Mutex::new(Exit { paused_until: None, is_closed: [false; Library::EVERY.len()] });

pub(super) struct Exit {
    /// `None` while the exiting thread waits for the calls in progress.
    paused_until: Option<Instant>,
    /// For each library, whether its exit handlers may have run.
    pub(super) is_closed: [bool; Library::EVERY.len()],
}

thread_local! {
    pub(super) static IS_EXITING_THREAD: Cell<bool> = const { Cell::new(false) };
}

fn exit() -> MutexGuard<'static, Exit> {
    EXIT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until the pause of calls is over. It returns with the lock held, so that the next pause
/// cannot miss a call that is announced then.
pub(super) fn sit_out_pause() -> MutexGuard<'static, Exit> {
    loop {
        let exit = exit();
        if IS_EXITING_THREAD.get() || exit.paused_until.is_some_and(|end| end <= Instant::now()) {
            return exit;
        }
        drop(exit);
        thread::sleep(10 * POLL);
    }
}

/// Pauses the other threads' calls, and waits for those in progress. With a library, it also
/// refuses all later calls into that one. Only a thread that is in `exit` may call this.
pub(super) fn stop_calls(closing: Option<Library>) {
    IS_EXITING_THREAD.set(true);
    {
        let mut exit = exit();
        if let Some(library) = closing
            && std::mem::replace(&mut exit.is_closed[library as usize], true)
        {
            return;
        }
        exit.paused_until = None;
    }
    if !IS_EXITING.swap(true, Ordering::SeqCst) && Caller::others().next().is_some() {
        fence_all_threads();
    }
    let start = Instant::now();
    for caller in Caller::others().filter(|caller| !caller.is_abandoned.load(Ordering::Relaxed)) {
        while let seconds @ 1.. = caller.patience.load(Ordering::Acquire) {
            if start.elapsed().as_secs() >= seconds.into() {
                caller.is_abandoned.store(true, Ordering::Relaxed);
                break;
            }
            thread::sleep(POLL);
        }
    }
    exit().paused_until = Some(Instant::now() + PAUSE);
}

/// Has the effect of a memory fence on every running thread of the process.
fn fence_all_threads() {
    use libc::{MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED};
    let commands = [MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, MEMBARRIER_CMD_PRIVATE_EXPEDITED];
    for command in commands {
        // SAFETY: the call takes no pointer. Where it is forbidden, the time that it takes to fail
        // is still longer than a processor holds back a store.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    }
}
