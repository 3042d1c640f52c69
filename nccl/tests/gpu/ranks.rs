//! Runs a test as two processes on one GPU, which NCCL takes for two hosts.

use std::{
    env,
    io::{Read, Write},
    process::{Child, Command, Stdio},
    time::Duration,
};

use cutwater_core::{Device, Stream};
use cutwater_nccl::{Communicator, Id};
use cutwater_testing::Outcome;

pub(crate) const FLAG: &str = "--rank";
/// Joining loads NCCL's kernels, which is slow under a sanitizer.
pub(crate) const PATIENT: Duration = Duration::from_secs(120);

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
            std::io::stdout().write_all(&bytes)?;
            std::io::stdout().flush()?;
        } else {
            std::io::stdin().read_exact(&mut bytes)?;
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

pub(crate) fn on_two_ranks(test: &str) -> Outcome {
    let mut first = start(test, 0, Stdio::null())?;
    let mut second = start(test, 1, first.stdout.take().ok_or("no pipe")?.into())?;
    let statuses = [first.wait()?, second.wait()?];
    assert!(statuses.iter().all(|status| status.success()), "{statuses:?}");
    Ok(())
}
