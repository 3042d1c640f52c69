//! NCCL on a real GPU: two ranks in two processes, over the loopback interface.
#![allow(unsafe_code)]

mod graphs;
mod ranks;

use std::{env, fmt::Debug, process::ExitCode, thread};

use cutwater_core::{DType, Device, ErrorKind::*, Result, bf16};
use cutwater_nccl::{Communicator, Id, Operation, Reduction::*};
use cutwater_testing::{Library, Need, Outcome, Suite, assert_refused, tests};
use graphs::*;
use ranks::{BRIEF, PATIENT, Rank};

type Join = fn(f32, f32) -> f32;

/// Makes a test of each function, which both ranks run.
macro_rules! on_two_ranks {
    ($($test:ident),*) => {
        mod two_ranks {
            $(pub(crate) fn $test() -> cutwater_testing::Outcome {
                crate::ranks::on_two_ranks(stringify!($test))
            })*
        }

        fn main() -> ExitCode {
            if let [_, flag, rank, name] = &env::args().collect::<Vec<_>>()[..] && flag == ranks::FLAG {
                $(if name == stringify!($test) { $test(rank.parse().unwrap()).unwrap() })*
                return ExitCode::SUCCESS;
            }
            let tests = tests![$(two_ranks::$test,)* one_rank_serves_threads_and_refuses_misuse, memory_that_nccl_could_register_is_refused];
            Suite::from_args().needing(&[Need::Gpu, Need::Library(Library::Nccl)], tests).run()
        }
    };
}

on_two_ranks!(
    every_operation_gives_its_result,
    ranks_that_disagree_are_stopped,
    timeout_ends_the_wait_for_a_dead_rank,
    timeout_ends_the_wait_for_a_silent_rank,
    timeout_ends_the_wait_to_join,
    a_branch_reduces_while_the_graph_goes_on,
    replays_mix_with_other_work_and_outlive_the_communicator,
    ranks_that_capture_differently_are_stopped,
    a_rank_that_replays_another_graph_is_stopped,
    a_rank_that_runs_a_group_instead_is_stopped,
    timeout_ends_a_replay_with_a_dead_rank,
    timeout_ends_a_replay_with_a_silent_rank
);

/// The first rank to notice a difference aborts, and may do so before its own note has left.
#[track_caller]
fn assert_disagreement<T: Debug>(outcome: Result<T>, words: &[&str]) {
    if !outcome.as_ref().is_err_and(|error| error.kind() == CommunicatorLost) {
        assert_refused(outcome, InvalidArgument, words);
    }
}

fn every_operation_gives_its_result(rank: usize) -> Outcome {
    let Rank { mut world, stream } = Rank::join(rank, PATIENT)?;
    assert_eq!((world.rank(), world.ranks()), (rank, 2));
    every_operation(&world, &stream)?;
    // SAFETY: both ranks run the same code.
    unsafe { world.assume_agreement() };
    every_operation(&world, &stream)
}

fn every_operation(world: &Communicator, stream: &cutwater_core::Stream) -> Outcome {
    let (rank, other) = (world.rank(), 1 - world.rank());
    let of = |rank: usize, len: usize| {
        (0..len).map(move |i| (i % 1000 + 3 * rank) as f32).collect::<Vec<_>>()
    };
    // Another stream makes the inputs and reads the results, with no wait but the library's.
    let side = stream.device().stream()?;
    for len in [0, 1, 1001, 1 << 20] {
        let combined = |join: Join, len| {
            of(0, len).into_iter().zip(of(1, len)).map(|(a, b)| join(a, b)).collect::<Vec<_>>()
        };
        let reductions: [(_, Join); 5] = [
            (Sum, |a, b| a + b),
            (Product, |a, b| a * b),
            (Max, f32::max),
            (Min, f32::min),
            (Mean, f32::midpoint),
        ];
        for (reduction, join) in reductions {
            let mut memory = side.upload(&of(rank, len))?;
            world.run(stream, [Operation::all_reduce(&mut memory, reduction)])?;
            assert!(side.download(&memory)? == combined(join, len), "{reduction:?} of {len}");
        }
        let (own, long) = (side.upload(&of(rank, len))?, side.upload(&of(rank, 2 * len))?);
        let (mut gathered, mut part) = (side.zeros(2 * len)?, side.zeros(len)?);
        let (mut shared, mut received) = (side.upload(&of(rank, len))?, side.zeros(len)?);
        world.run(
            stream,
            [
                Operation::all_gather(&own, &mut gathered),
                Operation::reduce_scatter(&long, &mut part, Sum),
                Operation::broadcast(&mut shared, 1),
                Operation::send(&own, other),
                Operation::receive(&mut received, other),
            ],
        )?;
        drop((own, long, side.zeros::<f32>(len)?));
        assert!(side.download(&gathered)? == [of(0, len), of(1, len)].concat());
        assert!(side.download(&part)? == combined(|a, b| a + b, 2 * len)[rank * len..][..len]);
        assert!(
            [side.download(&shared)?, side.download(&received)?] == [of(1, len), of(other, len)]
        );

        let (sums, whole) = (combined(|a, b| a + b, 2 * len), of(rank, 2 * len));
        let [mut gathered, mut scattered, mut reduced, source] =
            [(); 4].map(|()| side.upload(&whole).unwrap());
        let mut target = side.zeros(2 * len)?;
        world.run(
            stream,
            [
                Operation::all_gather_in_place(&mut gathered),
                Operation::reduce_scatter_in_place(&mut scattered, Sum),
                Operation::reduce_in_place(&mut reduced, Sum, 0),
                Operation::reduce(&source, (rank == 1).then_some(&mut target), Sum, 1),
            ],
        )?;
        let halves = |[front, back]: [&[f32]; 2]| [&front[..len], &back[len..]].concat();
        assert!(side.download(&gathered)? == halves([&of(0, 2 * len), &of(1, 2 * len)]), "{len}");
        let own_half = if rank == 0 { [&sums[..], &whole] } else { [&whole[..], &sums] };
        assert!(side.download(&scattered)? == halves(own_half), "{len}");
        assert!(side.download(&reduced)? == *[&sums, &whole][rank], "{len}");
        assert!(side.download(&target)? == *[&vec![0.0; 2 * len], &sums][rank], "{len}");
        assert!(side.download(&source)? == whole, "{len}");
    }
    let mut halves = stream.upload(&[bf16::ONE, bf16::from_f32(rank as f32)])?;
    world.run(
        stream,
        [Operation::all_reduce(&mut halves.cast_mut::<u8>()?, Sum).dtype(DType::BF16)],
    )?;
    assert_eq!(stream.download(&halves)?, [bf16::from_f32(2.0), bf16::ONE]);
    // One way, and the sender may be gone before it arrives.
    let mut words = stream.upload(&[rank as i16; 3])?;
    world.run(
        stream,
        [if rank == 1 { Operation::send(&words, 0) } else { Operation::receive(&mut words, 1) }],
    )?;
    world.synchronize()?;
    assert_eq!(stream.download(&words)?, [1; 3]);
    Ok(())
}

fn ranks_that_disagree_are_stopped(rank: usize) -> Outcome {
    let Rank { world, stream } = Rank::join(rank, PATIENT)?;
    let mut memory = stream.upload(&vec![1f32; 4 + rank])?;
    let outcome = world.run(&stream, [Operation::all_reduce(&mut memory, Sum)]);
    assert_disagreement(outcome, &["all-reduce 4 × f32", "all-reduce 5 × f32"]);
    assert!(world.synchronize().is_err() && world.run(&stream, []).is_err());
    assert_eq!(stream.download(&memory)?, vec![1.0; 4 + rank]);
    Ok(())
}

/// After one exchange, rank 1 does as `leave` says, and rank 0 goes on with no checks.
fn left_alone(rank: usize, leave: fn() -> Outcome) -> Outcome {
    let Rank { mut world, stream } = Rank::join(rank, PATIENT)?;
    let mut memory = stream.zeros::<f32>(1 << 16)?;
    world.run(&stream, [Operation::all_reduce(&mut memory, Sum)])?;
    world.synchronize()?;
    if rank == 1 {
        return leave();
    }
    ranks::signal()?;
    world.set_timeout(BRIEF);
    // SAFETY: the other rank runs nothing more.
    unsafe { world.assume_agreement() };
    let queued =
        (0..5000).try_for_each(|_| world.run(&stream, [Operation::all_reduce(&mut memory, Sum)]));
    // This wait knows nothing of NCCL.
    stream.synchronize()?;
    assert_refused(queued.and_then(|()| world.synchronize()), CommunicatorLost, &[]);
    stream.fill(&mut memory, 7.0)?;
    assert_eq!(stream.download(&memory)?[0], 7.0);
    Ok(())
}

fn timeout_ends_the_wait_for_a_dead_rank(rank: usize) -> Outcome {
    left_alone(rank, ranks::die)
}

fn timeout_ends_the_wait_for_a_silent_rank(rank: usize) -> Outcome {
    left_alone(rank, ranks::fall_silent)
}

fn timeout_ends_the_wait_to_join(rank: usize) -> Outcome {
    if rank == 1 {
        return ranks::fall_silent();
    }
    let refusal = Rank::join(0, BRIEF).err().ok_or("it joined alone")?;
    assert!(
        refusal.message().is_some_and(|it| it.contains("joining took more than 2s")),
        "{refusal:?}"
    );
    Ok(())
}

fn one_rank_serves_threads_and_refuses_misuse() -> Outcome {
    let (gpu, id) = (Device::new(0)?, Id::new()?);
    assert_refused(Communicator::new(&gpu, &id, 1, 1, PATIENT), InvalidArgument, &["rank 1 of 1"]);
    let (world, stream) = (Communicator::new(&gpu, &id, 0, 1, PATIENT)?, gpu.stream()?);
    let (mut memory, mut short) = (stream.upload(&[1u8; 6])?, stream.zeros::<u8>(5)?);
    assert_refused(
        world.run(&stream, [Operation::all_gather(&memory, &mut short)]),
        InvalidArgument,
        &["5", "6"],
    );
    let as_floats = Operation::all_reduce(&mut memory, Sum).dtype(DType::F32);
    assert_refused(world.run(&stream, [as_floats]), InvalidArgument, &["6 bytes", "f32"]);

    let to_itself = |value: u32| {
        let stream = gpu.stream()?;
        let (sent, mut received) = (stream.upload(&[value; 99])?, stream.zeros::<u32>(99)?);
        world.run(&stream, [Operation::send(&sent, 0), Operation::receive(&mut received, 0)])?;
        stream.download(&received)
    };
    thread::scope(|scope| {
        for value in 1..5 {
            scope.spawn(move || {
                (0..9).for_each(|_| assert_eq!(to_itself(value).unwrap(), [value; 99]))
            });
        }
    });
    world.synchronize()?;
    let unmatched = [Operation::send(&memory, 0), Operation::receive(&mut short, 0)];
    assert_refused(world.run(&stream, unmatched), InvalidArgument, &["6 × u8", "5 × u8"]);

    let world = Communicator::new(&gpu, &Id::new()?, 0, 1, PATIENT)?;
    world.abort();
    assert_refused(world.run(&stream, []), CommunicatorLost, &["aborted"]);
    Ok(())
}
