//! Maps and copies. Each expression compiles its own kernels, so a few stand for all.

use cutwater::{
    Activation,
    Activation::*,
    DType,
    DType::*,
    Result, TensorMut,
    kernels::{Expr, copy, map, map_many},
};
use cutwater_testing::{Expected, HostTensor, sample::FLOATS};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::Draw,
};

pub(super) const KINDS: &[Kind] =
    &[Kind::kernel("map", 1.0, draw_map), Kind::kernel("copy", 1.5, draw_copy)];

pub(super) const INTEGERS: [DType; 8] = [I8, I16, I32, I64, U8, U16, U32, U64];
pub(super) const OTHERS: [DType; 6] = [F32, F16, BF16, F64, F8E4M3, F8E5M2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Map {
    Copy,
    Fill,
    /// `a × 0.3 + b`.
    ScaleAndAdd,
    /// `silu(a) × b`.
    Gate,
    /// The gradient of a function's argument `a`, from that of its result, `b`.
    Gradient(Activation),
    /// `previous − a`, in f64.
    InPlace,
    /// `a` where it is less than `b`, and otherwise −∞.
    Mask,
    /// `a × b + a / b`, in i32.
    Integers,
    /// `(a >> (b & 63)) ^ (a << 3)`, in i32.
    Bits,
    /// `a` plus the first coordinate less the last, in f64.
    Positions,
    /// `previous + a` in f64, and that less its own previous value into a second output.
    Momentum,
}

pub(super) fn any_type(draw: &mut Draw) -> DType {
    if draw.once_in(3) { draw.pick(&INTEGERS) } else { draw.pick(&OTHERS) }
}

/// Numbers of any size that f64 holds exactly, and that fill some types and overflow others.
pub(super) fn any_values(draw: &mut Draw, dtype: DType) -> Values {
    if INTEGERS.contains(&dtype) {
        return Values::around(0.0, 2f64.powi((8 * dtype.size() as i32 - 1).min(52)));
    }
    let values = Values::around(0.0, draw.pick(&[1e-6, 1.0, 300.0, 6e4]));
    draw.with_specials(values)
}

/// With some axes left out or of size 1, now and then.
pub(super) fn broadcast_from(draw: &mut Draw, shape: &[usize]) -> Vec<usize> {
    if !draw.once_in(4) {
        return shape.to_vec();
    }
    shape[draw.pick(&[0, 1])..].iter().map(|&size| draw.pick(&[size, 1])).collect()
}

fn draw_copy(draw: &mut Draw) -> Option<Case> {
    let (from, shape) = (any_type(draw), draw.any_shape());
    let to = if draw.once_in(3) { any_type(draw) } else { from };
    let input = Operand::input("a", from, &broadcast_from(draw, &shape), any_values(draw, from));
    let output =
        Operand::output("output", to, &shape).channels_last(shape.len() > 1 && draw.once_in(2));
    let reversed: Vec<_> = (0..input.layout.shape().len()).rev().collect();
    let input = if draw.once_in(3) { input.ordered(&reversed) } else { input };
    Some(Case::new(Map::Copy, vec![input, output]))
}

fn draw_map(draw: &mut Draw) -> Option<Case> {
    let gradient = Map::Gradient(draw.pick(&[Relu, Gelu, GeluTanh, Silu]));
    let map = draw.pick(&[
        Map::Fill,
        Map::ScaleAndAdd,
        Map::Gate,
        gradient,
        Map::InPlace,
        Map::Mask,
        Map::Integers,
        Map::Bits,
        Map::Positions,
        Map::Momentum,
    ]);
    let (dtype, values) = match map {
        Map::Integers | Map::Bits => (I32, Values::around(0.0, draw.pick(&[3.0, 2e9]))),
        _ => {
            let dtype = draw.pick(&FLOATS);
            (dtype, draw.values(1, &[dtype]))
        }
    };
    let values = if matches!(map, Map::Gate | Map::Gradient(_)) {
        values
    } else {
        draw.with_specials(values)
    };
    let (names, role) = match map {
        Map::Fill => (&[][..], Role::Output),
        Map::InPlace | Map::Momentum => (&["a"][..], Role::Updated(values)),
        Map::Positions => (&["a"][..], Role::Output),
        _ => (&["a", "b"][..], Role::Output),
    };
    let shape = draw.any_shape();
    let inputs =
        names.iter().map(|name| Operand::input(name, dtype, &broadcast_from(draw, &shape), values));
    let outputs = ["output", "second"].into_iter().take(1 + usize::from(map == Map::Momentum));
    let outputs = outputs.map(|name| Operand::new(name, role, dtype, &shape));
    Some(Case::new(map, inputs.chain(outputs).collect()))
}

/// As `as` converts one integer to another.
fn wrapped(value: f64, dtype: DType) -> f64 {
    let (unused, value) = (128 - 8 * dtype.size(), value as i128);
    match dtype {
        I8 | I16 | I32 | I64 => (value << unused >> unused) as f64,
        _ => ((value as u128) << unused >> unused) as f64,
    }
}

impl Operation for Map {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let (load, output) = (|name| Expr::<f32>::load(&inputs[name]), &mut outputs[0]);
        match self {
            Self::Copy => copy(stream, &inputs["a"], output),
            Self::Fill => map(stream, Expr::from(0.3f32), output),
            Self::ScaleAndAdd => map(stream, load("a") * 0.3 + load("b"), output),
            Self::Gate => map(stream, load("a").silu() * load("b"), output),
            Self::Gradient(activation) => {
                let gradient = match activation {
                    Relu => Expr::relu_gradient,
                    Gelu => Expr::gelu_gradient,
                    GeluTanh => Expr::gelu_tanh_gradient,
                    Silu => Expr::silu_gradient,
                    other => unreachable!("{other} is not drawn"),
                };
                map(stream, gradient(load("a"), load("b")), output)
            }
            Self::InPlace => {
                map(stream, Expr::<f64>::previous() - Expr::load(&inputs["a"]), output)
            }
            Self::Mask => map(
                stream,
                load("a").lt(load("b")).select::<f32>(load("a"), f32::NEG_INFINITY),
                output,
            ),
            Self::Integers => {
                let [a, b] = ["a", "b"].map(|name| Expr::<i32>::load(&inputs[name]));
                map(stream, &a * &b + &a / &b, output)
            }
            Self::Bits => {
                let [a, b] = ["a", "b"].map(|name| Expr::<i32>::load(&inputs[name]));
                map(stream, (&a >> (63 & b)) ^ (&a << 3), output)
            }
            Self::Positions => {
                let last = output.layout().shape().len() - 1;
                map(
                    stream,
                    Expr::<f64>::coordinate(0) - Expr::coordinate(last) + &inputs["a"],
                    output,
                )
            }
            Self::Momentum => {
                let sum = Expr::<f64>::previous_of(0) + &inputs["a"];
                map_many(stream, &[&sum, &(&sum - Expr::previous_of(1))], outputs)
            }
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        const FUNCTION_LOSS: f64 = 4.0 * f32::EPSILON as f64;
        let is_integer =
            |name| hosts.get(name).is_some_and(|host| INTEGERS.contains(&host.layout.dtype()));
        let wraps = is_integer("a") && is_integer("output");
        Box::new(move |name, index| {
            let [a, b] = ["a", "b"].map(|name| hosts.get(name).map_or(0.0, |host| host.at(index)));
            match self {
                Self::Copy if wraps => {
                    Expected::exactly(wrapped(a, hosts["output"].layout.dtype()))
                }
                Self::Copy => Expected::exactly(a),
                Self::Fill => Expected::exactly(0.3f32.into()),
                Self::ScaleAndAdd => [a * f64::from(0.3f32), b]
                    .into_iter()
                    .collect::<Expected>()
                    .losing(FUNCTION_LOSS),
                Self::Gate => {
                    let value = Expected::exactly(a).activated(Some(Silu), F64).value;
                    Expected { value, slack: FUNCTION_LOSS * value.abs().max(1.0) }
                        .rounded(F32)
                        .times(b)
                }
                Self::Gradient(activation) => Expected::exactly(b).through(*activation, a, F32),
                Self::InPlace => Expected::exactly(hosts["output"].at(index) - a),
                Self::Mask => Expected::exactly(if a < b { a } else { f64::NEG_INFINITY }),
                Self::Integers => {
                    let (a, b) = (a as i32, b as i32);
                    let quotient = if b == 0 { 0 } else { a.wrapping_div(b) };
                    Expected::exactly(a.wrapping_mul(b).wrapping_add(quotient).into())
                }
                Self::Bits => {
                    let (a, b) = (a as i32, b as i32);
                    Expected::exactly(((a >> (b & 63).min(31)) ^ (a << 3)).into())
                }
                Self::Positions => {
                    Expected::exactly(index[0] as f64 - index[index.len() - 1] as f64 + a)
                }
                Self::Momentum => {
                    let less = if name == "second" { hosts["second"].at(index) } else { 0.0 };
                    Expected::exactly(hosts["output"].at(index) + a - less)
                }
            }
        })
    }
}
