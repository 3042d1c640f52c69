//! Matrix products.

use cutwater::{
    Activation, ComputeCapability, DType, DType::*, Layout, Properties, Result, TensorMut, cublas,
};
use cutwater_testing::{Expected, HostTensor, reference};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, afford_tiles, product},
};

pub(super) const KINDS: &[Kind] = &[Kind::planned("gemm", 10.0, draw)];

/// The types of A, B and the output.
const USUAL: &[[DType; 3]] = &[[F32; 3], [F16; 3], [BF16; 3], [BF16; 3], [F64; 3]];
const MIXED: &[[DType; 3]] = &[
    [F16, F16, F32],
    [BF16, BF16, F32],
    [BF16, BF16, F16],
    [F32, F32, BF16],
    [F32, F32, F64],
    [F64, F64, F32],
    [I8, I8, I32],
    [I8, I8, I32],
    [I8, I8, BF16],
    [F8E4M3, F8E4M3, BF16],
    [F8E4M3, F8E5M2, F16],
    [F8E5M2, F8E4M3, F32],
    [F8E4M3, F8E4M3, F8E4M3],
    [F8E5M2, F8E4M3, F8E5M2],
    [BF16, BF16, F8E4M3],
];

#[derive(Debug)]
pub(crate) struct Gemm {
    alpha: f64,
    beta: f64,
    activation: Option<Activation>,
}

impl Gemm {
    pub(crate) const PLAIN: Self = Self { alpha: 1.0, beta: 0.0, activation: None };
    pub(crate) const RELU: Self = Self { activation: Some(Activation::Relu), ..Self::PLAIN };
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let table = draw.pick(&[USUAL, USUAL, MIXED]);
    let types @ [input, _, output] = draw.pick(table);
    let side = &[1, 2, 3, 5, 8, 16, 17, 32, 33, 48, 64, 64, 72, 128, 129, 256, 384, 515][..];
    let [batch, m, n, k] = draw.sizes([&[1, 1, 1, 2, 3, 6], side, side, side], &[0, 1, 1, 2, 2]);
    let batch = match batch {
        1 if !draw.once_in(4) => vec![],
        _ if draw.once_in(5) => vec![draw.pick(&[1, 2, 3]), batch],
        _ => vec![batch],
    };
    draw.afford(k, product(&[product(&batch), m, n, k]))?;
    afford_tiles(product(&batch), [m, n, k])?;

    let values = match input {
        I8 => Values::around(0.0, 128.0),
        // The 8-bit tensor cores cut their terms short, which adds up if all have one sign.
        F8E4M3 | F8E5M2 => Values::around(0.0, draw.pick(&[0.02, 1.0, 1.0, 4.0])),
        _ => draw.values(k, &types),
    };
    let mut factor = |name, dtype, matrix: [usize; 2], other: usize| {
        let skipped = draw.pick(&[0, 0, 0, batch.len().min(1), batch.len()]);
        let own = batch[skipped..].iter().map(|&size| if draw.once_in(8) { 1 } else { size });
        let shape: Vec<_> = own.chain(matrix).collect();
        if other == 1 && shape.len() == 2 && draw.once_in(2) {
            return Operand::input(name, dtype, &[k], values);
        }
        let is_transposed = draw.once_in(2);
        transposed(Operand::input(name, dtype, &shape, values), is_transposed)
    };
    let (a, b) = (factor("a", types[0], [m, k], m), factor("b", types[1], [k, n], n));
    let result = cublas::Gemm::new().output(&a.layout, &b.layout).unwrap();

    let (mut gemm, mut operands) = (Gemm::PLAIN, vec![a, b]);
    let mut role = Role::Output;
    if draw.once_in(3) {
        gemm = epilogue(draw, [input, output], result.shape(), &mut operands);
        if gemm.beta != 0.0 && operands.iter().all(|operand| operand.name != "residual") {
            role = Role::Updated(term_values(output));
        }
    }
    operands
        .push(transposed(Operand::new("output", role, output, result.shape()), draw.once_in(6)));
    if gemm.activation.is_some() && matches!(output, F64 | F32 | F16 | BF16) && draw.once_in(2) {
        operands.push(Operand::output("pre_activation", output, result.shape()));
    }
    Some(Case::new(gemm, operands))
}

pub(super) fn transposed(operand: Operand, is_transposed: bool) -> Operand {
    let mut axes: Vec<_> = (0..operand.layout.shape().len()).collect();
    if let ([.., rows, columns], true) = (&mut axes[..], is_transposed) {
        std::mem::swap(rows, columns);
    }
    operand.ordered(&axes)
}

fn term_values(output: DType) -> Values {
    if output == I32 { Values::around(0.0, 1000.0) } else { Values::UNIT }
}

/// Adds its tensors to `operands`. With an output of integers, all stays whole.
fn epilogue(
    draw: &mut Draw,
    [input, output]: [DType; 2],
    shape: &[usize],
    operands: &mut Vec<Operand>,
) -> Gemm {
    let is_whole = output == I32;
    let row = &shape[shape.len().saturating_sub(1)..];
    let column = match *shape {
        [.., rows, _] => vec![rows, 1],
        _ => vec![],
    };
    for (name, shapes) in
        [("residual", [shape, shape, shape, row]), ("bias", [row, row, row, &column])]
    {
        let own = if output.size() == 1 { BF16 } else { output };
        let dtype = if is_whole { I32 } else { draw.pick(&[own, own, own, F32]) };
        let term = Operand::input(name, dtype, draw.pick(&shapes), term_values(output));
        operands.extend(draw.once_in(2).then_some(term));
    }
    let scale = |name, shape| Operand::input(name, F32, shape, Values::around(0.5, 0.4));
    if !is_whole && draw.once_in(if input.size() == 1 { 1 } else { 10 }) {
        let shapes: [&[usize]; 2] = draw.pick(&[[&[]; 2], [&[]; 2], [&column, row]]);
        operands.extend([scale("a_scale", shapes[0]), scale("b_scale", shapes[1])]);
    }
    if !is_whole && draw.once_in(if output.size() == 1 { 1 } else { 20 }) {
        operands.push(scale("output_scale", &[]));
    }
    let (alpha, beta) =
        (draw.pick(&[1.0, 1.0, 1.0, -2.0, 0.3]), draw.pick(&[0.0, 0.0, 1.0, 1.0, -0.7, 3.0]));
    match (is_whole, draw.activation()) {
        (true, activation) => Gemm {
            alpha: f64::ceil(alpha),
            beta: f64::floor(beta),
            activation: activation.and(Some(Activation::Relu)),
        },
        (false, activation) => Gemm { alpha, beta, activation },
    }
}

impl Operation for Gemm {
    fn run(
        &self,
        Call { stream, options, inputs }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let mut gemm = cublas::Gemm::new().alpha(self.alpha).beta(self.beta).options(options);
        gemm = inputs.get("residual").into_iter().fold(gemm, cublas::Gemm::residual);
        gemm = inputs.get("bias").into_iter().fold(gemm, cublas::Gemm::bias);
        gemm = inputs.get("a_scale").map_or(gemm, |of_a| gemm.scales(of_a, &inputs["b_scale"]));
        gemm = inputs.get("output_scale").into_iter().fold(gemm, cublas::Gemm::output_scale);
        gemm = self.activation.into_iter().fold(gemm, cublas::Gemm::activation);
        match outputs {
            [output, kept] => {
                gemm.run_for_training(stream, &inputs["a"], &inputs["b"], output, kept)
            }
            _ => gemm.run(stream, &inputs["a"], &inputs["b"], &mut outputs[0]),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, options: Options) -> Reference<'a> {
        let (a, b, output) = (&hosts["a"], &hosts["b"], &hosts["output"]);
        let (input, dtype) = (a.layout.dtype(), output.layout.dtype());
        let between = if dtype.size() == 1 { BF16 } else { dtype };
        Box::new(move |name, index| {
            let at = |name, absent| hosts.get(name).map_or(absent, |host| host.at(index));
            let sum = reference::gemm(a, b, index).losing(Expected::loss_of(input, options.tf32));
            let sum = sum.times(self.alpha * at("a_scale", 1.0) * at("b_scale", 1.0));
            let c = (self.beta != 0.0)
                .then(|| self.beta * hosts.get("residual").unwrap_or(output).at(index));
            let sum = sum.plus_rounding([c, hosts.get("bias").map(|bias| bias.at(index))], between);
            let sum = match (input, dtype) {
                (_, I32) => sum.losing(0.0),
                (F64, F64) => sum.losing(32.0 * f64::EPSILON),
                _ => sum,
            };
            let sum = match hosts.get("pre_activation") {
                Some(_) if name == "pre_activation" => return sum,
                Some(_) => sum.rounded(dtype),
                None => sum,
            };
            sum.activated(self.activation, dtype).times(at("output_scale", 1.0))
        })
    }

    fn is_beyond_limits(&self, operands: &Named<Layout>, gpu: &Properties) -> bool {
        let mut sizes = operands.0.iter().flat_map(|(_, layout)| layout.shape());
        let is_fp8 = matches!(operands["a"].dtype(), F8E4M3 | F8E5M2);
        sizes.any(|&size| size > i32::MAX as usize)
            || is_fp8 && gpu.compute_capability < ComputeCapability::new(8, 9)
    }
}
