//! A product with its data, and its check against f64.

use cutwater_core::{Activation, DType, DType::*, Layout, PlanOptions, Result, Stream, Tensor};
use cutwater_cublas::Gemm;
use cutwater_testing::{
    Expected, reference,
    sample::{Cases, Sample},
    tensor,
};

/// The share of its terms' magnitudes that a sum may lose in TF32, and on the 8-bit tensor cores,
/// which keep some 14 bits until they add to f32.
const TF32_LOSS: f64 = 1.0 / 1024.0;
const FP8_LOSS: f64 = 1.0 / 2048.0;

pub(crate) struct Case {
    pub(crate) a: Sample,
    pub(crate) b: Sample,
    pub(crate) output: Layout,
    pub(crate) skew: usize,
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    pub(crate) residual: Option<Sample>,
    pub(crate) bias: Option<Sample>,
    pub(crate) scales: [Option<Sample>; 3],
    pub(crate) activation: Option<Activation>,
    pub(crate) options: PlanOptions,
    pub(crate) tf32: bool,
}

impl Case {
    pub(crate) fn new(a: Sample, b: Sample, output: Layout) -> Self {
        let (scales, options) = ([None, None, None], PlanOptions::new());
        let (residual, bias, activation) = (None, None, None);
        Self {
            a,
            b,
            output,
            skew: 0,
            alpha: 1.0,
            beta: 0.0,
            residual,
            bias,
            scales,
            activation,
            options,
            tf32: false,
        }
    }

    /// `x × weightᵀ`, all dense and aligned.
    pub(crate) fn linear(
        cases: &mut Cases,
        [input, output]: [DType; 2],
        [m, n, k]: [usize; 3],
    ) -> Result<Self> {
        let x = cases.random(Layout::contiguous(input, &[m, k])?, 0)?;
        let weight = cases.random(Layout::contiguous(input, &[n, k])?.permute(&[1, 0])?, 0)?;
        Ok(Self::new(x, weight, Layout::contiguous(output, &[m, n])?))
    }

    /// What the output holds before a run.
    pub(crate) fn fresh_output(&self, stream: &Stream) -> Result<Sample> {
        if self.beta == 0.0 || self.residual.is_some() {
            return Sample::blank(stream, self.output, self.skew);
        }
        Sample::new(stream, self.output, self.skew, |number| (number % 13) as f64 - 6.0)
    }

    pub(crate) fn run(&self, stream: &Stream, output: &mut Sample) -> Result<()> {
        let [of_a, of_b, of_output] = &self.scales;
        let samples = [&self.residual, &self.bias, of_a, of_b, of_output].map(Option::as_ref);
        let views = samples.map(|it| it.map(|it| (it.view().unwrap(), it.layout)));
        let [residual, bias, of_a, of_b, of_output] = views
            .each_ref()
            .map(|it| it.as_ref().map(|(view, layout)| Tensor::new(view, *layout).unwrap()));
        let mut gemm =
            Gemm::new().alpha(self.alpha).beta(self.beta).options(self.options.tf32(self.tf32));
        gemm = residual.iter().fold(gemm, Gemm::residual);
        gemm = bias.iter().fold(gemm, Gemm::bias);
        gemm = of_a.iter().zip(&of_b).fold(gemm, |gemm, (of_a, of_b)| gemm.scales(of_a, of_b));
        gemm = of_output.iter().fold(gemm, Gemm::output_scale);
        gemm = self.activation.into_iter().fold(gemm, Gemm::activation);
        gemm.run(stream, tensor!(self.a), tensor!(self.b), tensor!(mut output))
    }

    pub(crate) fn verify(&self, stream: &Stream, output: &Sample) -> Result<()> {
        let (input, dtype) = (self.a.layout.dtype(), self.output.dtype());
        let expected = |index: &[usize]| {
            let at = |term: &Option<Sample>, absent| {
                term.as_ref().map_or(absent, |it| it.host.at(index))
            };
            let sum = reference::gemm(&self.a.host, &self.b.host, index).losing(match input {
                F8E4M3 | F8E5M2 => FP8_LOSS,
                F32 if self.tf32 => TF32_LOSS,
                _ => Expected::F32_LOSS,
            });
            let c = if self.beta == 0.0 { 0.0 } else { at(&self.residual, output.host.at(index)) };
            let sum = sum.times(self.alpha * at(&self.scales[0], 1.0) * at(&self.scales[1], 1.0));
            let added = [self.beta * c, at(&self.bias, 0.0)].map(|it| (it != 0.0).then_some(it));
            let between = if dtype.size() == 1 { BF16 } else { dtype };
            let sum = sum.plus_rounding(added, between);
            let sum = match (input, dtype) {
                (_, I32) => sum.losing(0.0),
                (F64 | I8, F64) => sum.losing(32.0 * f64::EPSILON),
                _ => sum,
            };
            sum.activated(self.activation, dtype).times(at(&self.scales[2], 1.0))
        };
        output.check_some(stream, &self.to_string(), 400, expected)
    }

    pub(crate) fn check(&self, stream: &Stream) -> Result<()> {
        let mut output = self.fresh_output(stream)?;
        self.run(stream, &mut output).inspect_err(|_| eprintln!("{self} into {output}"))?;
        self.verify(stream, &output)
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { a, b, alpha, beta, activation, .. } = self;
        write!(f, "{a} by {b}, alpha {alpha}, beta {beta}, {activation:?}")?;
        let names = ["residual", "bias", "A's scale", "B's scale", "the output's scale"];
        let terms = names.iter().zip([&self.residual, &self.bias].into_iter().chain(&self.scales));
        terms
            .filter_map(|(name, term)| Some((name, term.as_ref()?)))
            .try_for_each(|(name, it)| write!(f, ", {name} {it}"))
    }
}
