//! Activations in training. Here is the pass that applies one's gradient and sums a bias's, and
//! `product` does that inside a product.
#![allow(unsafe_code)]

mod product;
pub(crate) mod samples;

use cutwater_core::{Activation, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut};
pub use product::ActivatedProduct;

use crate::{
    Expr, Float,
    expr::gradient_function,
    map,
    tensor::{Placed, check_float, count},
    variant::{Files, Variant, files, grid},
    walk::PACK_BYTES,
};

/// The sides of a block, in threads.
const ACROSS: usize = 32;
const DOWN: usize = 8;
/// The rows that a thread loads before it uses any.
const BATCH: usize = 2;
/// The rows of a block, which leaves one sum for each of their columns.
const ROWS: usize = 64;

/// Multiplies `gradient` by the activation's slope at `pre_activation`, which has the same shape.
///
/// With `wants_sums`, and where the layouts let one pass do both, it returns a short f32 matrix
/// whose columns have the same sums as those of the result.
pub fn apply_activation_gradient(
    stream: &Stream,
    activation: Activation,
    pre_activation: &Tensor<'_>,
    gradient: &mut TensorMut<'_>,
    wants_sums: bool,
) -> Result<Option<TensorBuf>> {
    let (function, element) = (gradient_function(activation)?, gradient.layout().dtype());
    let matrices = as_matrix(pre_activation).zip(as_matrix(&gradient.as_tensor()));
    let Some(([rows, columns, input_stride], [.., stride])) = matrices.filter(|(input, own)| {
        wants_sums && input[..2] == own[..2] && pre_activation.layout().dtype() == element
    }) else {
        let in_place = match [element, pre_activation.layout().dtype()].contains(&DType::F64) {
            true => map_in_place::<f64>,
            false => map_in_place::<f32>,
        };
        return in_place(stream, function, pre_activation, gradient).map(|()| None);
    };
    let (bands, strips) = (rows.div_ceil(ROWS), columns.div_ceil(ACROSS * pack_len(element)));
    let mut sums = TensorBuf::alloc(stream, Layout::contiguous(DType::F32, &[bands, columns])?)?;
    let kernel = GradientKernel { element, function }.kernel(&stream.device())?;
    let mut written = sums.as_tensor_mut()?;
    let arguments = (
        gradient.memory_mut(),
        pre_activation.memory(),
        written.memory_mut(),
        stride,
        input_stride,
        rows,
        columns,
    );
    // SAFETY: both tensors are matrices of these sizes, whose rows are whole, aligned packs. One
    // thread writes each pack, and each sum.
    unsafe { stream.launch(kernel, grid(bands * strips, [ACROSS, DOWN]), arguments) }?;
    Ok(Some(sums))
}

fn map_in_place<T: Float>(
    stream: &Stream,
    function: &'static str,
    pre_activation: &Tensor<'_>,
    gradient: &mut TensorMut<'_>,
) -> Result<()> {
    map(stream, Expr::<T>::load(pre_activation).binary(function, Expr::previous()), gradient)
}

fn pack_len(element: DType) -> usize {
    PACK_BYTES / element.size()
}

/// The rows, the columns and the distance between rows, if the kernel can take the tensor and its
/// rows are long enough to keep a quarter of a block busy.
fn as_matrix(tensor: &Tensor<'_>) -> Option<[usize; 3]> {
    let (layout, len) = (tensor.layout(), pack_len(tensor.layout().dtype()));
    check_float("", layout).ok()?;
    let columns = *layout.shape().last().filter(|&&columns| columns >= ACROSS / 4 * len)?;
    let rows = count(layout) / columns;
    let &[stride, 1] = tensor.reshape(&[rows, columns]).ok()?.layout().strides() else {
        return None;
    };
    let is_aligned = [columns, stride, tensor.placement().start].iter().all(|at| at % len == 0);
    (rows > 0 && is_aligned).then_some([rows, columns, stride])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct GradientKernel {
    element: DType,
    /// Its name in `functions.cuh` and `quick.cuh`.
    function: &'static str,
}

impl Variant for GradientKernel {
    const FILES: Files = files![
        "expr" / "functions.cuh",
        "activation" / "quick.cuh",
        "activation" / "activation_gradient.cu"
    ];

    fn source(&self) -> String {
        let Self { element, function } = self;
        let precision = if element.size() == 2 { "quick" } else { "apply" };
        format!(
            "using Element = {element};\n\
             #define FUNCTION {precision}::{function}\n\
             constexpr int LEN = {len}, ACROSS = {ACROSS}, DOWN = {DOWN}, BATCH = {BATCH}, ROWS = {ROWS};\n\
             #include \"activation_gradient.cu\"\n",
            len = pack_len(*element),
        )
    }
}
