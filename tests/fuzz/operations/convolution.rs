//! Convolutions, transposed ones, and their gradients.

use std::fmt;

use cutwater::{Activation, DType, DType::*, Result, TensorMut, cudnn};
use cutwater_testing::{
    Expected, HostTensor, decode,
    reference::{Correlation, Slide},
};

use super::Kind;
use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Role, Values},
    draw::{Draw, afford_tiles, product},
};

pub(super) const KINDS: &[Kind] = &[
    Kind::planned("convolution", 8.0, |choices| draw(choices, Pass::Forward, Some(false))),
    Kind::planned("transposed", 3.0, |choices| draw(choices, Pass::Forward, Some(true))),
    Kind::planned("input-gradient", 4.0, |choices| draw(choices, Pass::InputGradient, None)),
    Kind::planned("filter-gradient", 4.0, |choices| draw(choices, Pass::FilterGradient, None)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pass {
    Forward,
    InputGradient,
    FilterGradient,
}

/// Its operands are those of `y = x ⋆ filter`, or their gradients. A transposed one's input is y.
pub(crate) struct Convolution {
    pub(crate) pass: Pass,
    pub(crate) is_transposed: bool,
    pub(crate) window: Correlation,
    pub(crate) activation: Option<Activation>,
}

impl Convolution {
    /// The names of the caller's input and output.
    fn ends(&self) -> [&'static str; 2] {
        if self.is_transposed { ["y", "x"] } else { ["x", "y"] }
    }

    fn written(&self) -> &'static str {
        match self.pass {
            Pass::Forward => self.ends()[1],
            Pass::InputGradient => self.ends()[0],
            Pass::FilterGradient => "filter",
        }
    }

    /// A sum of the written tensor, if each of its factors were as large as any in its own tensor.
    fn greatest_sum(&self, hosts: &Named<HostTensor>) -> f64 {
        let count = |shape: &[usize]| shape.iter().map(|&size| size as f64).product::<f64>();
        let (filter, y) = (hosts["filter"].shape(), hosts["y"].shape());
        let terms = match self.written() {
            "y" => count(&filter[1..]),
            "x" => count(&filter[2..]) * (filter[0] / self.window.groups) as f64,
            _ => count(&y[2..]) * y[0] as f64,
        };
        let factors = ["x", "filter", "y"].into_iter().filter(|&name| name != self.written());
        let greatest = |name| {
            let (dtype, bytes) = (hosts[name].layout.dtype(), &hosts[name].bytes);
            bytes
                .chunks(dtype.size())
                .map(|element| decode(dtype, element).abs())
                .fold(0.0, f64::max)
        };
        terms * factors.map(greatest).product::<f64>()
    }

    /// X, the filter and y, from the shapes of the first two.
    pub(crate) fn operands(
        &self,
        dtype: DType,
        [x, filter]: [&[usize]; 2],
        is_last: bool,
        values: Values,
    ) -> Vec<Operand> {
        let places = self
            .window
            .slides
            .iter()
            .enumerate()
            .map(|(axis, slide)| slide.places(filter[2 + axis], x[2 + axis]));
        let y: Vec<_> = [x[0], filter[0]].into_iter().chain(places).collect();
        let operand = |(name, shape)| {
            let role = if name == self.written() { Role::Output } else { Role::Input(values) };
            Operand::new(name, role, dtype, shape).channels_last(is_last)
        };
        [("x", x), ("filter", filter), ("y", &y)].map(operand).to_vec()
    }
}

/// One setting of each axis.
pub(super) fn each(slides: &[Slide], setting: fn(&Slide) -> usize) -> Vec<usize> {
    slides.iter().map(setting).collect()
}

pub(super) fn describe(slides: &[Slide]) -> String {
    let [stride, dilation] =
        [each(slides, |slide| slide.stride), each(slides, |slide| slide.dilation)];
    let [before, after] = [each(slides, |slide| slide.before), each(slides, |slide| slide.after)];
    format!("stride {stride:?}, dilation {dilation:?}, padding {before:?} and {after:?}")
}

impl fmt::Debug for Convolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, is_transposed, window: Correlation { slides, groups }, activation } = self;
        let kind = if *is_transposed { "Transposed" } else { "Convolution" };
        write!(f, "{kind} {pass:?}, {}, groups {groups}", describe(slides))?;
        activation.map_or(Ok(()), |activation| write!(f, ", {activation}"))
    }
}

fn draw(draw: &mut Draw, pass: Pass, is_transposed: Option<bool>) -> Option<Case> {
    let (dtype, windows) = (draw.pick(&[F32, F16, F16, BF16, BF16]), draw.windows());
    let wide = &[1, 2, 3, 4, 5, 8, 8, 16, 16, 24, 32, 64, 64, 128][..];
    let [groups, wide] = draw.pick(&[
        [&[1], wide],
        [&[1], wide],
        [&[1], wide],
        [&[2, 3, 4], wide],
        // cuDNN has kernels that take several narrow groups at a time.
        [&[2, 3, 7, 16, 19], &[4, 4, 8]],
        [&[3, 8, 32, 96], &[1, 1, 1, 2, 4]],
    ]);
    let usual = [&[1, 1, 2, 3, 8][..], groups, wide, wide, &[0, 1, 2, 6, 7, 15, 27, 55]];
    let [batch, groups, channels, features, steps] = draw.sizes(usual, &[0, 0, 1, 4, 4]);
    let (groups, [image, pooled]) = (groups.max(1), draw.images(&windows, steps)?);
    let taps: Vec<_> = windows.iter().map(|window| window.taps).collect();

    let window =
        Correlation { slides: windows.iter().map(|window| window.slide).collect(), groups };
    let is_transposed = is_transposed.unwrap_or_else(|| draw.once_in(5));
    let mut layer = Convolution { pass, is_transposed, window, activation: None };
    let [image_len, pooled_len, taps_len] = [&image, &pooled, &taps].map(|shape| product(shape));
    let (terms, places) = match layer.written() {
        "y" => (product(&[channels, taps_len]), pooled_len),
        "x" => (product(&[features, taps_len]), image_len),
        _ => (product(&[batch, pooled_len]), pooled_len),
    };
    draw.afford(
        terms,
        product(&[batch.max(1), groups, channels.max(1), features.max(1), taps_len, places]),
    )?;
    afford_tiles(groups, [product(&[batch, places]), features, product(&[channels, taps_len])])?;

    let x = [&[batch, groups * channels], &image[..]].concat();
    let filter = [&[groups * features, channels], &taps[..]].concat();
    let (is_last, values) = (!draw.once_in(3), draw.values(terms, &[dtype]));
    let mut operands = layer.operands(dtype, [&x, &filter], is_last, values);
    if pass == Pass::Forward && draw.once_in(2) {
        let output = *operands.iter().find(|operand| operand.is_written())?;
        let shape = output.layout.shape();
        let shared = draw.pick(&[0, 0, 0, 0, 1, 2]);
        let residual = Operand::input(
            "residual",
            draw.pick(&[dtype, dtype, dtype, F32]),
            &shape[shared..],
            Values::UNIT,
        );
        operands.extend(draw.once_in(3).then(|| residual.channels_last(is_last && shared == 0)));
        let bias =
            Operand::input("bias", draw.pick(&[dtype, dtype, F32]), &shape[1..2], Values::UNIT);
        operands.extend((!draw.once_in(3)).then_some(bias));
        layer.activation = draw.activation();
    }
    Some(Case::new(layer, operands))
}

impl Operation for Convolution {
    fn run(
        &self,
        Call { stream, options, inputs }: Call<'_>,
        outputs: &mut [TensorMut<'_>],
    ) -> Result<()> {
        let Correlation { slides, groups } = &self.window;
        let mut layer = cudnn::Convolution::new()
            .stride(&each(slides, |slide| slide.stride))
            .dilation(&each(slides, |slide| slide.dilation))
            .uneven_padding(&each(slides, |slide| slide.before), &each(slides, |slide| slide.after))
            .groups(*groups)
            .transposed(self.is_transposed)
            .options(options);
        layer = inputs.get("residual").into_iter().fold(layer, cudnn::Convolution::residual);
        layer = inputs.get("bias").into_iter().fold(layer, cudnn::Convolution::bias);
        layer = self.activation.into_iter().fold(layer, cudnn::Convolution::activation);
        let ([from, to], output) = (self.ends(), &mut outputs[0]);
        match self.pass {
            Pass::Forward => layer.run(stream, &inputs[from], &inputs["filter"], output),
            Pass::InputGradient => {
                layer.input_gradient(stream, &inputs["filter"], &inputs[to], output)
            }
            Pass::FilterGradient => {
                layer.filter_gradient(stream, &inputs[from], &inputs[to], output)
            }
        }
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, options: Options) -> Reference<'a> {
        let (x, filter, y, window) = (&hosts["x"], &hosts["filter"], &hosts["y"], &self.window);
        let dtype = x.layout.dtype();
        let loss = Expected::loss_of(dtype, options.tf32);
        let greatest_sum = (options.winograd && dtype == F32).then(|| self.greatest_sum(hosts));
        Box::new(move |name, index| {
            let sum = match name {
                "y" => window.y(x, filter, index).losing(loss),
                "x" => window.x(y, filter, index).losing(loss),
                _ => {
                    // Some engines round the parts of so long a sum to the filter's type.
                    let terms = window.filter_terms(x, y, index);
                    let sum = terms.iter().copied().collect::<Expected>().losing(loss);
                    let typical = terms
                        .iter()
                        .map(|term| term * term)
                        .sum::<f64>()
                        .sqrt()
                        .max(sum.value.abs());
                    Expected {
                        slack: sum.slack + 16.0 * Expected::exactly(typical).rounded(dtype).slack,
                        ..sum
                    }
                }
            };
            let sum = greatest_sum.into_iter().fold(sum, Expected::by_winograd);
            let residual = hosts.get("residual").map(|residual| residual.at(index));
            let bias = hosts.get("bias").map(|bias| bias.at(&index[1..2]));
            sum.plus_rounding([residual, bias], dtype).activated(self.activation, dtype)
        })
    }
}
