//! A step of training as one graph.

use cutwater::{DType, Graph, PlanOptions, Result, Stream, TensorBuf, nvtx};

use crate::{
    corpus::Batch,
    model::Model,
    ranks::Ranks,
    state::{State, zeros},
};

/// The learning rate rises for this many steps.
const WARM_UP: f32 = 100.0;

pub struct Trainer<'a> {
    stream: &'a Stream,
    pub graph: Graph,
    inputs: TensorBuf,
    targets: TensorBuf,
    rate: TensorBuf,
    loss: TensorBuf,
}

impl<'a> Trainer<'a> {
    /// Captures a step that updates `state` from `batch` sequences on each rank.
    pub fn new(
        ranks: &'a Ranks,
        state: &mut State,
        batch: usize,
        options: PlanOptions,
    ) -> Result<Self> {
        let (stream, shape) = (ranks.stream(), state.shape);
        let (tokens, number) = (
            || zeros(stream, DType::U32, &[batch, shape.context]),
            || zeros(stream, DType::F32, &[1]),
        );
        let (inputs, targets, rate, mut loss) = (tokens()?, tokens()?, number()?, number()?);
        let mut gradients = |state: &mut State| {
            let model = Model { stream, shape, options };
            model.gradients(ranks, &mut state.parameters, [&inputs, &targets], &mut loss)
        };
        // Autotuning cannot be part of a capture. This changes no weight.
        gradients(state)?;
        let (graph, ()) = stream.capture(|| {
            gradients(state)?;
            state.update(stream, &rate)
        })?;
        Ok(Self { stream, graph, inputs, targets, rate, loss })
    }

    /// Queues a step.
    pub fn step(&mut self, batch: &Batch, rate: f32) -> Result<()> {
        self.stream.upload_tensor_into(&batch.inputs, &mut self.inputs.as_tensor_mut()?)?;
        self.stream.upload_tensor_into(&batch.targets, &mut self.targets.as_tensor_mut()?)?;
        self.stream.upload_tensor_into(&[rate], &mut self.rate.as_tensor_mut()?)?;
        let _for_profilers = nvtx::range("step");
        self.stream.replay(&self.graph)
    }

    /// Waits for the latest step, and returns its loss before the update.
    pub fn loss(&self) -> Result<f32> {
        Ok(self.stream.download_tensor(&self.loss)?[0])
    }
}

/// Rises to `peak`, then falls with the root of `step`, which counts from 1. It does not depend on
/// a run's length, so a finished run can be extended.
pub fn rate_at(step: u64, peak: f32) -> f32 {
    let progress = step as f32 / WARM_UP;
    peak * progress.min(progress.sqrt().recip())
}
