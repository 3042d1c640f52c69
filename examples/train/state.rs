//! What lasts on the GPU from one step to the next: the parameters, and AdamW's part in them.

use cutwater::{
    DType, Layout, Result, Stream, TensorBuf,
    kernels::{self, AdamW, Expr, Generator, copy, map},
};

use crate::{checkpoint::Checkpoint, shape::Shape};

/// The standard deviation of new weights.
const SPREAD: f32 = 0.02;

/// All f32, but for `rounded`.
pub struct Parameter {
    pub master: TensorBuf,
    /// The master in bf16, which products read.
    pub rounded: TensorBuf,
    /// Each step overwrites it.
    pub gradient: TensorBuf,
    moments: [TensorBuf; 2],
}

pub struct State {
    pub shape: Shape,
    /// In the order of [`Shape::parameters`].
    pub parameters: Vec<Parameter>,
    /// AdamW's count, which leaves out the steps whose gradient was not finite.
    updates: TensorBuf,
}

impl State {
    /// A new model, initialised as GPT-2 was.
    pub fn seeded(stream: &Stream, shape: Shape, seed: u64) -> Result<Self> {
        let (mut state, mut generator) =
            (Self::zeros(stream, shape)?, Generator::new(stream, seed)?);
        for ((name, sizes), parameter) in shape.parameters().iter().zip(&mut state.parameters) {
            let master = parameter.master.as_tensor_mut()?;
            if name.ends_with("norm.weight") {
                map(stream, Expr::from(1f32), &mut { master })?;
            } else if sizes.len() == 2 {
                // The padding stays 0, and so do its logits and their gradients.
                let rows = if name == "tokens" { shape.vocabulary } else { sizes[0] };
                let mut used = master.narrow(0, 0, rows)?;
                // These add to the residual, whose variance should not grow with the depth.
                let is_added = name.ends_with("output.weight") || name.ends_with("down.weight");
                let terms = if is_added { 2.0 * shape.layers as f32 } else { 1.0 };
                generator.normal(stream, &mut used)?;
                map(stream, Expr::<f32>::previous() * (SPREAD / terms.sqrt()), &mut used)?;
            }
        }
        state.round(stream)?;
        Ok(state)
    }

    pub fn restore(stream: &Stream, checkpoint: &Checkpoint) -> Result<Self> {
        let mut state = Self::zeros(stream, checkpoint.shape)?;
        for (tensor, bytes) in state.saved_tensors().zip(&checkpoint.tensors) {
            stream.upload_tensor_into(bytes, &mut tensor.as_tensor_mut()?)?;
        }
        state.round(stream)?;
        Ok(state)
    }

    /// Waits for the steps that are queued, the last of which is `step`.
    pub fn checkpoint(&mut self, stream: &Stream, step: u64) -> Result<Checkpoint> {
        let tensors = self.saved_tensors().map(|tensor| stream.download_tensor(&*tensor));
        Ok(Checkpoint { tensors: tensors.collect::<Result<_>>()?, shape: self.shape, step })
    }

    /// Queues a step of AdamW along the gradients. Only matrices decay.
    pub fn update(&mut self, stream: &Stream, rate: &TensorBuf) -> Result<()> {
        let mut lent = Vec::new();
        for Parameter { master, rounded, gradient, moments: [mean, square] } in &mut self.parameters
        {
            let decay = if master.layout().shape().len() == 2 { 0.1 } else { 0.0 };
            let moments = [mean.as_tensor_mut()?, square.as_tensor_mut()?];
            let parameter =
                kernels::Parameter::new(gradient.as_tensor(), master.as_tensor_mut()?, moments);
            lent.push(parameter.copy(rounded.as_tensor_mut()?).weight_decay(decay));
        }
        let optimizer = AdamW::new().betas(0.9, 0.95).clip(1.0);
        optimizer.run(
            stream,
            &rate.as_tensor(),
            &mut lent,
            &mut self.updates.as_tensor_mut()?,
            None,
        )
    }

    fn zeros(stream: &Stream, shape: Shape) -> Result<Self> {
        let parameter = |(_, sizes): (_, Vec<usize>)| {
            let in_f32 = || zeros(stream, DType::F32, &sizes);
            Ok(Parameter {
                master: in_f32()?,
                rounded: zeros(stream, DType::BF16, &sizes)?,
                gradient: in_f32()?,
                moments: [in_f32()?, in_f32()?],
            })
        };
        let parameters = shape.parameters().into_iter().map(parameter).collect::<Result<_>>()?;
        Ok(Self { shape, parameters, updates: zeros(stream, DType::I64, &[1])? })
    }

    fn round(&mut self, stream: &Stream) -> Result<()> {
        self.parameters.iter_mut().try_for_each(|Parameter { master, rounded, .. }| {
            copy(stream, &master.as_tensor(), &mut rounded.as_tensor_mut()?)
        })
    }

    /// In the order of [`Checkpoint::tensors`].
    fn saved_tensors(&mut self) -> impl Iterator<Item = &mut TensorBuf> {
        let parameters = self.parameters.iter_mut();
        parameters
            .flat_map(|Parameter { master, moments: [mean, square], .. }| [master, mean, square])
            .chain([&mut self.updates])
    }
}

pub fn zeros(stream: &Stream, dtype: DType, sizes: &[usize]) -> Result<TensorBuf> {
    let layout = Layout::contiguous(dtype, sizes)?;
    Ok(TensorBuf::new(stream.zeros::<u8>(layout.extent() * dtype.size())?, layout)?)
}
