//! Rotary embeddings, and attention over a cache.

use cutwater::{
    DType::*,
    Layout, Result, Stream, Tensor, TensorBuf, TensorMut,
    kernels::{CachedAttention, Expr, Rotary, map},
};
use cutwater_testing::{HostTensor, reference, sample::FLOATS};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, afford_tiles, product},
};

pub(super) const KINDS: &[Kind] = &[
    Kind::kernel("rotary", 0.7, |draw| draw_rotary(draw, false)),
    Kind::kernel("rotary-gradient", 0.3, |draw| draw_rotary(draw, true)),
    Kind::kernel("cached-attention", 4.0, draw_attention),
];

/// The documented limit of each count.
const MOST: usize = 1 << 29;

#[derive(Clone, Copy, Debug)]
struct Rotation {
    is_interleaved: bool,
    scale: f32,
}

impl Rotation {
    /// With its frequencies.
    fn draw(draw: &mut Draw, width: usize) -> (Self, Operand) {
        let pairs = width / draw.pick(&[2, 2, 2, 4, 7]);
        let values = Values::around(0.0, draw.pick(&[1.0, 1e-4]));
        let frequencies =
            Operand::input("frequencies", draw.pick(&[F32, F32, F64]), &[pairs], values);
        (Self { is_interleaved: draw.once_in(2), scale: draw.pick(&[1.0, 1.0, 1.2]) }, frequencies)
    }

    fn describe<'a>(self, inputs: &'a Named<Tensor<'a>>) -> Rotary<'a> {
        Rotary::new(&inputs["frequencies"]).interleaved(self.is_interleaved).scale(self.scale)
    }

    fn exact(self, hosts: &Named<HostTensor>) -> reference::Rotary<'_> {
        let Self { is_interleaved, scale } = self;
        reference::Rotary {
            frequencies: &hosts["frequencies"],
            is_interleaved,
            scale: scale.into(),
        }
    }
}

#[derive(Debug)]
struct Rotate {
    rotation: Rotation,
    is_gradient: bool,
}

fn draw_rotary(draw: &mut Draw, is_gradient: bool) -> Option<Case> {
    let usual = [&[1, 2, 3][..], &[1, 2, 8], &[1, 7, 64, 129], &[2, 9, 64, 64, 80, 128, 256]];
    let (shape, dtype) = (draw.sizes(usual, &[0, 1, 2]), draw.pick(&FLOATS));
    let ((rotation, frequencies), values) =
        (Rotation::draw(draw, shape[3]), draw.values(2, &[dtype]));
    let range = draw.pick(&[
        Values::around(50.0, 60.0),
        Values::around(5e5, 4e5),
        Values::around(0.0, 1e8),
    ]);
    let (index, rows) = (draw.pick(&[I32, U32, I64, U64]), draw.pick(&[1, shape[0]]));
    let mut operands =
        vec![frequencies, Operand::input("positions", index, &[rows, shape[2]], range)];
    if draw.once_in(2) {
        operands.push(Operand::new("output", Role::Updated(values), dtype, &shape));
    } else {
        operands.push(Operand::input("input", dtype, &shape, values));
        operands.push(Operand::output("output", dtype, &shape));
    }
    Some(Case::new(Rotate { rotation, is_gradient }, operands))
}

impl Operation for Rotate {
    fn run(&self, call: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()> {
        let (rotary, positions) = (self.rotation.describe(call.inputs), &call.inputs["positions"]);
        match call.inputs.get("input") {
            Some(input) if self.is_gradient => {
                rotary.input_gradient(call.stream, input, positions, &mut outputs[0])
            }
            None if self.is_gradient => {
                rotary.input_gradient_in_place(call.stream, positions, &mut outputs[0])
            }
            Some(input) => rotary.run(call.stream, input, positions, &mut outputs[0]),
            None => rotary.run_in_place(call.stream, positions, &mut outputs[0]),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let input = hosts.get("input").unwrap_or(&hosts["output"]);
        Box::new(move |_, index| {
            let position = hosts["positions"].at(&[index[0], index[2]]);
            self.rotation.exact(hosts).element(
                input,
                index,
                if self.is_gradient { -position } else { position },
            )
        })
    }
}

/// Integers from a formula, where random ones would leave the results unspecified: starts must not
/// decrease, and no two tokens may be appended to one place.
struct Numbered {
    /// The `n`th in row-major order is `n × factor % modulus × spacing − 1`.
    terms: [i64; 3],
    host: HostTensor,
}

impl Numbered {
    fn new(shape: &[usize], terms: [usize; 3]) -> Option<Self> {
        let layout = Layout::contiguous(I64, shape).ok().filter(|it| it.extent() <= 1 << 17)?;
        let [factor, modulus, spacing] = terms;
        let numbers = (0..layout.extent()).map(|n| (n * factor % modulus * spacing) as f64 - 1.0);
        Some(Self {
            terms: terms.map(|term| term as i64),
            host: HostTensor::repeating(layout, numbers),
        })
    }

    fn on_gpu(&self, stream: &Stream) -> Result<TensorBuf> {
        let [factor, modulus, spacing] = self.terms;
        let mut numbers =
            TensorBuf::alloc(stream, Layout::contiguous(I64, &[self.host.layout.extent()])?)?;
        let formula = Expr::<i64>::coordinate(0) * factor % modulus * spacing - 1;
        map(stream, formula, &mut numbers.as_tensor_mut()?)?;
        Ok(numbers.into_shape(self.host.shape())?)
    }
}

impl std::fmt::Debug for Numbered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} by {:?}", self.host.shape(), self.terms)
    }
}

#[derive(Debug)]
struct Attention {
    starts: Option<Numbered>,
    /// In place of an operand of that name.
    page_table: Option<Numbered>,
    rotation: Option<Rotation>,
    is_causal: bool,
    window: Option<usize>,
    scale: Option<f32>,
    soft_cap: Option<f32>,
    /// Whether any new keys are appended by a call of their own.
    appends_apart: bool,
}

fn draw_attention(draw: &mut Draw) -> Option<Case> {
    let usual = [
        &[1, 2, 3, 9][..],
        &[1, 2, 4],
        &[1, 1, 3, 4, 8, 20],
        &[1, 1, 1, 1, 2, 5, 33, 150],
        &[1, 17, 64, 129, 300, 1000, 2500],
        &[1, 8, 40, 200],
    ];
    let [sequences, key_heads, group, count, keys, pool] = draw.sizes(usual, &[0, 1, 1, 5, 5]);
    let widths = [7, 32, 64, 64, 64, 80, 96, 128, 128, 128, 256];
    let width = draw.pick(&widths);
    let value_width = if draw.once_in(8) { draw.pick(&widths) } else { width };
    let (dtype, index) =
        (draw.pick(&[BF16, BF16, F16, F16, F32]), draw.pick(&[I32, I32, U32, I64, U64]));
    let (is_packed, is_cached) = (draw.once_in(3), !draw.once_in(8));
    let (is_paged, appends) = (is_cached && draw.once_in(2), is_cached && draw.once_in(2));

    let heads = key_heads * group;
    let [outer, tokens] = if is_packed { [1, sequences * count] } else { [sequences, count] };
    let page_size = draw.pick(&[1, 7, 16, 16, 16, 64, 256]);
    let table_shape = [sequences, keys.div_ceil(page_size)];
    let (pages, slots, capacity) = match (is_paged, is_cached || !is_packed) {
        (true, _) => {
            (pool.max(product(&table_shape) * 7 / 8), page_size, table_shape[1] * page_size)
        }
        (false, true) => (sequences, keys, keys),
        (false, false) => (1, tokens, tokens),
    };
    let rows = product(&[outer, heads, tokens]);
    let row = product(&[capacity, (width + value_width).max(32)]);
    draw.afford(4 * row, product(&[rows, row]))?;
    afford_tiles(product(&[sequences + 2, key_heads]), [group * count, capacity, 256])?;
    let counts = [&[outer, heads, tokens][..], &[sequences, key_heads], &[pages]];
    let is_too_many = |sizes: &[usize]| {
        sizes.iter().fold(1usize, |all, &size| all.saturating_mul(size.max(1))) > MOST
    };
    // The reference lists all the tokens that are appended.
    if counts.into_iter().any(is_too_many) || outer * tokens > 1 << 17 {
        return None;
    }

    let spread = Values::around(0.0, draw.pick(&[0.5, 2.0, 2.0, 6.0]));
    let cache = |values| if appends { Role::Updated(values) } else { Role::Input(values) };
    let mut operands = vec![
        Operand::input("queries", dtype, &[outer, heads, tokens, width], spread),
        Operand::output("output", dtype, &[outer, heads, tokens, value_width]),
        Operand::new("keys", cache(spread), dtype, &[pages, key_heads, slots, width]),
        Operand::new("values", cache(Values::UNIT), dtype, &[pages, key_heads, slots, value_width]),
    ];
    if appends {
        operands.push(Operand::input(
            "new_keys",
            dtype,
            &[outer, key_heads, tokens, width],
            spread,
        ));
        operands.push(Operand::input(
            "new_values",
            dtype,
            &[outer, key_heads, tokens, value_width],
            Values::UNIT,
        ));
    }
    if draw.once_in(2) {
        operands.iter_mut().for_each(|operand| *operand = operand.ordered(&[0, 2, 1, 3]));
    }
    // All over a range, or all at its end, and some past it.
    let mut up_to = |end: usize| {
        let values = draw.pick(&[
            Values::around(end as f64 / 2.0, end as f64 * 0.55 + 1.0),
            Values::around(end as f64 - 2.0, 4.0),
        ]);
        draw.with_specials(values)
    };
    if is_cached {
        operands.push(Operand::input("lengths", index, &[sequences], up_to(capacity)));
    }
    if is_paged && !appends {
        operands.push(Operand::input("page_table", index, &table_shape, up_to(pages)));
    }
    if draw.once_in(4) {
        let dtype = draw.pick(&[U8, U8, F32, dtype]);
        let hides = (if dtype == U8 { 0.0 } else { f64::NEG_INFINITY }, 3);
        let shape = [outer, heads, tokens, capacity].map(|size| draw.pick(&[1, size, size]));
        operands.push(Operand::input(
            "mask",
            dtype,
            &shape,
            Values { special: Some(hides), ..Values::around(3.0, 2.0) },
        ));
    }
    let rotation = draw.once_in(2).then(|| Rotation::draw(draw, width));
    operands.extend(rotation.map(|(_, frequencies)| frequencies));

    let (entries, step) = (product(&table_shape).max(1), count + draw.pick(&[0, 1, 3]));
    let attention = Attention {
        starts: if is_packed {
            Some(Numbered::new(&[sequences + 1], [1, MOST, step])?)
        } else {
            None
        },
        page_table: match is_paged && appends {
            true => Some(Numbered::new(
                &table_shape,
                [2_654_435_761, entries, (pages / entries).max(1)],
            )?),
            false => None,
        },
        rotation: rotation.map(|(rotation, _)| rotation),
        is_causal: !draw.once_in(4),
        window: draw.once_in(3).then(|| draw.pick(&[1, 16, 100, 1024, usize::MAX])),
        scale: draw.once_in(4).then(|| draw.pick(&[0.3, 0.01])),
        soft_cap: draw.once_in(5).then(|| draw.pick(&[1.0, 50.0])),
        appends_apart: draw.once_in(3),
    };
    Some(Case::new(attention, operands))
}

impl Operation for Attention {
    fn run(
        &self,
        Call { stream, inputs, .. }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let on_gpu =
            |numbered: &Option<Numbered>| numbered.as_ref().map(|it| it.on_gpu(stream)).transpose();
        let numbered = [on_gpu(&self.starts)?, on_gpu(&self.page_table)?];
        let [starts, table] = numbered.each_ref().map(|it| it.as_ref().map(TensorBuf::as_tensor));
        let attention =
            inputs.get("lengths").map_or(CachedAttention::without_cache(), CachedAttention::new);
        let attention =
            starts.iter().fold(attention.causal(self.is_causal), CachedAttention::packed);
        let attention = table
            .iter()
            .chain(inputs.get("page_table"))
            .fold(attention, CachedAttention::page_table);
        let attention = inputs.get("mask").into_iter().fold(attention, CachedAttention::mask);
        let attention = self.rotation.map_or(attention, |it| attention.rotary(it.describe(inputs)));
        let attention = self.window.into_iter().fold(attention, CachedAttention::window);
        let attention = self.scale.into_iter().fold(attention, CachedAttention::scale);
        let attention = self.soft_cap.into_iter().fold(attention, CachedAttention::soft_cap);
        match outputs {
            [output, keys, values] if self.appends_apart => {
                let new = ["new_keys", "new_values"].map(|name| &inputs[name]);
                attention.append(stream, new, (keys, values))?;
                let read = [&inputs["queries"], &keys.as_tensor(), &values.as_tensor()];
                attention.run(stream, read, output)
            }
            [output, keys, values] => {
                let read = ["queries", "new_keys", "new_values"].map(|name| &inputs[name]);
                attention.append_and_run(stream, read, (keys, values), output)
            }
            _ => attention.run(
                stream,
                ["queries", "keys", "values"].map(|name| &inputs[name]),
                &mut outputs[0],
            ),
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        let exact = reference::CachedAttention {
            lengths: hosts.get("lengths"),
            starts: self.starts.as_ref().map(|starts| &starts.host),
            page_table: self
                .page_table
                .as_ref()
                .map(|table| &table.host)
                .or(hosts.get("page_table")),
            mask: hosts.get("mask"),
            rotary: self.rotation.map(|rotation| rotation.exact(hosts)),
            is_causal: self.is_causal,
            window: self.window,
            scale: self.scale.map(f64::from),
            soft_cap: self.soft_cap.map(f64::from),
        };
        let new = hosts.get("new_keys").map(|keys| [keys, &hosts["new_values"]]);
        let mut results = exact.results([&hosts["keys"], &hosts["values"]], new);
        Box::new(move |name, index| match name {
            "output" => results.output(&hosts["queries"], index),
            _ => results.cache(usize::from(name == "values"), index),
        })
    }
}
