//! Seeded programs over several threads and streams must give the values of a model on the host.

use std::{mem, sync::RwLock, thread};

use cutwater_core::{Buffer, Graph};
use cutwater_testing::Outcome;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const LEN: usize = 300;

/// A buffer, what it must hold, and perhaps a graph that adds a number to it.
struct Modelled {
    buffer: Buffer<u32>,
    model: Vec<u32>,
    graph: Option<(Graph, u32)>,
}

struct Program {
    slow_add: SlowAdd,
    streams: Vec<Stream>,
    cells: Vec<RwLock<Modelled>>,
}

fn added(values: &[u32], addend: u32) -> Vec<u32> {
    values.iter().map(|value| value.wrapping_add(addend)).collect()
}

impl Program {
    fn step(&self, rng: &mut StdRng) -> Result<()> {
        let [stream, other] =
            [(); 2].map(|()| &self.streams[rng.random_range(0..self.streams.len())]);
        let [source, target] = [(); 2].map(|()| &self.cells[rng.random_range(0..self.cells.len())]);
        let (value, cut, cycles) =
            (rng.random::<u32>(), rng.random_range(0..=LEN), rng.random_range(0..200_000));
        let choice = rng.random_range(0..20);
        if choice < 8 {
            let mut buffer = other.alloc(LEN)?;
            let source = source.read().unwrap();
            self.slow_add.run(stream, cycles, &source.buffer, value, &mut buffer)?;
            let model = added(&source.model, value);
            drop(source);
            let mut target = target.write().unwrap();
            match choice {
                0..4 => other.copy(&buffer, &mut target.buffer).map(|()| target.model = model)?,
                _ => drop(mem::replace(&mut *target, Modelled { buffer, model, graph: None })),
            }
            return Ok(());
        }
        let Modelled { buffer, model, graph } = &mut *target.write().unwrap();
        match (choice, &*graph) {
            (8..10, _) => {
                let (mut front, mut back) = buffer.split_at_mut(cut)?;
                stream
                    .fill(&mut front, value)
                    .and(other.upload_into(&model[..LEN - cut], &mut back))?;
                *model = [&vec![value; cut], &model[..LEN - cut]].concat();
            }
            (10, _) => stream.hand_off(buffer)?,
            (11, _) => assert_eq!(stream.download(buffer)?, *model),
            (_, Some((graph, addend))) => {
                stream.replay(graph).map(|()| *model = added(model, *addend))?
            }
            (_, None) => {
                let (captured, ()) = stream.capture(|| {
                    let mut scratch = stream.alloc(LEN)?;
                    self.slow_add.run(stream, cycles, buffer, value, &mut scratch)?;
                    stream.copy(&scratch, buffer)
                })?;
                *graph = Some((captured, value));
            }
        }
        Ok(())
    }
}

pub(crate) fn random_programs_give_the_models_values() -> Outcome {
    let gpu = Device::new(0)?;
    for seed in 0..4 {
        let streams = vec![gpu.stream()?, gpu.stream()?, gpu.stream_with_priority(-1)?];
        let cell = |_| {
            Ok(RwLock::new(Modelled {
                buffer: streams[0].zeros(LEN)?,
                model: vec![0; LEN],
                graph: None,
            }))
        };
        let program = Program {
            slow_add: SlowAdd::new(&gpu)?,
            cells: (0..5).map(cell).collect::<Result<_>>()?,
            streams,
        };
        thread::scope(|scope| {
            for thread in 0..3 {
                let (program, mut rng) = (&program, StdRng::seed_from_u64(seed * 3 + thread));
                scope.spawn(move || (0..300).for_each(|_| program.step(&mut rng).unwrap()));
            }
        });
        for cell in &program.cells {
            let cell = cell.read().unwrap();
            assert_eq!(program.streams[0].download(&cell.buffer)?, cell.model, "seed {seed}");
        }
    }
    Ok(())
}
