//! The processes of a data-parallel run, and the averaging of their gradients.
//!
//! NCCL reads its settings from the environment, which a process cannot safely change for itself. So
//! the first process only starts rank 0 and waits for it, and rank 0 starts the rest. Each holds a
//! pipe to the input of those that it started, and they end when that closes, whatever killed it.

use std::{
    env,
    io::{self, Read, Write},
    process::{self, Child, ChildStdin, Command, Stdio},
    thread::{self, JoinHandle},
    time::Duration,
};

use cutwater::{
    DType, Device, Result, Stream, TensorBuf,
    nccl::{Communicator, Id, Operation, Reduction},
};

use crate::Outcome;

const RANK_VARIABLE: &str = "CUTWATER_TRAIN_RANK";
/// Long enough for one rank to tune its products, or to save a checkpoint, while the others wait.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Ranks {
    stream: Stream,
    /// The communicator and the stream that it works on. One rank needs neither.
    world: Option<(Communicator, Stream)>,
    /// On rank 0, a thread that waits for each other rank.
    others: Vec<JoinHandle<()>>,
}

impl Ranks {
    /// Joins as one of `count` processes that all have this one's arguments. With more than one, the
    /// process that the user started does not return from here.
    pub fn start(count: usize) -> Outcome<Self> {
        if count == 1 {
            return Ok(Self { stream: Device::new(0)?.stream()?, world: None, others: Vec::new() });
        }
        let Ok(rank) = env::var(RANK_VARIABLE) else {
            let (mut first, _lifeline) = spawn(0, count)?;
            let status = first.wait()?;
            process::exit(status.code().ok_or(format!("rank 0 ended with {status}"))?)
        };
        let (rank, mut id, mut others) = (rank.parse()?, [0; 128], Vec::new());
        if rank == 0 {
            id = Id::new()?.to_bytes();
            others =
                (1..count).map(|other| supervise(other, count, &id)).collect::<Outcome<_>>()?;
        } else {
            io::stdin().read_exact(&mut id)?;
        }
        thread::spawn(|| {
            let _ = io::stdin().read(&mut [0]);
            process::exit(1)
        });
        let gpu = Device::new(rank % Device::count()?.max(1))?;
        let world = Communicator::new(&gpu, &Id::from_bytes(id), rank, count, TIMEOUT)?;
        Ok(Self { stream: gpu.stream()?, world: Some((world, gpu.stream()?)), others })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn rank(&self) -> usize {
        self.world.as_ref().map_or(0, |(world, _)| world.rank())
    }

    pub fn count(&self) -> usize {
        self.world.as_ref().map_or(1, |(world, _)| world.ranks())
    }

    /// Replaces each f32 tensor with its mean over the ranks. That runs beside the later work of
    /// [`stream`](Self::stream), in a graph too, until some of it uses one of the tensors.
    pub fn average<'a>(&self, tensors: impl IntoIterator<Item = &'a mut TensorBuf>) -> Result<()> {
        let Some((world, side)) = &self.world else { return Ok(()) };
        self.stream.fork(side)?;
        let tensors = tensors.into_iter().map(TensorBuf::as_tensor_mut);
        let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
        let means = tensors.iter_mut().map(|tensor| {
            Operation::all_reduce(tensor.memory_mut(), Reduction::Mean).dtype(DType::F32)
        });
        world.run(side, means)
    }

    /// Waits for the averaging so far. Its results can be trusted only if this succeeds.
    pub fn check(&self) -> Result<()> {
        self.world.as_ref().map_or(Ok(()), |(world, _)| world.synchronize())
    }

    /// Leaves the communicator. Rank 0 then waits for the others to end.
    pub fn finish(self) -> Outcome {
        self.check()?;
        drop(self.world);
        self.others.into_iter().try_for_each(|other| other.join().or(Err("a rank was lost".into())))
    }
}

/// Starts this program again as `rank`. It runs for as long as the pipe stays open.
fn spawn(rank: usize, count: usize) -> Outcome<(Child, ChildStdin)> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(RANK_VARIABLE, rank.to_string());
    // All ranks are on this machine.
    command.envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")]);
    if count > Device::count()? {
        // NCCL lets ranks share a GPU only if it takes them for different hosts.
        command.env("NCCL_HOSTID", format!("rank-{rank}"));
    }
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let lifeline = child.stdin.take().ok_or("a rank has no pipe")?;
    Ok((child, lifeline))
}

/// Starts `rank`, and ends the run as soon as that fails, which NCCL might learn only by its timeout.
fn supervise(rank: usize, count: usize, id: &[u8]) -> Outcome<JoinHandle<()>> {
    let (mut child, mut lifeline) = spawn(rank, count)?;
    lifeline.write_all(id)?;
    Ok(thread::spawn(move || {
        let _lifeline = lifeline;
        match child.wait() {
            Ok(status) if status.success() => return,
            Ok(status) => eprintln!("error: rank {rank} ended with {status}"),
            Err(error) => eprintln!("error: rank {rank} was lost: {error}"),
        }
        process::exit(1)
    }))
}
