//! Runs a test as two processes on one GPU, which NCCL takes for two hosts.
//!
//! No test depends on how fast the host is. The ranks keep in step through a pipe, and set a brief
//! timeout only for a wait that cannot end otherwise.

use std::{
    env,
    io::{self, Read, Write},
    process::{self, Child, Command, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use cutwater_core::{Device, Stream};
use cutwater_nccl::{Communicator, Id};
use cutwater_testing::Outcome;

pub(crate) const FLAG: &str = "--rank";
/// Joining loads NCCL's kernels, which is slow under a sanitizer or on a busy host.
pub(crate) const PATIENT: Duration = Duration::from_secs(300);
pub(crate) const BRIEF: Duration = Duration::from_secs(2);
/// A test that takes this long has hung, and is ended.
const HUNG: Duration = Duration::from_secs(600);

pub(crate) struct Rank {
    pub(crate) world: Communicator,
    pub(crate) stream: Stream,
}

impl Rank {
    /// Rank 0 writes the ID to its output, and rank 1 reads it from its input.
    pub(crate) fn join(rank: usize, timeout: Duration) -> Outcome<Self> {
        let mut bytes = [0; 128];
        if rank == 0 {
            bytes = Id::new()?.to_bytes();
            io::stdout().write_all(&bytes)?;
            io::stdout().flush()?;
        } else {
            io::stdin().read_exact(&mut bytes)?;
        }
        let gpu = Device::new(0)?;
        let world = Communicator::new(&gpu, &Id::from_bytes(bytes), rank, 2, timeout)?;
        Ok(Self { world, stream: gpu.stream()? })
    }
}

fn start(test: &str, rank: usize, input: Stdio) -> Outcome<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args([FLAG, &rank.to_string(), test]).env("NCCL_HOSTID", format!("host-{rank}"));
    command.envs([
        ("NCCL_SOCKET_IFNAME", "lo"),
        ("NCCL_IB_DISABLE", "1"),
        ("NCCL_DEBUG_FILE", "/dev/stderr"),
    ]);
    Ok(command
        .stdin(input)
        .stdout(if rank == 0 { Stdio::piped() } else { Stdio::null() })
        .spawn()?)
}

/// Tells rank 1, from rank 0, to go on.
pub(crate) fn signal() -> Outcome {
    io::stdout().write_all(&[0])?;
    Ok(io::stdout().flush()?)
}

fn wait_for_signal() -> Outcome {
    Ok(io::stdin().read_exact(&mut [0])?)
}

/// Runs `work` on rank 0, and only then on rank 1.
pub(crate) fn in_order(rank: usize, work: impl FnOnce() -> Outcome) -> Outcome {
    match rank {
        0 => work().and_then(|()| signal()),
        _ => wait_for_signal().and_then(|()| work()),
    }
}

/// Ends rank 1 at the signal, with nothing dropped.
pub(crate) fn die() -> Outcome {
    wait_for_signal()?;
    process::exit(0)
}

/// Keeps rank 1 idle until rank 0 has ended, and then ends it.
pub(crate) fn fall_silent() -> Outcome {
    io::stdin().read_to_end(&mut Vec::new())?;
    process::exit(0)
}

pub(crate) fn on_two_ranks(test: &str) -> Outcome {
    // Each process loads NCCL's kernels, and while those wait they take their turns on the GPU. So
    // only a few pairs run at once.
    static PLACES: [Mutex<()>; 4] = [const { Mutex::new(()) }; 4];
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let _place = PLACES[STARTED.fetch_add(1, Ordering::Relaxed) % PLACES.len()].lock();

    let mut first = start(test, 0, Stdio::null())?;
    let second = start(test, 1, first.stdout.take().ok_or("no pipe")?.into())?;
    let (mut ranks, start) = ([first, second], Instant::now());
    loop {
        let statuses = [ranks[0].try_wait()?, ranks[1].try_wait()?];
        if statuses.iter().flatten().any(|status| !status.success()) || start.elapsed() > HUNG {
            ranks
                .iter_mut()
                .try_for_each(|rank| rank.kill().and_then(|()| rank.wait().map(drop)))?;
            return Err(format!("{statuses:?} after {:?}", start.elapsed()).into());
        } else if statuses.iter().all(Option::is_some) {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
}
