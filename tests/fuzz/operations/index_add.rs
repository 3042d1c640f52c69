//! Sums by index.

use cutwater::{DType::*, Result, TensorMut, kernels::IndexAdd};
use cutwater_testing::{HostTensor, reference, sample::FLOATS};
use rand::RngExt;

use super::{
    Kind,
    map::{INTEGERS, OTHERS, broadcast_from},
};
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, product},
};

pub(super) const KINDS: &[Kind] = &[Kind::kernel("index_add", 0.8, draw)];

#[derive(Debug)]
struct Sums {
    axis: usize,
    alpha: f64,
}

fn draw(draw: &mut Draw) -> Option<Case> {
    let mut shape = draw.any_shape();
    let axis = draw.rng.random_range(0..shape.len());
    // The size that the theme chose goes to either tensor.
    let (mut table, other) = (shape.clone(), draw.pick(&[1, 2, 7, 32, 33, 200, 3000, shape[axis]]));
    (if draw.once_in(2) { &mut table } else { &mut shape })[axis] = other;
    let key_shape = &[draw.pick(&[2, 3]), shape[axis]][usize::from(!draw.once_in(4))..];
    shape.splice(axis..=axis, key_shape.iter().copied());
    let count = product(key_shape);
    draw.afford(count, 0)?;
    // Repeats of a source take as much temporary memory as elements of their own.
    let source = if product(&shape) < 1 << 24 { broadcast_from(draw, &shape) } else { shape };

    // All over the line, all on a few places, or all at its end, and some past it.
    let end = table[axis] as f64;
    let (centre, spread) = draw.pick(&[(end / 2.0, end * 0.6 + 1.0), (1.0, 2.0), (end - 2.0, 4.0)]);
    let places = draw.with_specials(Values::around(centre, spread));
    let (from, to, alpha, values) = if draw.once_in(6) {
        (
            draw.pick(&INTEGERS),
            draw.pick(&[I32, I64]),
            draw.pick(&[1.0, -2.0]),
            Values::around(0.0, 50.0),
        )
    } else {
        let (usual, any, other) = (draw.pick(&FLOATS), draw.pick(&OTHERS), draw.pick(&OTHERS[..4]));
        let (from, to) = draw.pick(&[(usual, usual), (usual, F32), (any, other)]);
        let values = draw.values(count, &[from, to]);
        (from, to, draw.pick(&[1.0, 1.0, -0.3]), draw.with_specials(values))
    };
    let operands = vec![
        Operand::input("source", from, &source, values),
        Operand::input("indices", draw.pick(&INTEGERS), key_shape, places),
        Operand::new("target", Role::Updated(values), to, &table),
    ];
    Some(Case::new(Sums { axis, alpha }, operands))
}

impl Operation for Sums {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let sums = IndexAdd::new(self.axis).alpha(self.alpha);
        sums.run(stream, &inputs["source"], &inputs["indices"], &mut outputs[0])
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let sums = reference::IndexAdd::new(self.axis, self.alpha, &hosts["indices"]);
        Box::new(move |_, index| sums.target(&hosts["source"], &hosts["target"], index))
    }
}
