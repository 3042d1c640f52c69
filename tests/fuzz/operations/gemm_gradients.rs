//! The products of a linear layer's gradients.

use cutwater::{Activation, DType, DType::*, Layout, Properties, Result, TensorMut, cublas::Gemm};
use cutwater_testing::{Expected, HostTensor, reference};

use super::{Kind, gemm};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, afford_tiles, product},
};

pub(super) const KINDS: &[Kind] = &[Kind::planned("gemm-gradients", 4.0, draw)];

#[derive(Debug)]
struct Gradients {
    alpha: f64,
    beta: f64,
    /// With none, they are the gradients of the parameters.
    activation: Option<Activation>,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let side = &[1, 3, 8, 16, 33, 64, 64, 72, 128, 136, 256, 384, 520][..];
    let [m, n, k] = draw.sizes([side; 3], &[0, 1]);
    let activation = if draw.once_in(3) { None } else { draw.activation() };
    let has_sums = activation.is_none() || !draw.once_in(3);
    let terms = if has_sums && activation.is_some() { product(&[m, k.max(16)]) } else { k };
    draw.afford(terms.saturating_mul(4), product(&[m, n, k]))?;
    afford_tiles(1, [m, n, k])?;

    let dtype = draw.pick(&[BF16, BF16, BF16, F16, F32, F64]);
    let wide = if dtype == F64 { F64 } else { draw.pick(&[F32, F32, F32, dtype]) };
    let beta = if has_sums { draw.pick(&[0.0, 0.0, 1.0, -0.7]) } else { 0.0 };
    let gradients = Gradients { alpha: draw.pick(&[1.0, 1.0, 1.0, -0.3]), beta, activation };
    let kept = if beta == 0.0 { Role::Output } else { Role::Updated(Values::UNIT) };
    let values = draw.values(terms, &[dtype]);
    let input = |name, dtype: DType, shape: [usize; 2]| Operand::input(name, dtype, &shape, values);
    let turned = |draw: &mut Draw, times, operand| gemm::transposed(operand, draw.once_in(times));
    let mut operands = vec![turned(draw, 3, input("b", dtype, [k, n]))];
    if activation.is_some() {
        let spread = Values::around(0.0, draw.pick(&[1.0, 4.0, 4.0, 30.0, 1e4]));
        let given = draw.pick(&[dtype, dtype, dtype, wide]);
        operands.push(input("a", dtype, [m, k]));
        operands.push(Operand::input("pre_activation", given, &[m, n], spread));
        operands.push(Operand::output("output", dtype, &[m, n]));
    } else {
        operands.push(input("a", dtype, [m, k]).ordered(&[1, 0]));
        operands.push(turned(draw, 3, Operand::new("output", kept, wide, &[m, n])));
    }
    let len = if activation.is_some() { n } else { m };
    operands.extend(has_sums.then(|| Operand::new("bias_gradient", kept, wide, &[len])));
    Some(Case::new(gradients, operands))
}

impl Operation for Gradients {
    fn run(
        &self,
        Call { stream, options, inputs }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let gemm = Gemm::new().alpha(self.alpha).beta(self.beta).options(options);
        let ([output, sums @ ..], a, b) = (outputs, &inputs["a"], &inputs["b"]) else {
            unreachable!("every case has an output");
        };
        let Some(activation) = self.activation else {
            return gemm.parameter_gradients(stream, b, &a.t()?, output, &mut sums[0]);
        };
        let (gemm, given) = (gemm.activation(activation), &inputs["pre_activation"]);
        gemm.activation_gradient(stream, a, b, given, output, sums.first_mut())
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, options: Options) -> Reference<'a> {
        let (a, b, dtype) = (&hosts["a"], &hosts["b"], hosts["output"].layout.dtype());
        let loss = Expected::loss_of(a.layout.dtype(), options.tf32);
        let element = move |index: &[usize]| {
            let sum = reference::gemm(a, b, index).losing(loss).times(self.alpha);
            self.activation.map_or(sum, |activation| {
                sum.through(activation, hosts["pre_activation"].at(index), dtype)
            })
        };
        Box::new(move |name, index| {
            let new = match (name, self.activation) {
                ("output", Some(_)) => return element(index),
                ("output", None) => element(index).rounded(dtype),
                (_, Some(_)) => Expected::sum_of(
                    (0..a.shape()[0]).map(|row| element(&[row, index[0]]).rounded(dtype)),
                ),
                (_, None) => {
                    (0..a.shape()[1]).map(|term| self.alpha * a.at(&[index[0], term])).collect()
                }
            };
            if self.beta == 0.0 { new } else { new.plus(self.beta * hosts[name].at(index)) }
        })
    }

    fn is_beyond_limits(&self, operands: &Named<Layout>, gpu: &Properties) -> bool {
        gemm::Gemm::PLAIN.is_beyond_limits(operands, gpu)
    }
}
