//! Attention with dropout, with packed sequences, and into one fused gradient.

use cutwater_core::{
    DType, DType::*, ErrorKind::*, Layout, PlanOptions, Result, Stream, TensorBuf, bf16,
};
use cutwater_cudnn::Attention;
use cutwater_kernels::{Expr, Generator, Reduction, copy, eval_copy, eval_map_reduce, map};
use cutwater_testing::{
    HostTensor, Outcome, assert_refused, indices, observe_dropout,
    reference::{self, AttentionResults},
    sample::{Cases, Sample},
    tensor,
};

const DROPPED: f32 = 0.3;

/// Self-attention to one projection, whose heads lie inside its tokens.
struct Layer {
    projection: Sample,
    upstream: Sample,
    /// Of the queries, the keys and the values.
    heads: [usize; 3],
    is_causal: bool,
}

/// The output, the log sums and the projection's gradient.
type Results = [Sample; 3];

impl Layer {
    fn new(cases: &mut Cases, dtype: DType, sizes: [usize; 5], is_causal: bool) -> Result<Self> {
        let [batch, heads, key_heads, length, width] = sizes;
        let mut sample = |heads| {
            let layout = Layout::contiguous(dtype, &[batch, length, heads, width])?;
            let mut values = cutwater_testing::random::<f32>(heads as u64, layout.extent());
            values.rotate_left(cases.pick(&[1, 2, 3]));
            Sample::new(&cases.stream, layout.permute(&[0, 2, 1, 3])?, 0, |i| {
                2.0 * f64::from(values[i])
            })
        };
        let (projection, upstream) = (sample(heads + 2 * key_heads)?, sample(heads)?);
        Ok(Self { projection, upstream, heads: [heads, key_heads, key_heads], is_causal })
    }

    fn attention<'a>(&self) -> Attention<'a> {
        Attention::new().causal(self.is_causal)
    }

    fn hosts(&self) -> [HostTensor; 3] {
        let (whole, mut first) = (&self.projection.host, 0);
        self.heads.map(|heads| {
            let (mut shape, strides) = (whole.shape().to_vec(), whole.layout.strides());
            shape[1] = heads;
            let layout = Layout::strided(whole.layout.dtype(), &shape, strides).unwrap();
            let bytes = whole.bytes[2 * first * strides[1]..].to_vec();
            first += heads;
            HostTensor { layout, bytes }
        })
    }

    fn blanks(&self, stream: &Stream) -> Result<Results> {
        let log_sums = Layout::contiguous(F32, &self.upstream.layout.shape()[..3])?;
        let [output, log_sums, gradient] = [self.upstream.layout, log_sums, self.projection.layout]
            .map(|layout| Sample::blank(stream, layout, 0));
        Ok([output?, log_sums?, gradient?])
    }

    /// `options` are for the gradients alone.
    fn run(
        &self,
        stream: &Stream,
        attention: Attention<'_>,
        options: PlanOptions,
        [output, log_sums, gradient]: &mut Results,
    ) -> Result<()> {
        let inputs = self.projection.as_tensor()?.split(1, self.heads)?;
        let inputs = inputs.each_ref();
        attention.run_for_training(stream, inputs, tensor!(mut output), tensor!(mut log_sums))?;
        attention.options(options).fused_gradients(
            stream,
            inputs,
            [tensor!(output), tensor!(log_sums)],
            tensor!(self.upstream),
            tensor!(mut gradient),
        )
    }

    fn mask(&self, stream: &Stream, attention: Attention<'_>) -> Result<HostTensor> {
        let layouts = self.hosts().map(|host| host.layout);
        observe_dropout(stream, layouts.each_ref(), |[q, k, v]| attention.eval(stream, [q, k, v]))
    }

    fn verify(
        &self,
        stream: &Stream,
        [output, log_sums, gradient]: &Results,
        case: &str,
        describe: impl FnOnce(AttentionResults<'_>) -> AttentionResults<'_>,
    ) -> Result<()> {
        let (hosts, is_causal) = (self.hosts(), self.is_causal);
        let scale = (self.upstream.layout.shape()[3] as f64).sqrt().recip();
        let exact = reference::Attention { is_causal, scale };
        let exact = describe(exact.results(hosts.each_ref(), Some(&self.upstream.host)));
        let (exact, case) = (std::cell::RefCell::new(exact), format!("{case}, causal {is_causal}"));
        output.check_some(stream, &case, 200, |at| exact.borrow_mut().output(at))?;
        log_sums.check_some(stream, &case, 100, |at| exact.borrow_mut().log_sum(at))?;
        gradient.check_some(stream, &case, 300, |at| exact.borrow_mut().fused_gradient(at))
    }
}

/// The first two suit cuDNN. Some versions lack only the gradients of the third, and all lack the
/// fourth's width.
const DENSE: [(DType, [usize; 5], bool); 4] = [
    (BF16, [2, 2, 2, 128, 64], true),
    (F16, [1, 2, 1, 256, 32], false),
    (BF16, [1, 2, 2, 100, 64], true),
    (BF16, [2, 2, 1, 70, 136], false),
];

pub(crate) fn a_fused_gradient_agrees_and_repeats() -> Outcome {
    let mut cases = Cases::new(1)?;
    let (layer, stream) = (Layer::new(&mut cases, BF16, [1, 2, 2, 256, 64], true)?, &cases.stream);
    let read = |is_repeatable, is_checked| -> Result<_> {
        let (mut results, options) =
            (layer.blanks(stream)?, PlanOptions::new().repeatable(is_repeatable));
        layer.run(stream, layer.attention(), options, &mut results)?;
        if is_checked {
            layer.verify(stream, &results, "plain", |exact| exact)?;
        }
        results[2].read(stream)
    };
    read(false, true)?;
    let first = read(true, true)?;
    for _ in 0..4 {
        assert!(read(true, false)? == first, "repeatable gradients differ");
    }
    Ok(())
}

pub(crate) fn both_passes_have_one_mask<const CASE: usize>() -> Outcome {
    let (mut cases, (dtype, sizes, is_causal)) = (Cases::new(2)?, DENSE[CASE]);
    let (layer, stream) = (Layer::new(&mut cases, dtype, sizes, is_causal)?, &cases.stream);
    let draw = Generator::new(stream, 5)?.next_draw(stream)?;
    let attention = layer.attention().dropout(DROPPED, &draw);
    let mask = layer.mask(stream, attention)?;

    let seen: Vec<_> = indices(mask.shape()).filter(|at| !is_causal || at[3] <= at[2]).collect();
    let share = |test: &dyn Fn(&[usize]) -> bool| {
        seen.iter().filter(|at| test(at)).count() as f64 / seen.len() as f64
    };
    let (dropped, p) = (share(&|at| mask.at(at) == 0.0), f64::from(DROPPED));
    assert!((dropped - p).abs() < 0.02, "{dropped} of the weights are dropped");
    let unlike = share(&|at| mask.at(at) != mask.at(&[at[0], 1 - at[1], at[2], at[3]]));
    assert!((unlike - 2.0 * p * (1.0 - p)).abs() < 0.03, "two heads' masks differ in {unlike}");

    // Later GPUs may refuse repeatable gradients.
    let can_repeat = stream.device().properties().compute_capability.major <= 9;
    for is_repeatable in [false, can_repeat] {
        let mut results = layer.blanks(stream)?;
        layer.run(stream, attention, PlanOptions::new().repeatable(is_repeatable), &mut results)?;
        let case = format!("dropout, repeatable {is_repeatable}");
        layer.verify(stream, &results, &case, |exact| exact.dropout(DROPPED, mask.clone()))?;
    }
    Ok(())
}

/// The output is linear in the values, so the gradient of half its square has the same product with
/// them as the output has with itself, if and only if the masks agree.
pub(crate) fn the_halves_of_a_large_call_have_masks_of_their_own() -> Outcome {
    let (stream, shape) = (&Cases::new(3)?.stream, [2, 2, 16_384, 64]);
    let mut generator = Generator::new(stream, 1)?;
    let head = generator.eval_normal(stream, Layout::contiguous(BF16, &shape[2..])?)?;
    let zero = stream.upload_tensor(&[bf16::ZERO], &[1])?;
    let (zeroes, values) = (zero.broadcast(&shape)?, head.broadcast(&shape)?);
    let draw = generator.next_draw(stream)?;
    let attention = Attention::new().causal(true).dropout(0.5, &draw);
    let [output, log_sums] = attention.eval_for_training(stream, [&zeroes, &zeroes, &values])?;
    let [.., of_values] = attention.eval_gradients(
        stream,
        [&zeroes, &zeroes, &values],
        [&output, &log_sums],
        &output,
    )?;
    let sums = |terms: Expr<'_, f32>| -> Result<Vec<f32>> {
        stream.download_tensor(&eval_map_reduce(stream, Reduction::Sum, terms, &[2, 3])?)
    };
    let squares = sums(Expr::from(&output) * &output)?;
    let products = sums(Expr::from(&of_values) * &values)?;
    let agree = squares.iter().zip(&products).all(|(own, other)| (own / other - 1.0).abs() < 0.01);
    assert!(agree, "{squares:?} and {products:?}");
    let first = output.narrow(0, 0, 1)?;
    let with_first = sums(Expr::from(&output) * &first)?;
    assert!(with_first[2] < 0.8 * squares[2], "{with_first:?} and {squares:?}");
    Ok(())
}

pub(crate) fn each_replay_drops_other_weights() -> Outcome {
    let mut cases = Cases::new(4)?;
    let (layer, stream) = (Layer::new(&mut cases, BF16, DENSE[0].1, true)?, &cases.stream);
    let (mut generator, mut results) = (Generator::new(stream, 5)?, layer.blanks(stream)?);
    let (graph, draw) = stream.capture(|| {
        let draw = generator.next_draw(stream)?;
        let attention = layer.attention().dropout(DROPPED, &draw);
        layer.run(stream, attention, PlanOptions::new(), &mut results).map(|()| draw)
    })?;
    let mut masks = Vec::new();
    for _ in 0..2 {
        stream.replay(&graph)?;
        let mask = layer.mask(stream, layer.attention().dropout(DROPPED, &draw))?;
        masks.push(mask.bytes.clone());
        layer.verify(stream, &results, "a replay", |exact| exact.dropout(DROPPED, mask))?;
    }
    assert!(masks[0] != masks[1]);
    Ok(())
}

/// The types, the heads, the key heads, the width, and whether it is causal, drops and repeats.
const PACKED: [(DType, [usize; 3], [bool; 3]); 5] = [
    (BF16, [2, 2, 64], [true, false, false]),
    (F16, [4, 2, 32], [false, false, false]),
    (BF16, [2, 1, 64], [true, true, false]),
    (BF16, [2, 2, 64], [true, false, true]),
    (BF16, [2, 1, 24], [true, true, false]),
];

/// One graph serves all the starts: in order, with empty and overlong sequences, and senseless.
pub(crate) fn packed_sequences_agree_for_any_starts<const CASE: usize>() -> Outcome {
    const LONGEST: usize = 150;
    let (dtype, [heads, key_heads, width], [is_causal, drops, repeats]) = PACKED[CASE];
    let mut cases = Cases::new(5)?;
    let mut layer = Layer::new(&mut cases, dtype, [1, heads, key_heads, 300, width], is_causal)?;
    let (stream, options) = (&cases.stream, PlanOptions::new().repeatable(repeats));
    let mut starts = TensorBuf::alloc(stream, Layout::contiguous(I64, &[6])?)?;
    let draw = Generator::new(stream, 5)?.next_draw(stream)?;
    let (dropped, mut results) = (if drops { DROPPED } else { 0.0 }, layer.blanks(stream)?);
    let plain = layer.attention().dropout(dropped, &draw);
    let (graph, ()) = stream.capture(|| {
        layer.run(stream, plain.packed(&starts.as_tensor(), LONGEST), options, &mut results)
    })?;
    for numbers in [
        [0, 64, 65, 200, 270, 300],
        [7, 7, 190, 190, 193, 280],
        [-5, 40, 20, 90, i64::MAX, 3],
        [0; 6],
    ] {
        // A step that has overflowed leaves NaN throughout the graph's scratch memory.
        let finite = eval_copy(stream, &layer.projection.as_tensor()?, layer.projection.layout)?;
        map(stream, Expr::<f32>::from(f32::NAN), tensor!(mut layer.projection))?;
        stream
            .upload_tensor_into(&[0i64, 150, 300, 300, 300, 300], &mut starts.as_tensor_mut()?)?;
        stream.replay(&graph)?;
        copy(stream, &finite.as_tensor(), tensor!(mut layer.projection))?;

        stream.upload_tensor_into(&numbers, &mut starts.as_tensor_mut()?)?;
        stream.replay(&graph)?;
        let mask = drops.then(|| layer.mask(stream, plain.packed(&starts.as_tensor(), LONGEST)));
        let mask = mask.transpose()?;
        layer.verify(stream, &results, &format!("starts {numbers:?}"), |exact| {
            let exact = exact.packed(&numbers, LONGEST);
            mask.into_iter().fold(exact, |exact, mask| exact.dropout(dropped, mask))
        })?;
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let stream = &Cases::new(6)?.stream;
    let new = |dtype, shape: &[usize]| TensorBuf::alloc(stream, Layout::contiguous(dtype, shape)?);
    let (one, mut two) = (new(BF16, &[1, 2, 8, 16])?, new(BF16, &[2, 2, 8, 16])?);
    let draw = Generator::new(stream, 5)?.next_draw(stream)?;
    for probability in [1.0, -0.1, f32::NAN] {
        let outcome =
            Attention::new().dropout(probability, &draw).eval(stream, [&one; 3].map(|x| x as _));
        assert_refused(outcome, InvalidArgument, &["dropout", "less than 1"]);
    }
    let packed = |starts: TensorBuf, x: &TensorBuf| {
        Attention::new().packed(&starts.as_tensor(), 8).eval(stream, [x, x, x])
    };
    assert_refused(packed(new(I32, &[3])?, &two), InvalidArgument, &["batch of 1"]);
    assert_refused(packed(new(F32, &[3])?, &one), Unsupported, &["starts", "i32"]);
    assert_refused(packed(new(I32, &[0])?, &one), InvalidArgument, &["starts", "vector"]);
    assert_refused(packed(new(I32, &[1 << 21])?, &one), Unsupported, &["2097151 sequences"]);
    let single = new(BF16, &[1])?;
    let endless = single.broadcast(&[1, 1, 1 << 27, 1])?;
    let outcome = Attention::new().eval(stream, [&endless; 3].map(|x| x as _));
    assert_refused(outcome, Unsupported, &["2^52"]);
    let x = &one.as_tensor();
    let fused =
        Attention::new().fused_gradients(stream, [x; 3], [x; 2], x, &mut two.as_tensor_mut()?);
    assert_refused(fused, InvalidArgument, &["fused", "[1, 6, 8, 16]"]);
    Ok(())
}
