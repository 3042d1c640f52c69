//! AdamW and SGD, over up to three parameters.

use cutwater::{
    DType::*,
    Result, TensorMut,
    kernels::{AdamW, Parameter, Sgd, internal::is_dense},
};
use cutwater_testing::{
    Expected, HostTensor, decode,
    reference::{Optimizer, Update, clipping},
    sample::offsets,
};

use super::{Kind, map::OTHERS};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] = &[Kind::kernel("optimizer", 1.0, draw)];

/// Each parameter's gradient, weight, two moments and copy.
const NAMES: [[&str; 5]; 3] = [
    ["gradient 0", "weight 0", "mean 0", "square 0", "copy 0"],
    ["gradient 1", "weight 1", "mean 1", "square 1", "copy 1"],
    ["gradient 2", "weight 2", "mean 2", "square 2", "copy 2"],
];

#[derive(Debug)]
struct Step {
    optimizer: Optimizer,
    decay: f32,
    most_norm: f32,
    scale: f32,
    /// Whether it skips on a non-finite gradient, and reports the norm.
    checks: bool,
    parameters: Vec<Own>,
}

/// The options of one parameter.
#[derive(Clone, Copy, Debug)]
struct Own {
    decay: Option<f32>,
    rate_factor: f32,
    has_copy: bool,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let betas = draw.pick(&[[0.9, 0.999], [0.9, 0.95], [0.0, 0.5]]);
    let adamw = Optimizer::AdamW { betas, epsilon: draw.pick(&[1e-8, 0.1]) };
    let (momentum, dampening, nesterov) =
        draw.pick(&[(0.9, 0.0, false), (0.5, 0.3, false), (0.9, 0.0, true), (0.0, 0.0, false)]);
    let mut step = Step {
        optimizer: draw.pick(&[adamw, Optimizer::Sgd { momentum, dampening, nesterov }]),
        decay: draw.pick(&[0.0, 0.1]),
        most_norm: draw.pick(&[f32::INFINITY, 1.0, 1e4]),
        scale: draw.pick(&[1.0, 1.0, 0.125, 3.0]),
        checks: !draw.once_in(4),
        parameters: Vec::new(),
    };
    let taken = Values::around(draw.pick(&[0.0, 1.0, 7.0, 1e6]), 0.0);
    let mut operands = vec![
        Operand::input("rate", F32, &[], Values::around(0.05, 0.05)),
        Operand::new("steps", Role::Updated(taken), I64, &[]),
    ];
    operands.extend(step.checks.then(|| Operand::output("norm", F32, &[])));
    let loss_scale = Operand::input("loss scale", F32, &[1], Values::around(600.0, 500.0));
    operands.extend(draw.once_in(4).then_some(loss_scale));

    let (count, usual) = (draw.pick(&[1, 2, 3]), draw.pick(&[F32, F32, BF16]));
    let themed = draw.pick(&[0, count - 1]);
    for (place, [gradient, weight, mean, square, copy]) in NAMES.into_iter().enumerate().take(count)
    {
        let shape =
            if place == themed { draw.any_shape() } else { vec![draw.pick(&[1, 77, 4096, 9001])] };
        let dtype = if draw.once_in(6) { draw.pick(&OTHERS) } else { usual };
        let values = draw.values(1, &[dtype]);
        let values = if step.checks { draw.with_specials(values) } else { values };
        operands.push(Operand::input(gradient, dtype, &shape, values));
        let updated =
            |name, values, dtype| Operand::new(name, Role::Updated(values), dtype, &shape);
        let state =
            [(weight, Values::UNIT), (mean, Values::UNIT), (square, Values::around(0.5, 0.5))];
        let state = state.into_iter().take(1 + step.optimizer.moments());
        operands.extend(state.map(|(name, values)| updated(name, values, F32)));
        let copy_type = draw.pick(&[Some(BF16), Some(F16), None]);
        operands.extend(copy_type.map(|dtype| updated(copy, Values::UNIT, dtype)));
        step.parameters.push(Own {
            decay: draw.pick(&[None, Some(0.0), Some(0.3)]),
            rate_factor: draw.pick(&[1.0, 1.0, 0.3]),
            has_copy: copy_type.is_some(),
        });
    }
    Some(Case::new(step, operands))
}

impl Operation for Step {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let mut outputs = outputs.iter_mut().map(TensorMut::reborrow);
        let mut next = || outputs.next().expect("the case has too few outputs");
        let (mut steps, mut norm) = (next(), self.checks.then(&mut next));
        let lend = |(own, names): (&Own, [&str; 5])| {
            let gradient = inputs[names[0]].clone();
            let parameter = match self.optimizer.moments() {
                0 => Parameter::new(gradient, next(), []),
                1 => Parameter::new(gradient, next(), [next()]),
                _ => Parameter::new(gradient, next(), [next(), next()]),
            };
            let parameter = if own.has_copy { parameter.copy(next()) } else { parameter };
            own.decay
                .into_iter()
                .fold(parameter, Parameter::weight_decay)
                .rate_factor(own.rate_factor)
        };
        let mut parameters: Vec<_> = self.parameters.iter().zip(NAMES).map(lend).collect();
        macro_rules! run {
            ($optimizer:expr) => {{
                let it = $optimizer
                    .weight_decay(self.decay)
                    .clip(self.most_norm)
                    .gradient_scale(self.scale);
                let it = inputs.get("loss scale").map_or(it, |scale| it.loss_scale(scale));
                let it = it.skip_non_finite(self.checks);
                it.run(stream, &inputs["rate"], &mut parameters, &mut steps, norm.as_mut())
            }};
        }
        match self.optimizer {
            Optimizer::AdamW { betas, epsilon } => {
                run!(AdamW::new().betas(betas[0], betas[1]).epsilon(epsilon))
            }
            Optimizer::Sgd { momentum, dampening, nesterov } => {
                run!(Sgd::new().momentum(momentum).dampening(dampening).nesterov(nesterov))
            }
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let squares: f64 =
            NAMES.iter().filter_map(|names| hosts.get(names[0])).map(sum_of_squares).sum();
        let scale =
            f64::from(self.scale) / hosts.get("loss scale").map_or(1.0, |scale| scale.at(&[0]));
        let (norm, scale) = clipping(squares, scale, self.most_norm.into());
        let step = hosts["steps"].at(&[]) + 1.0;
        Box::new(move |name, index| {
            match name {
                "norm" => return norm,
                _ if !squares.is_finite() => return Expected::exactly(hosts[name].at(index)),
                "steps" => return Expected::exactly(step),
                _ => {}
            }
            let place = NAMES.as_flattened().iter().position(|&known| known == name).unwrap();
            let (own, names) = (self.parameters[place / 5], NAMES[place / 5]);
            let rate = hosts["rate"].at(&[]) * f64::from(own.rate_factor);
            let update =
                Update { step, rate, decay: own.decay.unwrap_or(self.decay).into(), scale };
            let [gradient, before @ .., _] =
                names.map(|name| hosts.get(name).map_or(0.0, |host| host.at(index)));
            let [weight, mean, square] = self.optimizer.apply(update, gradient, before);
            [weight, mean, square, weight.rounded(F32)][place % 5 - 1]
        })
    }
}

/// A vast tensor is dense, and repeats few numbers.
fn sum_of_squares(host: &HostTensor) -> f64 {
    let (layout, dtype) = (host.layout, host.layout.dtype());
    let square = |offset: usize| decode(dtype, host.element(offset)).powi(2);
    if !is_dense(&layout) {
        return offsets(layout.shape(), layout.strides()).into_iter().map(square).sum();
    }
    let period = host.bytes.len() / dtype.size();
    (0..period)
        .map(|offset| square(offset) * (layout.extent() - offset).div_ceil(period) as f64)
        .sum()
}
