//! Rotary position embeddings.
#![allow(unsafe_code)]

pub(crate) mod samples;

use cutwater_core::{
    ArgumentList, AsTensor, ByValue, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut,
    error, internal,
};

use crate::{
    hardware::Hardware,
    tensor::{
        Placed, Placement, broadcast, check_dtype, check_float, check_index, check_shape,
        contiguous,
    },
    variant::{Files, Variant, files, grid, words},
    walk::{PACK_BYTES, alignment},
};

const THREADS: usize = 256;
/// The kernels count a head's elements in 32 bits.
const MOST_WIDTH: usize = 1 << 29;

/// Rotary position embeddings: turns each pair of a head's elements by the token's position times
/// the pair's frequency.
///
/// | Tensor | Shape | Type |
/// |---|---|---|
/// | Input, output | `[batch, heads, length, width]` | One of f32, f16 and bf16 |
/// | Positions | What broadcasts to `[batch, length]` | i32, u32, i64 or u64 |
/// | Frequencies, in radians per position | `[pairs]` | f32 or f64 |
///
/// The first `2 × pairs` elements of a head are rotated, and the rest are kept. No position is out
/// of range. Up to ±2²⁴ the angle is within 10⁻⁶ for frequencies up to 1, and a larger position is
/// first rounded to f32.
///
/// ```no_run
/// # use cutwater_core::{Result, Stream, TensorBuf};
/// # fn f(stream: &Stream, queries: TensorBuf, positions: TensorBuf) -> Result<TensorBuf> {
/// // A model that scales its frequencies, as Llama 3 does, changes these numbers.
/// let frequencies: Vec<f32> = (0..32).map(|pair| 10_000f32.powf(pair as f32 / -32.0)).collect();
/// let frequencies = stream.upload_tensor(&frequencies, &[32])?;
/// cutwater_kernels::Rotary::new(&frequencies.as_tensor()).eval(stream, &queries, &positions)
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "rope", alias = "RoPE")]
#[must_use]
pub struct Rotary<'a> {
    pub(crate) frequencies: &'a Tensor<'a>,
    is_interleaved: bool,
    scale: f32,
}

impl<'a> Rotary<'a> {
    /// Pairs element `i` with element `i + pairs`, as GPT-NeoX and transformers' Llama do.
    pub fn new(frequencies: &'a Tensor<'a>) -> Self {
        Self { frequencies, is_interleaved: false, scale: 1.0 }
    }

    /// Pairs element `2i` with element `2i + 1`, as GPT-J and Llama's GGUF files do.
    pub fn interleaved(self, is_interleaved: bool) -> Self {
        Self { is_interleaved, ..self }
    }

    /// Multiplies the rotated elements, as YaRN's attention factor does.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// [`run`](Self::run) into a new, contiguous tensor.
    pub fn eval(
        &self,
        stream: &Stream,
        input: &dyn AsTensor,
        positions: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let input = input.as_input();
        internal::new_output(stream, contiguous(input.layout())?, |output| {
            self.run(stream, &input, &positions.as_input(), output)
        })
    }

    /// Queues the rotation of `input` into an `output` of its shape and type.
    pub fn run(
        &self,
        stream: &Stream,
        input: &Tensor<'_>,
        positions: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.launch(stream, Pass::Forward, Some(input), positions, output)
    }

    /// [`run`](Self::run) that replaces its input.
    pub fn run_in_place(
        &self,
        stream: &Stream,
        positions: &Tensor<'_>,
        tensor: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.launch(stream, Pass::Forward, None, positions, tensor)
    }

    /// Queues the gradient of the input, from that of the output: the same rotation backwards, with
    /// the same scale.
    #[doc(alias = "backward")]
    pub fn input_gradient(
        &self,
        stream: &Stream,
        output_gradient: &Tensor<'_>,
        positions: &Tensor<'_>,
        input_gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.launch(stream, Pass::Backward, Some(output_gradient), positions, input_gradient)
    }

    /// [`input_gradient`](Self::input_gradient) into a new, contiguous tensor.
    pub fn eval_input_gradient(
        &self,
        stream: &Stream,
        output_gradient: &dyn AsTensor,
        positions: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let given = output_gradient.as_input();
        internal::new_output(stream, contiguous(given.layout())?, |gradient| {
            self.input_gradient(stream, &given, &positions.as_input(), gradient)
        })
    }

    /// [`input_gradient`](Self::input_gradient) that replaces the output's gradient.
    pub fn input_gradient_in_place(
        &self,
        stream: &Stream,
        positions: &Tensor<'_>,
        gradient: &mut TensorMut<'_>,
    ) -> Result<()> {
        self.launch(stream, Pass::Backward, None, positions, gradient)
    }

    fn launch(
        &self,
        stream: &Stream,
        pass: Pass,
        input: Option<&Tensor<'_>>,
        positions: &Tensor<'_>,
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let to = output.placement();
        let from = input.map_or(to, Tensor::placement);
        let (read, written) = match pass {
            Pass::Forward => ("the input", "the output"),
            Pass::Backward => ("the output's gradient", "the input's gradient"),
        };
        let [batch, heads, length, width] = axes(read, &from.layout)?;
        check_float(read, &from.layout)?;
        check_dtype(written, &to.layout, from.dtype())?;
        check_shape(written, &to.layout, from.layout.shape())?;
        check_index("the positions' tensor", positions.layout())?;
        let each = broadcast("the positions' tensor", positions.layout(), &[batch, length])?;
        self.check(width)?;
        internal::check_device(stream, output.memory().device())?;
        if to.layout.extent() == 0 {
            return Ok(());
        }

        let len = pack_len(self.pairs(), &[from, to]);
        let shares = if input.is_some() { width.div_ceil(2 * len) } else { self.pairs() / len };
        let sizes = [batch, heads, length, width, shares];
        let problem =
            words::<15>(&[to.layout.strides(), from.layout.strides(), each.strides(), &sizes]);
        let frequency = self.frequencies.layout().dtype();
        let kernel =
            RotaryKernel { element: to.dtype(), position: each.dtype(), frequency, len, pass };
        let device = stream.device();
        let grid = grid((batch * heads * length * shares).div_ceil(THREADS), [THREADS, 1])
            .dependent(Hardware::of(&device)?.overlaps_launches);

        let (mut arguments, own_address) = (ArgumentList::new(), output.memory().as_raw());
        arguments.push(output.memory_mut());
        match input {
            Some(input) => arguments.push(input.memory()),
            None => arguments.push(own_address),
        };
        arguments.push(positions.memory()).push(self.frequencies.memory());
        arguments.push(Self::encode(Some(self))).push(problem);
        // SAFETY: the kernel waits for earlier ones before any access. It reaches only the elements
        // of each layout, in packs to which both tensors are aligned, and a position is never an
        // index. One thread reads and writes both elements of a pair.
        unsafe { stream.launch(kernel.kernel(&device)?, grid, arguments) }
    }

    /// Refuses frequencies that do not suit heads of `width`.
    pub(crate) fn check(&self, width: usize) -> Result<()> {
        let frequencies = self.frequencies.layout();
        if !matches!(frequencies.dtype(), DType::F32 | DType::F64) {
            return Err(error!(
                Unsupported,
                "the frequencies are {frequencies}, but must be f32 or f64; `copy` converts"
            ));
        }
        match frequencies.shape() {
            &[pairs] if pairs <= width / 2 => Ok(()),
            _ => Err(error!(
                InvalidArgument,
                "the frequencies are {frequencies}; give them one axis, of at most {} for heads \
                 that are {width} wide",
                width / 2
            )),
        }
    }

    pub(crate) fn pairs(&self) -> usize {
        self.frequencies.layout().shape()[0]
    }

    /// `struct Rotation` of `rotation.cuh`. `None` has no pairs.
    pub(crate) fn encode(rotary: Option<&Self>) -> ByValue<[u64; 4]> {
        rotary.map_or(ByValue([0; 4]), |rotary| {
            let stride = rotary.frequencies.layout().strides()[0];
            let scale = rotary.scale.to_bits() as usize;
            words(&[&[stride, rotary.pairs(), rotary.is_interleaved.into(), scale]])
        })
    }
}

/// The sizes of a tensor of heads.
pub(crate) fn axes(role: &str, layout: &Layout) -> Result<[usize; 4]> {
    match *layout.shape() {
        [batch, heads, length, width] if width <= MOST_WIDTH => Ok([batch, heads, length, width]),
        _ => Err(error!(
            InvalidArgument,
            "{role} is {layout}; give it the axes [batch, heads, length, width], with a width of at \
             most {MOST_WIDTH}"
        )),
    }
}

/// The longest pack that divides `pairs`, and to which every head of these tensors is aligned.
pub(crate) fn pack_len(pairs: usize, tensors: &[Placement]) -> usize {
    tensors.iter().fold(alignment([pairs], PACK_BYTES), |len, tensor| {
        let shape = tensor.layout.shape();
        let strides = (0..3).filter(|&axis| shape[axis] > 1).map(|axis| tensor.stride(axis));
        let most = if tensor.stride(3) == 1 { PACK_BYTES / tensor.dtype().size() } else { 1 };
        alignment(strides.chain([shape[3], tensor.start]), len.min(most))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Pass {
    Forward,
    Backward,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct RotaryKernel {
    pass: Pass,
    element: DType,
    position: DType,
    frequency: DType,
    len: usize,
}

impl Variant for RotaryKernel {
    const FILES: Files = files![
        "device" / "dependent.cuh",
        "rotary" / "heads.cuh",
        "rotary" / "rotation.cuh",
        "rotary" / "rotary.cu"
    ];

    fn source(&self) -> String {
        let Self { pass, element, position, frequency, len } = self;
        let is_backward = *pass == Pass::Backward;
        format!(
            "using Element = {element};\n\
             using Position = {position};\n\
             using Frequency = {frequency};\n\
             constexpr int THREADS = {THREADS}, LEN = {len};\n\
             constexpr bool IS_BACKWARD = {is_backward};\n\
             #include \"rotary.cu\"\n"
        )
    }
}
