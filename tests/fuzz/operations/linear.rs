//! Linear layers, on dense and on packed weights.

use cutwater::{Activation, DType::*, Result, TensorMut, cublas, kernels::Weights};
use cutwater_testing::{
    HostTensor,
    reference::{LinearRow, Weight},
};

use super::{Kind, packed::Packed};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, product},
};

pub(super) const KINDS: &[Kind] = &[Kind::planned("linear", 3.0, draw)];

const EPSILON: f32 = 1e-5;
const WEIGHTS: Values = Values::around(0.0, 0.125);

#[derive(Debug)]
struct Linear {
    packed: Option<Packed>,
    /// Packed weights are their own gate, unless the case has a dense one.
    gating: Option<Activation>,
    accumulates: bool,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let rows = &[1, 1, 1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 65, 200][..];
    let (outputs, inputs) =
        (&[1, 15, 16, 40, 129, 576, 3000][..], &[7, 8, 64, 72, 256, 576, 1536][..]);
    let [outer, rows, outputs, inputs] =
        draw.sizes([&[1, 1, 1, 2], rows, outputs, inputs], &[1, 2, 2]);
    let (dtype, mut operands) = (draw.pick(&[BF16, BF16, BF16, F16, F16, F32]), Vec::new());
    let packed = match draw.once_in(2) {
        true => Some(Packed::draw(draw, [outputs, inputs], &mut operands)?),
        false => None,
    };
    let inputs = packed.as_ref().map_or(inputs, Packed::width);
    draw.afford(inputs, product(&[outer, rows, outputs, inputs]))?;
    let leading = &[outer, rows][usize::from(outer == 1)..];
    let [of_input, of_output] = [inputs, outputs].map(|last| [leading, &[last]].concat());
    let (gating, output) =
        (draw.activation().filter(|_| draw.once_in(2)), draw.pick(&[dtype, dtype, F32]));
    operands.insert(0, Operand::input("input", dtype, &of_input, draw.values(inputs, &[dtype])));
    let has_dense_gate = gating.is_some() && (packed.is_none() || draw.once_in(4));
    for (name, is_wanted) in [("weights", packed.is_none()), ("gate", has_dense_gate)] {
        operands
            .extend(is_wanted.then(|| Operand::input(name, dtype, &[outputs, inputs], WEIGHTS)));
    }
    for (name, shape) in [("gains", &[inputs][..]), ("bias", &[outputs]), ("residual", &of_output)]
    {
        let own = draw.pick(&[dtype, dtype, F32]);
        operands.extend(draw.once_in(3).then(|| Operand::input(name, own, shape, Values::UNIT)));
    }
    let accumulates = draw.once_in(4);
    let role = if accumulates { Role::Updated(Values::UNIT) } else { Role::Output };
    operands.push(Operand::new("output", role, output, &of_output));
    Some(Case::new(Linear { packed, gating, accumulates }, operands))
}

impl Operation for Linear {
    fn run(&self, call: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let Call { stream, options, inputs } = call;
        let weights = match &self.packed {
            Some(packed) => Weights::from(packed.on_gpu(call)?),
            None => Weights::from(&inputs["weights"]),
        };
        let mut layer = cublas::Linear::new().options(options);
        layer =
            inputs.get("gains").into_iter().fold(layer, |own, gains| own.rms_norm(gains, EPSILON));
        layer = inputs.get("bias").into_iter().fold(layer, cublas::Linear::bias);
        layer = inputs.get("residual").into_iter().fold(layer, cublas::Linear::residual);
        if let Some(activation) = self.gating {
            layer =
                layer.gate(inputs.get("gate").map_or(weights.clone(), Weights::from), activation);
        }
        layer = layer.accumulate(self.accumulates);
        layer.run(stream, &inputs["input"], weights, &mut outputs[0])
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, options: Options) -> Reference<'a> {
        let (input, output) = (&hosts["input"], &hosts["output"]);
        let (dtype, columns) = (input.layout.dtype(), 0..input.shape()[input.shape().len() - 1]);
        let packed = self.packed.as_ref().map(|packed| packed.on_host(hosts));
        Box::new(move |_, index| {
            let (place, feature) = (&index[..index.len() - 1], index[index.len() - 1]);
            let row_of = |host: &HostTensor, place: &[usize]| -> Vec<f64> {
                let mut index = [place, &[0]].concat();
                let at = |column| {
                    index[place.len()] = column;
                    host.at(&index)
                };
                columns.clone().map(at).collect()
            };
            let weights_of = |name| -> Vec<Weight> {
                match (hosts.get(name), &packed) {
                    (None, Some(weight)) => {
                        columns.clone().map(|column| weight([feature, column])).collect()
                    }
                    _ => row_of(&hosts[name], &[feature]).into_iter().map(Weight::from).collect(),
                }
            };
            let gains = hosts.get("gains").map(|gains| row_of(gains, &[]));
            let norm = gains.as_deref().map(|gains| (gains, EPSILON));
            let row =
                LinearRow::new(&row_of(input, place), dtype, norm, true).with_tf32(options.tf32);
            let gate = self.gating.map(|_| weights_of("gate"));
            let addend = if self.accumulates { Some(output) } else { hosts.get("residual") };
            let terms = [hosts.get("bias"), addend].map(|term| term.map(|own| own.at(index)));
            row.result(
                &weights_of("weights"),
                gate.as_deref().zip(self.gating),
                terms,
                output.layout.dtype(),
            )
        })
    }

    fn is_planned_before_a_capture(&self) -> bool {
        self.packed.is_some()
    }
}
