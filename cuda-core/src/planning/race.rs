//! Times candidate plans on scratch memory.
#![allow(unsafe_code)]

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use super::{Call, Operand, Operation, Request};
use crate::{Buffer, ErrorKind, Graph, Result, Stream, Tensor, TensorMut, error};

/// How long one timing should last, and the most runs that it takes for that.
const LAP: Duration = Duration::from_micros(400);
const MOST_RUNS: u32 = 16;
/// Each holds its workspace throughout the final.
const FINALISTS: usize = 5;
const ROUNDS: usize = 7;

/// The place of the fastest. All run a short heat, and the best then take turns, so that the heat
/// of the chip falls on them alike.
pub(super) fn fastest<O: Operation>(
    request: &Request<O>,
    stream: &Stream,
    candidates: &[(String, O::Plan)],
) -> Result<usize> {
    let mut scratch = Scratch::new(request, stream)?;
    let (mut heats, mut failure) = (Vec::<(Duration, usize)>::new(), None);
    for (place, (name, plan)) in candidates.iter().enumerate() {
        match scratch.heat(plan, heats.iter().map(|heat| heat.0).min()) {
            Ok(time) => {
                log::debug!("{name} takes {time:?}");
                heats.push((time, place));
            }
            Err(error) if error.kind() == ErrorKind::ContextLost => return Err(error),
            Err(error) => {
                log::debug!("{name} fails: {error}");
                failure = Some(error);
            }
        }
    }
    heats.sort_unstable();
    let Some(&(best, leader)) = heats.first() else {
        return Err(failure.unwrap_or_else(|| error!(Other, "there is nothing to time")));
    };
    let close = heats.iter().take(FINALISTS).filter(|heat| heat.0 < best.mul_f64(1.2));
    // One that finds no memory beside the others stays out.
    let enter = |&(_, place): &(_, usize)| {
        Some((place, scratch.capture(&candidates[place].1, runs_in_a_lap(best)).ok()?, Vec::new()))
    };
    let mut finalists: Vec<_> = close.filter_map(enter).collect();
    for _ in 0..if finalists.len() > 1 { ROUNDS } else { 0 } {
        for (_, graph, times) in &mut finalists {
            times.push(time(stream, graph)?);
            times.sort_unstable();
        }
    }
    let winner = finalists.iter().min_by_key(|(_, _, times)| times.get(ROUNDS / 2));
    Ok(winner.map_or(leader, |finalist| finalist.0))
}

fn runs_in_a_lap(time: Duration) -> u32 {
    (LAP.div_duration_f64(time) as u32).clamp(1, MOST_RUNS)
}

fn time(stream: &Stream, graph: &Graph) -> Result<Duration> {
    // Keeps the GPU busy while the timed replay is queued.
    stream.replay(graph)?;
    let start = stream.record()?;
    stream.replay(graph)?;
    stream.record()?.elapsed_since(&start)
}

/// Memory for each operand of a request, the inputs first.
struct Scratch<'a, O> {
    request: &'a Request<O>,
    stream: &'a Stream,
    buffers: Vec<Buffer<u8>>,
}

impl<'a, O: Operation> Scratch<'a, O> {
    fn new(request: &'a Request<O>, stream: &'a Stream) -> Result<Self> {
        // Zeroes run faster than data. The mask keeps each number finite and below 1 in every
        // floating-point type.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let noise: Vec<_> = (0..8191).map(|i| hasher.hash_one(i) as u8 & 0xbb).collect();
        let filled = |operand: &Operand| {
            let Operand { layout, .. } = operand;
            let mut buffer =
                stream.alloc(skew(operand) + layout.extent() * layout.dtype().size())?;
            let mut done = noise.len().min(buffer.len());
            stream.upload_into(&noise[..done], &mut *buffer.slice_mut(..done)?)?;
            while done < buffer.len() {
                let (front, mut back) = buffer.split_at_mut(done)?;
                let len = done.min(back.len());
                stream.copy(&*front.slice(..len)?, &mut *back.slice_mut(..len)?)?;
                done += len;
            }
            Ok(buffer)
        };
        let operands = request.inputs.iter().flatten().chain(&request.outputs);
        Ok(Self { request, stream, buffers: operands.map(filled).collect::<Result<_>>()? })
    }

    /// The time of one run. One far behind the `best` so far is timed only roughly.
    fn heat(&mut self, plan: &O::Plan, best: Option<Duration>) -> Result<Duration> {
        let rough = time(self.stream, &self.capture(plan, 1)?)?;
        let runs = runs_in_a_lap(rough);
        if runs == 1 || best.is_some_and(|best| rough > 3 * best + LAP / MOST_RUNS) {
            return Ok(rough);
        }
        Ok(time(self.stream, &self.capture(plan, runs)?)? / runs)
    }

    /// A graph keeps the host's costs out of the timing.
    fn capture(&mut self, plan: &O::Plan, runs: u32) -> Result<Graph> {
        let stream = self.stream;
        Ok(stream.capture(|| (0..runs).try_for_each(|_| self.run(plan)))?.0)
    }

    fn run(&mut self, plan: &O::Plan) -> Result<()> {
        let Request { inputs, outputs, .. } = self.request;
        let operands = || inputs.iter().flatten().chain(outputs);
        let views =
            self.buffers.iter_mut().zip(operands()).map(|(it, own)| it.slice_mut(skew(own)..));
        let mut views = views.collect::<Result<Vec<_>>>()?;
        let (read, written) = views.split_at_mut(inputs.iter().flatten().count());
        let read = read.iter().zip(operands()).map(|(view, it)| Tensor::new(view, it.layout));
        let written =
            written.iter_mut().zip(outputs).map(|(view, it)| TensorMut::new(view, it.layout));
        let (read, mut written) =
            (read.collect::<Result<Vec<_>>>()?, written.collect::<Result<Vec<_>>>()?);
        let mut read = read.iter();
        let call = Call {
            inputs: &inputs.iter().map(|it| it.and_then(|_| read.next())).collect::<Vec<_>>(),
            outputs: &mut written.iter_mut().collect::<Vec<_>>(),
            factors: O::Factors::default(),
        };
        // SAFETY: each tensor has the layout and the alignment of the request that the plan is for.
        unsafe { O::run(plan, self.stream, call) }
    }
}

fn skew(operand: &Operand) -> usize {
    operand.alignment % Operand::FULL_ALIGNMENT
}
