//! NCCL's communicator, in the mode in which no call blocks, so that every wait has a deadline.
#![allow(unsafe_code)]

use std::{
    env,
    mem::offset_of,
    ptr,
    sync::{
        Mutex, MutexGuard, OnceLock, TryLockError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use cutwater_core::{
    Device, Error, Result, error,
    internal::{self, Handle, lock},
    sys::CUstream,
};
use cutwater_loader::{Library, Version};

use crate::{
    Id,
    operation::Step,
    peer_access::Joining,
    status::{call, check},
    sys::{self, ncclComm_t, ncclConfig_t, ncclResult_t as Status},
};

/// How long a wait spins before it starts to sleep.
const SPIN: Duration = Duration::from_millis(2);
/// How long an abort is waited for, where nothing depends on its end. NCCL's own can hang.
const ABORT_GRACE: Duration = Duration::from_secs(10);
/// How long something is waited for that normally takes no time, but may never end.
const MOMENT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) device: Device,
    timeout: Mutex<Duration>,
    /// `None` once it has been aborted. The lock is held throughout any use.
    raw: Mutex<Option<Handle<sys::ncclComm>>>,
    failure: OnceLock<Error>,
    /// Whether an operation has been captured. NCCL's abort then stops the work, but returns only
    /// once the graphs have been destroyed.
    has_graphs: AtomicBool,
    /// Tells of the end of such an abort.
    aborting: Mutex<Option<mpsc::Receiver<Result<()>>>>,
    /// Held while a graph is launched.
    launching: Mutex<()>,
}

impl Connection {
    pub(crate) fn open(
        device: &Device,
        id: &Id,
        [rank, ranks]: [i32; 2],
        timeout: Duration,
    ) -> Result<Self> {
        let version = cutwater_loader::load(Library::Nccl)?.version();
        // Before that, only the thread that began a call can abort it.
        if version < Version::new(2, 19, 0) {
            return Err(error!(
                Unsupported,
                "NCCL {version} cannot be aborted safely; install 2.19 or later"
            ));
        } else if env::var_os("NCCL_COMM_BLOCKING")
            .is_some_and(|value| value.to_string_lossy().trim() == "1")
        {
            return Err(error!(
                Unsupported,
                "with NCCL_COMM_BLOCKING=1 no timeout can work; unset it"
            ));
        }
        let _joining = Joining::new(version, id, device)?;
        // As far as NCCL 2.14 has it. Later versions give the fields past its size their defaults.
        let size = offset_of!(ncclConfig_t, blocking) + size_of::<i32>();
        let mut config = ncclConfig_t {
            size,
            magic: 0xcafe_beef,
            version: 21400,
            blocking: 0,
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: both pointers are valid, and NCCL writes the first before it returns.
        internal::in_context(device, || unsafe {
            call!(ncclCommInitRankConfig(&mut raw, ranks, id.raw(), rank, &mut config))
        })?;
        let raw = Mutex::new(Some(Handle(raw)));
        let connection = Self {
            device: *device,
            timeout: Mutex::new(timeout),
            raw,
            failure: OnceLock::new(),
            has_graphs: AtomicBool::new(false),
            aborting: Mutex::default(),
            launching: Mutex::default(),
        };
        connection.using(None, |raw| connection.settle(raw, "joining"))?;
        Ok(connection)
    }

    /// The error that ended the connection, if one has.
    pub(crate) fn failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn timeout(&self) -> Duration {
        *lock(&self.timeout)
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        *lock(&self.timeout) = timeout;
    }

    /// Call this before an operation is captured.
    pub(crate) fn note_graph(&self) {
        self.has_graphs.store(true, Ordering::SeqCst);
    }

    /// Fails after an abort, and otherwise delays one while a graph is launched. An abort frees
    /// what the graph's kernels use, as soon as the work that it finds has ended.
    pub(crate) fn hold_off_abort(&self) -> Result<MutexGuard<'_, ()>> {
        let hold = lock(&self.launching);
        self.failure().map(|()| hold)
    }

    /// The wait is limited, because a launch can block behind the very work that is to be aborted.
    fn wait_for_launch(&self) {
        let start = Instant::now();
        while matches!(self.launching.try_lock(), Err(TryLockError::WouldBlock))
            && start.elapsed() < MOMENT
        {
            thread::sleep(SPIN);
        }
    }

    /// Runs `work` with the live communicator, and aborts that if it fails. Work that can leave a
    /// call in progress gives no `grace`: NCCL may keep that call in this thread's storage and be
    /// about to use its memory, so the abort runs here and to its end. With graphs that end may
    /// never come, and the abort is only given the time to stop the call.
    fn using(
        &self,
        grace: Option<Duration>,
        work: impl FnOnce(ncclComm_t) -> Result<()>,
    ) -> Result<()> {
        let mut slot = lock(&self.raw);
        let Some(raw) = *slot else { return self.failure() };
        let Err(error) = internal::in_context(&self.device, || work(raw.0)) else { return Ok(()) };
        *slot = None;
        // First, so that whoever wakes from the abort knows of it.
        let _ = self.failure.set(error);
        drop(slot);
        let has_graphs = self.has_graphs.load(Ordering::SeqCst);
        let grace = match has_graphs {
            true if matches!(state(raw.0, "aborting"), Ok(Status::ncclInProgress)) => {
                Some(ABORT_GRACE)
            }
            true => Some(MOMENT),
            false => grace,
        };
        self.wait_for_launch();
        let (device, (finished, end)) = (self.device, mpsc::channel());
        let abort = move || {
            let raw = raw;
            // SAFETY: the communicator is live, and is out of everyone else's reach.
            let _ = finished
                .send(internal::in_context(&device, || unsafe { call!(ncclCommAbort(raw.0)) }));
        };
        match grace.map(|grace| (grace, thread::Builder::new().spawn(abort.clone()))) {
            Some((grace, Ok(_))) => {
                if end.recv_timeout(grace).is_err() && has_graphs {
                    *lock(&self.aborting) = Some(end);
                }
            }
            _ => abort(),
        }
        self.failure()
    }

    /// Stops all work on the GPU that waits for other ranks, and makes every later call fail.
    pub(crate) fn abort(&self, error: Error) -> Result<()> {
        self.using(Some(ABORT_GRACE), |_| Err(error))
    }

    /// Aborts if NCCL has met an error in the background.
    pub(crate) fn poll(&self) -> Result<()> {
        self.using(Some(ABORT_GRACE), |raw| state(raw, "communicating").map(drop))
    }

    /// Waits until NCCL has finished the last call.
    fn settle(&self, raw: ncclComm_t, what: &str) -> Result<()> {
        let start = Instant::now();
        while state(raw, what)? == Status::ncclInProgress {
            match start.elapsed() {
                waited if waited > self.timeout() => return Err(self.timed_out(what)),
                waited if waited > SPIN => thread::sleep(SPIN / 4),
                _ => thread::yield_now(),
            }
        }
        // Up to NCCL 2.22, any call but the query above lets go of this thread's storage.
        // SAFETY: the communicator is live, and the pointer is valid for one `int`.
        unsafe { call!(ncclCommCount(raw, &mut 0)) }
    }

    pub(crate) fn timed_out(&self, what: &str) -> Error {
        error!(
            CommunicatorLost,
            "{what} took more than {:?}: a rank has died, is late, or is doing something else; make \
             a new communicator, with a longer timeout if it is only late",
            self.timeout()
        )
    }

    /// Queues `steps` as one group.
    ///
    /// # Safety
    ///
    /// As for [`Step::issue`], with the memory declared until this returns.
    pub(crate) unsafe fn issue(&self, steps: &[Step], stream: CUstream) -> Result<()> {
        self.using(None, |raw| {
            // SAFETY: the group is ended on every path, and the caller vouches for the steps.
            unsafe {
                call!(ncclGroupStart())?;
                let issued = steps.iter().try_for_each(|step| step.issue(raw, stream));
                issued.and(call!(ncclGroupEnd()))?;
            }
            self.settle(raw, "starting an operation")
        })
    }
}

fn state(raw: ncclComm_t, what: &str) -> Result<Status> {
    let mut status = Status::ncclSuccess;
    // SAFETY: `using` gave the live communicator, and the pointer is valid for one status.
    unsafe { call!(ncclCommGetAsyncError(raw, &mut status)) }?;
    check(what, Ok(status)).map(|()| status)
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The graphs are gone, so the abort can now free the communicator's memory.
        drop(lock(&self.aborting).take().map(|end| end.recv_timeout(ABORT_GRACE)));
        // What this rank has sent may still be on its way, which an abort would cut off.
        let flushed = self.using(None, |raw| {
            // SAFETY: the communicator is live.
            unsafe { call!(ncclCommFinalize(raw)) }?;
            self.settle(raw, "leaving")
        });
        let destroyed = flushed.and_then(|()| {
            let Some(raw) = lock(&self.raw).take() else { return Ok(()) };
            // SAFETY: the communicator is finalized, and nothing else has it.
            internal::in_context(&self.device, || unsafe { call!(ncclCommDestroy(raw.0)) })
        });
        if let Err(error) = destroyed {
            log::debug!("a communicator ended with: {error}");
        }
    }
}
