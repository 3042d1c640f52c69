//! Attention, alone or for training, and its gradients, also with dropout and packed sequences.

use cutwater::{
    DType, DType::*, Device, Layout, Properties, Result, Stream, Tensor, TensorMut, cudnn, kernels,
};
use cutwater_testing::{HostTensor, observe_dropout, reference};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Values},
    draw::{Draw, afford_tiles, product},
};

pub(super) const KINDS: &[Kind] = &[
    Kind::planned("attention", 4.0, |choices| draw(choices, Pass::Inference, false)),
    Kind::planned("attention-training", 2.0, |choices| draw(choices, Pass::Training, false)),
    Kind::planned("attention-gradients", 6.0, |choices| draw(choices, Pass::Gradients, false)),
    Kind::planned("packed-attention", 3.0, |choices| draw(choices, Pass::Gradients, true)),
];
/// The most weights of a case with dropout, whose mask the reference has to fetch.
const MOST_DROPPABLE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Inference,
    Training,
    /// A pass for training, and then the gradients from its results.
    Gradients,
}

#[derive(Debug)]
pub(crate) struct Attention {
    pub(crate) pass: Pass,
    is_causal: bool,
    scale: Option<f32>,
    dropout: f32,
    /// Of packed sequences. The operand `steps` has the differences of their starts.
    longest: Option<usize>,
}

impl Attention {
    pub(crate) fn plain(pass: Pass, is_causal: bool) -> Self {
        Self { pass, is_causal, scale: None, dropout: 0.0, longest: None }
    }

    /// Its case needs the operand `steps`.
    pub(crate) fn packed(self, longest: usize) -> Self {
        Self { longest: Some(longest), ..self }
    }

    /// Gives `queue` the description, with its draw and its starts.
    fn described<T>(
        &self,
        stream: &Stream,
        steps: Option<&Tensor<'_>>,
        queue: impl FnOnce(cudnn::Attention<'_>) -> Result<T>,
    ) -> Result<T> {
        let draw =
            (self.dropout > 0.0).then(|| kernels::Generator::new(stream, 1)?.next_draw(stream));
        let starts = steps.map(|steps| kernels::eval_cumsum(stream, steps, 0));
        let (draw, starts) = (draw.transpose()?, starts.transpose()?);
        let starts = starts.as_ref().map(|starts| starts.as_tensor());
        let mut attention = cudnn::Attention::new().causal(self.is_causal);
        attention = self.scale.into_iter().fold(attention, cudnn::Attention::scale);
        attention = draw.iter().fold(attention, |own, draw| own.dropout(self.dropout, draw));
        let packed = starts.iter().zip(self.longest);
        queue(packed.fold(attention, |own, (starts, longest)| own.packed(starts, longest)))
    }

    /// The mask of a call with the same sizes, but other values, layouts and options.
    fn mask(&self, inputs: [&HostTensor; 3], steps: Option<&[i64]>) -> Result<HostTensor> {
        let stream = &Device::new(0)?.stream()?;
        let steps = steps.map(|steps| stream.upload_tensor(steps, &[steps.len()])).transpose()?;
        self.described(stream, steps.as_ref().map(|own| own.as_tensor()).as_ref(), |attention| {
            let layouts = inputs.map(|input| &input.layout);
            observe_dropout(stream, layouts, |[q, k, v]| attention.eval(stream, [q, k, v]))
        })
    }

    fn scale_for(&self, width: usize) -> f64 {
        self.scale.unwrap_or((width.max(1) as f32).sqrt().recip()).into()
    }

    /// Queries, keys and values with which every score is near `score`.
    pub(crate) fn scoring(&self, score: f64, width: usize) -> [Values; 3] {
        let centre = (score.abs() / self.scale_for(width) / width.max(1) as f64).sqrt();
        // The scores then differ by about 1.
        let spread = (width as f64).sqrt() * centre / score.abs();
        [
            Values::around(centre, spread),
            Values::around(centre.copysign(score), spread),
            Values::UNIT,
        ]
    }

    /// The sizes are the batch, the key heads, the heads for each, both lengths and both widths.
    pub(crate) fn case(self, dtype: DType, sizes: [usize; 7], values: [Values; 3]) -> Case {
        let [batch, key_heads, group, queries, keys, width, value_width] = sizes;
        let heads = key_heads * group;
        let shapes = [
            [batch, heads, queries, width],
            [batch, key_heads, keys, width],
            [batch, key_heads, keys, value_width],
        ];
        let output = [batch, heads, queries, value_width];
        let inputs = (0..3).map(|place| {
            Operand::input(
                ["queries", "keys", "values"][place],
                dtype,
                &shapes[place],
                values[place],
            )
        });
        let mut operands: Vec<_> =
            inputs.chain([Operand::output("output", dtype, &output)]).collect();
        if self.pass != Pass::Inference {
            operands.push(Operand::output("log_sums", F32, &output[..3]));
        }
        if self.pass == Pass::Gradients {
            operands.push(Operand::input("upstream", dtype, &output, Values::UNIT));
            let names = ["query_gradient", "key_gradient", "value_gradient"];
            operands.extend(
                names
                    .into_iter()
                    .zip(&shapes)
                    .map(|(name, shape)| Operand::output(name, dtype, shape)),
            );
        }
        Case::new(self, operands)
    }
}

/// With `packs`, the sequences are packed and their widths suit cuDNN, which few other cases' do.
fn draw(draw: &mut Draw, pass: Pass, packs: bool) -> Option<Case> {
    let lengths = &[1, 2, 7, 33, 64, 64, 100, 128, 128, 129, 192, 256, 257, 320, 448, 512][..];
    let usual = [&[1, 1, 2, 3][..], &[1, 1, 2, 4], &[1, 1, 1, 2, 3, 8], lengths, lengths];
    let [mut batch, mut key_heads, group, mut queries, mut keys] =
        draw.sizes(usual, &[0, 0, 1, 1, 2, 3]);
    if lengths.contains(&queries)
        && keys > 1
        && draw.once_in(if lengths.contains(&keys) { 2 } else { 4 })
    {
        queries = keys;
    }
    if packs {
        [batch, key_heads, queries, keys] =
            [1, product(&[batch, key_heads]), queries.max(keys), queries.max(keys)];
    }
    let widths =
        [1, 8, 8, 16, 20, 32, 40, 64, 64, 64, 64, 72, 96, 128, 128, 128, 136, 192, 256, 264];
    let widths = if packs { &[16, 32, 64, 96, 128][..] } else { &widths };
    let width = if draw.once_in(200) { 0 } else { draw.pick(widths) };
    let value_width = if !packs && draw.once_in(5) { draw.pick(widths) } else { width };
    // A key's gradient needs the scores of all the queries that see it. Those terms cost less each.
    let row = product(&[keys, (width + value_width).max(32)]);
    let terms =
        if pass == Pass::Gradients { product(&[group, queries, row]) / 12 } else { row / 2 };
    // A long sequence that attends to itself has 2³² scores, and no way to have fewer.
    let scores = product(&[
        batch,
        key_heads,
        group,
        if queries == keys { queries.min(256) } else { queries },
    ]);
    draw.afford(terms, product(&[scores, row]))?;
    afford_tiles(
        product(&[batch, key_heads, group]),
        [queries, keys, 4 * (width + value_width).max(64)],
    )?;

    let scale = draw.once_in(4).then(|| draw.pick(&[1.0, 0.3, 0.01, 1e-6]));
    let mut attention =
        Attention { scale, ..Attention::plain(pass, queries <= keys && draw.once_in(2)) };
    let weights = product(&[batch, key_heads, group, queries, keys]);
    if (1..=MOST_DROPPABLE).contains(&weights) && keys <= 64 * value_width && draw.once_in(4) {
        attention.dropout = draw.pick(&[0.1, 0.25, 0.5]);
    }
    let sequences = draw.pick(&[0, 1, 2, 3, 5, 9, 40]);
    let mean = queries as f64 / sequences.max(1) as f64;
    let steps = (batch == 1 && queries == keys && (packs || draw.once_in(2))).then(|| {
        attention.longest = Some(draw.pick(&[usize::MAX, 1, 64, 100, 128, 2 * mean as usize]));
        Operand::input("steps", I64, &[sequences + 1], Values::around(0.8 * mean, mean))
    });
    // Each sequence costs a tile of its own, however short it is.
    let tiles = steps.map_or(0, |_| product(&[key_heads, group, sequences]));
    afford_tiles(tiles, [1, 1, 16 * (width + value_width).max(64)])?;
    // The scores have a deviation of a third of this.
    let contrast = draw.pick(&[1.0, 4.0, 4.0, 4.0, 16.0, 64.0]);
    let spread = (contrast / attention.scale_for(width) / (width.max(1) as f64).sqrt()).sqrt();
    let spread = Values::around(0.0, spread.min(16.0));
    let mut values = match draw.pick(&[-100.0, -100.0, 100.0, -1000.0]) {
        score if draw.once_in(4) && attention.scale_for(width) > 1e-3 => {
            attention.scoring(score, width)
        }
        _ => [spread, spread, Values::UNIT],
    };
    if draw.once_in(8) {
        values[2] = draw.pick(&[
            Values::around(0.0, 0.01),
            Values::around(0.0, 8.0),
            Values::around(-4.0, 1.0),
        ]);
    }
    let sizes = [batch, key_heads, group, queries, keys, width, value_width];
    let mut case = attention.case(draw.pick(&[F16, BF16]), sizes, values);
    if pass == Pass::Gradients && [queries, width] == [keys, value_width] && draw.once_in(3) {
        let shape = [batch, key_heads * (group + 2), keys, width];
        case.operands.truncate(case.operands.len() - 3);
        case.operands.push(Operand::output(
            "fused_gradient",
            case.operands[0].layout.dtype(),
            &shape,
        ));
    }
    if draw.once_in(2) {
        // Heads inside tokens, as a projection leaves them.
        for operand in case.operands.iter_mut().filter(|operand| operand.name != "log_sums") {
            *operand = operand.ordered(&[0, 2, 1, 3]);
        }
    }
    case.operands.extend(steps);
    Some(case)
}

impl Operation for Attention {
    fn run(
        &self,
        Call { stream, options, inputs }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        self.described(stream, inputs.get("steps"), |attention| {
            let attention = attention.options(options);
            let read = ["queries", "keys", "values"].map(|name| &inputs[name]);
            let [output, log_sums, gradients @ ..] = outputs else {
                return attention.run(stream, read, &mut outputs[0]);
            };
            attention.run_for_training(stream, read, output, log_sums)?;
            let results = [&output.as_tensor(), &log_sums.as_tensor()];
            match gradients {
                [fused] => {
                    attention.fused_gradients(stream, read, results, &inputs["upstream"], fused)
                }
                [q, k, v] => {
                    attention.gradients(stream, read, results, &inputs["upstream"], (q, k, v))
                }
                _ => Ok(()),
            }
        })
    }

    /// Repeatable gradients with dropout.
    fn is_beyond_limits(&self, _: &Named<Layout>, gpu: &Properties) -> bool {
        self.dropout > 0.0 && self.pass == Pass::Gradients && gpu.compute_capability.major > 9
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let inputs = ["queries", "keys", "values"].map(|name| &hosts[name]);
        let exact = reference::Attention {
            is_causal: self.is_causal,
            scale: self.scale_for(inputs[0].shape()[3]),
        };
        let mut results = exact.results(inputs, hosts.get("upstream"));
        let steps = hosts.get("steps").map(|steps| {
            (0..steps.shape()[0]).map(|at| steps.at(&[at]) as i64).collect::<Vec<_>>()
        });
        if let Some((steps, longest)) = steps.as_ref().zip(self.longest) {
            let starts: Vec<_> = (1..=steps.len()).map(|end| steps[..end].iter().sum()).collect();
            results = results.packed(&starts, longest);
        }
        // Only the fuzzer's own tests come here with no GPU. Any case would fail without its mask.
        if let Some(Ok(mask)) = (self.dropout > 0.0).then(|| self.mask(inputs, steps.as_deref())) {
            results = results.dropout(self.dropout, mask);
        }
        Box::new(move |name, index| match name {
            "fused_gradient" => results.fused_gradient(index),
            "output" => results.output(index),
            "log_sums" => results.log_sum(index),
            "query_gradient" => results.query_gradient(index),
            "key_gradient" => results.key_gradient(index),
            _ => results.value_gradient(index),
        })
    }
}
