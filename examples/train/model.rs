//! GPT-2's forward and backward passes. Activations are bf16, with a row for each token.

use cutwater::{
    Activation, DType, Layout, PlanOptions, Result, Stream, Tensor, TensorBuf, TensorMut, bf16,
    cublas::Gemm,
    cudnn::Attention,
    kernels::{
        CrossEntropy, Expr, Norm, NormGradients, Reduction, eval_gather, eval_map, index_add,
        map_reduce, reduce,
    },
};

use crate::{
    ranks::Ranks,
    shape::Shape,
    state::{Parameter, zeros},
};

const EPSILON: f32 = 1e-5;
/// The head takes this many tokens at a time, which bounds the memory of their logits.
const PART_LEN: usize = 8192;

/// A weight and its bias.
type Pair = [Parameter; 2];
/// From the queries, keys and values to the norm that opens the next layer or the head. That
/// norm's backward pass also sums the gradient of the bias before it, so the two belong together.
type Layer = [Pair; 6];

#[derive(Clone, Copy)]
pub struct Model<'a> {
    pub stream: &'a Stream,
    pub shape: Shape,
    pub options: PlanOptions,
}

/// A norm's input, which is the residual, and its results.
struct Normed {
    input: TensorBuf,
    statistics: TensorBuf,
    output: TensorBuf,
}

/// What a layer keeps for its backward pass.
struct Kept {
    qkv: TensorBuf,
    mixed: TensorBuf,
    log_sums: TensorBuf,
    middle: Normed,
    before_gelu: TensorBuf,
    hidden: TensorBuf,
    last: Normed,
}

struct Activations {
    first: Normed,
    layers: Vec<Kept>,
}

impl Activations {
    fn latest(&self) -> &Normed {
        self.layers.last().map_or(&self.first, |kept| &kept.last)
    }
}

impl Model<'_> {
    /// Queues the logits of the token after `position` in `inputs`, which are `[1, context]`.
    pub fn logits(
        &self,
        parameters: &[Parameter],
        inputs: &TensorBuf,
        position: usize,
    ) -> Result<TensorBuf> {
        let activations = self.forward(parameters, inputs)?;
        let table = parameters[0].rounded.narrow(0, 0, self.shape.vocabulary)?;
        let state = activations.latest().output.narrow(0, position, 1)?;
        self.gemm().eval(self.stream, &state, &table.t()?)
    }

    /// Queues the mean loss of all the ranks' tokens, and each parameter's gradient of it. The
    /// inputs and targets are `[batch, context]`.
    pub fn gradients(
        &self,
        ranks: &Ranks,
        parameters: &mut [Parameter],
        [inputs, targets]: [&TensorBuf; 2],
        loss: &mut TensorBuf,
    ) -> Result<()> {
        let (stream, mut activations) = (self.stream, self.forward(parameters, inputs)?);
        let [[tokens, positions], first_norm, layers @ ..] = parameters.as_chunks_mut().0 else {
            unreachable!("every shape has embeddings and a norm");
        };
        let mut d_normed = self.head(tokens, &activations.latest().output, targets, loss)?;
        let mut d_residual = zeros(stream, DType::BF16, d_normed.layout().shape())?;
        for layer in layers.as_chunks_mut().0.iter_mut().rev() {
            let kept = activations.layers.pop().expect("each layer has kept its activations");
            let input = &activations.latest().output;
            d_normed = self.layer_gradients(layer, input, &kept, &d_normed, &mut d_residual)?;
            // These travel while the earlier layers are worked on.
            ranks.average(layer.as_flattened_mut().iter_mut().map(|part| &mut part.gradient))?;
        }
        self.norm_gradients(first_norm, &activations.first, &d_normed, &mut d_residual, None)?;

        let Shape { context, width, .. } = self.shape;
        let d_embedded = d_residual.reshape(&[inputs.layout().shape()[0], context, width])?;
        let mut d_tokens = tokens.gradient.as_tensor_mut()?;
        index_add(stream, &d_embedded, 0, &inputs.as_tensor(), &mut d_tokens)?;
        let mut d_positions = positions.gradient.as_tensor_mut()?.unsqueeze(0)?;
        reduce(stream, Reduction::Sum, &d_embedded, &mut d_positions)?;
        let [weight, bias] = first_norm;
        let rest = [tokens, positions, weight, bias].map(|part| &mut part.gradient);
        ranks.average(rest.into_iter().chain([loss]))
    }

    fn forward(&self, parameters: &[Parameter], inputs: &TensorBuf) -> Result<Activations> {
        let [[tokens, positions], first_norm, layers @ ..] = parameters.as_chunks().0 else {
            unreachable!("every shape has embeddings and a norm");
        };
        let embedded = eval_gather(self.stream, &tokens.master, inputs)?;
        let sum = (Expr::<f32>::from(&embedded) + &positions.master).cast::<bf16>();
        let rows = [inputs.layout().extent(), self.shape.width];
        let first = self.norm(first_norm, eval_map(self.stream, sum)?.into_shape(&rows)?)?;
        drop(embedded);
        let mut activations = Activations { first, layers: Vec::new() };
        for layer in layers.as_chunks().0 {
            activations.layers.push(self.layer(layer, activations.latest())?);
        }
        Ok(activations)
    }

    fn layer(&self, layer: &Layer, input: &Normed) -> Result<Kept> {
        let (stream, [to_qkv, output, mlp_norm, up, down, next_norm]) = (self.stream, layer);
        let qkv = self.linear(to_qkv, &input.output, None)?;
        let [q, k, v] = self.heads(&qkv)?.chunk(1)?;
        let mut mixed = TensorBuf::alloc(stream, *input.output.layout())?;
        let sums = Layout::contiguous(DType::F32, &q.layout().shape()[..3])?;
        let mut log_sums = TensorBuf::alloc(stream, sums)?;
        let results = (&mut self.heads_mut(&mut mixed)?, &mut log_sums.as_tensor_mut()?);
        self.attention().run_for_training(stream, [&q, &k, &v], results.0, results.1)?;
        let middle = self.norm(mlp_norm, self.linear(output, &mixed, Some(&input.input))?)?;

        let bias = up[1].rounded.as_tensor();
        let gelu = self.gemm().bias(&bias).activation(Activation::GeluTanh);
        let [hidden, before_gelu] =
            gelu.eval_for_training(stream, &middle.output, &up[0].rounded.t()?)?;
        let last = self.norm(next_norm, self.linear(down, &hidden, Some(&middle.input))?)?;
        Ok(Kept { qkv, mixed, log_sums, middle, before_gelu, hidden, last })
    }

    /// Takes the gradient of the layer's last norm's output, and returns that of its `input`.
    fn layer_gradients(
        &self,
        [to_qkv, output, mlp_norm, up, down, next_norm]: &mut Layer,
        input: &TensorBuf,
        kept: &Kept,
        d_output: &TensorBuf,
        d_residual: &mut TensorBuf,
    ) -> Result<TensorBuf> {
        let (stream, gemm) = (self.stream, self.gemm());
        self.norm_gradients(next_norm, &kept.last, d_output, d_residual, Some(&mut down[1]))?;
        self.weight_gradient(&mut down[0], &kept.hidden, d_residual)?;
        let mut d_hidden = TensorBuf::alloc(stream, *kept.hidden.layout())?;
        gemm.activation(Activation::GeluTanh).activation_gradient(
            stream,
            &d_residual.as_tensor(),
            &down[0].rounded.as_tensor(),
            &kept.before_gelu.as_tensor(),
            &mut d_hidden.as_tensor_mut()?,
            Some(&mut up[1].gradient.as_tensor_mut()?),
        )?;
        self.weight_gradient(&mut up[0], &kept.middle.output, &d_hidden)?;
        let d_middle = gemm.eval(stream, &d_hidden, &up[0].rounded)?;

        self.norm_gradients(mlp_norm, &kept.middle, &d_middle, d_residual, Some(&mut output[1]))?;
        self.weight_gradient(&mut output[0], &kept.mixed, d_residual)?;
        let d_mixed = gemm.eval(stream, &*d_residual, &output[0].rounded)?;
        let [q, k, v] = self.heads(&kept.qkv)?.chunk(1)?;
        let mut d_qkv = TensorBuf::alloc(stream, *kept.qkv.layout())?;
        self.attention().fused_gradients(
            stream,
            [&q, &k, &v],
            [&self.heads(&kept.mixed)?, &kept.log_sums.as_tensor()],
            &self.heads(&d_mixed)?,
            &mut self.heads_mut(&mut d_qkv)?,
        )?;
        let [weight, bias] = to_qkv;
        gemm.parameter_gradients(
            stream,
            &input.as_tensor(),
            &d_qkv.as_tensor(),
            &mut weight.gradient.as_tensor_mut()?,
            &mut bias.gradient.as_tensor_mut()?,
        )?;
        gemm.eval(stream, &d_qkv, &weight.rounded)
    }

    /// Queues the loss and the head's share of the table's gradient, and returns
    /// the gradient of `states`.
    fn head(
        &self,
        table: &mut Parameter,
        states: &TensorBuf,
        targets: &TensorBuf,
        loss: &mut TensorBuf,
    ) -> Result<TensorBuf> {
        let (stream, gemm, rows) = (self.stream, self.gemm(), targets.layout().extent());
        let (share, targets) = (1.0 / rows as f32, targets.reshape(&[rows])?);
        let mut losses = TensorBuf::alloc(stream, Layout::contiguous(DType::F32, &[rows])?)?;
        let mut d_states = TensorBuf::alloc(stream, *states.layout())?;
        for start in (0..rows).step_by(PART_LEN) {
            let len = PART_LEN.min(rows - start);
            let part = states.narrow(0, start, len)?;
            let mut logits = gemm.eval(stream, &part, &table.rounded.t()?)?;
            CrossEntropy::per_row().gradient_scale(share).run_with_gradient_in_place(
                stream,
                &targets.narrow(0, start, len)?,
                &mut logits.as_tensor_mut()?.narrow(1, 0, self.shape.vocabulary)?,
                &mut losses.as_tensor_mut()?.narrow(0, start, len)?,
            )?;
            let (d_logits, sum) = (logits.as_tensor(), gemm.beta(f64::from(start > 0)));
            sum.run(stream, &d_logits.t()?, &part, &mut table.gradient.as_tensor_mut()?)?;
            let mut d_part = d_states.as_tensor_mut()?.narrow(0, start, len)?;
            gemm.run(stream, &d_logits, &table.rounded.as_tensor(), &mut d_part)?;
        }
        let shares = Expr::<f32>::from(&losses) * share;
        map_reduce(stream, Reduction::Sum, shares, &mut loss.as_tensor_mut()?)?;
        Ok(d_states)
    }

    fn linear(
        &self,
        [weight, bias]: &Pair,
        x: &TensorBuf,
        residual: Option<&TensorBuf>,
    ) -> Result<TensorBuf> {
        let (bias, residual) = (bias.rounded.as_tensor(), residual.map(TensorBuf::as_tensor));
        let gemm = residual.iter().fold(self.gemm().bias(&bias), Gemm::residual);
        gemm.eval(self.stream, x, &weight.rounded.t()?)
    }

    fn weight_gradient(&self, weight: &mut Parameter, x: &TensorBuf, dy: &TensorBuf) -> Result<()> {
        self.gemm().run(
            self.stream,
            &dy.t()?,
            &x.as_tensor(),
            &mut weight.gradient.as_tensor_mut()?,
        )
    }

    fn norm(&self, pair: &Pair, input: TensorBuf) -> Result<Normed> {
        let [weight, bias] = pair.each_ref().map(|part| part.master.as_tensor());
        let norm = Norm::layer(EPSILON).weight(&weight).bias(&bias);
        let [output, statistics] = norm.eval_for_training(self.stream, &input)?;
        Ok(Normed { input, statistics, output })
    }

    /// Adds to the residual's gradient, whose sum over the tokens is that of the bias before it.
    fn norm_gradients(
        &self,
        [weight, bias]: &mut Pair,
        normed: &Normed,
        d_output: &TensorBuf,
        d_residual: &mut TensorBuf,
        bias_before: Option<&mut Parameter>,
    ) -> Result<()> {
        let (gains, mut d_input) = (weight.master.as_tensor(), d_residual.as_tensor_mut()?);
        let (mut d_weight, mut d_bias) =
            (weight.gradient.as_tensor_mut()?, bias.gradient.as_tensor_mut()?);
        let mut sums = bias_before.map(|bias| bias.gradient.as_tensor_mut()).transpose()?;
        let wanted = NormGradients::added_to(&mut d_input).weight(&mut d_weight).bias(&mut d_bias);
        Norm::layer(EPSILON).weight(&gains).gradients(
            self.stream,
            [&normed.input.as_tensor(), &normed.statistics.as_tensor()],
            &d_output.as_tensor(),
            sums.iter_mut().fold(wanted, NormGradients::column_sums),
        )
    }

    fn gemm<'a>(&self) -> Gemm<'a> {
        Gemm::new().options(self.options)
    }

    fn attention<'a>(&self) -> Attention<'a> {
        Attention::new().causal(true).options(self.options)
    }

    /// Rows of tokens, seen as `[batch, heads, context, head width]`.
    fn heads<'a>(&self, rows: &'a TensorBuf) -> Result<Tensor<'a>> {
        rows.reshape(&self.head_sizes(rows))?.transpose(1, 2)
    }

    fn heads_mut<'a>(&self, rows: &'a mut TensorBuf) -> Result<TensorMut<'a>> {
        let sizes = self.head_sizes(rows);
        rows.as_tensor_mut()?.reshape(&sizes)?.transpose(1, 2)
    }

    fn head_sizes(&self, rows: &TensorBuf) -> [usize; 4] {
        let (Shape { width, heads, context, .. }, sizes) = (self.shape, rows.layout().shape());
        [sizes[0] / context, context, sizes[1] / (width / heads), width / heads]
    }
}
