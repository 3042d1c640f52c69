//! Checks the layouts of attention, and decides which tensors cuDNN can take as they are.

use std::fmt;

use cutwater_core::{DType, Layout, Result, error};
use cutwater_kernels::internal::{Packing, byte_len, check_dtype, check_scores, check_shape};
use cutwater_planning::{Operand, Staging};

use crate::limits::{MOST_BYTES, check_count};

// The index, or "place", of each tensor in a call, counting the inputs and then the outputs. The
// forward passes have only the first four or five.
pub(crate) const QUERIES: usize = 0;
pub(crate) const KEYS: usize = 1;
pub(crate) const VALUES: usize = 2;
pub(crate) const OUTPUT: usize = 3;
pub(crate) const LOG_SUMS: usize = 4;
pub(crate) const OUTPUT_GRADIENT: usize = 5;
/// The indices of the gradients of the queries, the keys and the values.
pub(crate) const GRADIENTS: [usize; 3] = [6, 7, 8];
/// The tensors that have a row for each key. The others have a row for each query.
pub(crate) const BY_KEY: [usize; 4] = [KEYS, VALUES, GRADIENTS[KEYS], GRADIENTS[VALUES]];
const ROLES: [&str; 9] = [
    "the queries' tensor",
    "the keys' tensor",
    "the values' tensor",
    "the output",
    "the tensor of log sums",
    "the output's gradient",
    "the queries' gradient",
    "the keys' gradient",
    "the values' gradient",
];
/// The elements in 16 bytes.
const PACK: usize = 8;
/// The most tokens that cuDNN's kernels take at a time.
pub(crate) const TILE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    Inference,
    Training,
    Gradients,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AttentionOp {
    pub(crate) pass: Pass,
    pub(crate) is_causal: bool,
    pub(crate) dropout: Option<Probability>,
    /// The most tokens of a sequence, if they are packed.
    pub(crate) longest: Option<usize>,
}

impl AttentionOp {
    /// Whether it has neither dropout nor packed sequences.
    pub(crate) fn is_plain(&self) -> bool {
        self.dropout.is_none() && self.longest.is_none()
    }
}

/// The bits of an f32, which can be part of a plan's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Probability(u32);

impl Probability {
    pub(crate) fn new(probability: f32) -> Self {
        Self(probability.to_bits())
    }

    pub(crate) fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// Splits a call's inputs into the pass's own tensors, the dropout's seeds and the packed sequences'
/// starts.
pub(super) fn split_inputs<T: Copy>(inputs: &[Option<T>]) -> (&[Option<T>], Option<T>, Option<T>) {
    match *inputs {
        [ref own @ .., seeds, starts] => (own, seeds, starts),
        _ => (inputs, None, None),
    }
}

impl fmt::Display for AttentionOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.longest.is_some() { "packed " } else { "" })?;
        f.write_str(if self.is_causal { "causal attention" } else { "attention" })?;
        f.write_str(if self.pass == Pass::Gradients { "'s gradients" } else { "" })?;
        f.write_str(if self.dropout.is_some() { " with dropout" } else { "" })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) operation: AttentionOp,
    pub(crate) packing: Option<Packing>,
    /// Whether the mask hides anything.
    pub(crate) is_masked: bool,
    /// The caller's tensors, by their places.
    pub(crate) given: Vec<Layout>,
    /// How each of those tensors reaches cuDNN. There the log sums have a fourth axis, of size 1.
    pub(crate) tensors: Vec<Staging>,
    /// What cuDNN is told of each instead, if the sequences are packed: that it has a batch of them,
    /// each of the longest length in whole tiles.
    as_sequences: Vec<Layout>,
    pub(crate) usual_scale: f32,
}

pub(crate) fn output_shape(inputs: [&Layout; 3]) -> Result<[usize; 4]> {
    match inputs.map(Layout::shape) {
        [
            &[batch, heads, length, width],
            &[key_batch, key_heads, keys, key_width],
            &[ref same @ .., value_width],
        ] if same == [batch, key_heads, keys]
            && [key_batch, key_width] == [batch, width]
            && heads.is_multiple_of(key_heads) =>
        {
            Ok([batch, heads, length, value_width])
        }
        [queries, keys, values] => Err(error!(
            InvalidArgument,
            "the queries have shape {queries:?}, the keys {keys:?} and the values {values:?}; give \
             each the axes [batch, heads, length, width], with one batch, one width for queries and \
             keys, and the same heads and length for keys and values, whose heads divide the queries'"
        )),
    }
}

impl Problem {
    pub(crate) fn new(
        operation @ AttentionOp { is_causal, .. }: AttentionOp,
        operands: &[Operand],
        starts: Option<Layout>,
    ) -> Result<Self> {
        let [queries, keys, values] = [QUERIES, KEYS, VALUES].map(|place| &operands[place].layout);
        let (output, dtype) = (output_shape([queries, keys, values])?, queries.dtype());
        if !matches!(dtype, DType::F16 | DType::BF16) {
            return Err(error!(
                Unsupported,
                "the queries are {queries}, but must be f16 or bf16; `copy` converts"
            ));
        }
        let inputs = [queries, keys, values].map(Layout::shape);
        let shapes = inputs.into_iter().chain([&output, &output[..3], &output]).chain(inputs);
        for (place, (operand, shape)) in operands.iter().zip(shapes).enumerate() {
            check_dtype(
                ROLES[place],
                &operand.layout,
                if place == LOG_SUMS { DType::F32 } else { dtype },
            )?;
            check_shape(ROLES[place], &operand.layout, shape)?;
            check_count(ROLES[place], &operand.layout)?;
        }
        let [length, key_length] = [queries, keys].map(|layout| layout.shape()[2]);
        let reach = operation.longest.map_or(key_length, |longest| longest.min(key_length));
        check_scores([output[0], output[1], length, reach])?;
        if is_causal && length > key_length {
            return Err(error!(
                InvalidArgument,
                "the first of {length} causal queries come before all {key_length} keys; leave them out"
            ));
        }
        let packing = starts.zip(operation.longest).map(|(starts, longest)| {
            if output[0] != 1 || length != key_length {
                return Err(error!(
                    InvalidArgument,
                    "the queries are {queries} and the keys {keys}; give packed sequences a batch \
                     of 1, and the same tokens for both"
                ));
            }
            Packing::new(&starts, length, longest)
        });
        let mut problem = Self {
            operation,
            packing: packing.transpose()?,
            is_masked: is_causal && length > 1,
            given: operands.iter().map(|operand| operand.layout).collect(),
            tensors: Vec::new(),
            as_sequences: Vec::new(),
            usual_scale: (queries.shape()[3].max(1) as f32).sqrt().recip(),
        };
        problem.stage(operands).map(|()| problem)
    }

    fn stage(&mut self, operands: &[Operand]) -> Result<()> {
        let heads = operands[QUERIES].layout.shape()[1];
        let stage = |(place, &operand)| match place {
            LOG_SUMS => stage_log_sums(operand, self.operation),
            _ => stage(operand, self.operation, heads),
        };
        self.tensors = operands.iter().enumerate().map(stage).collect::<Result<_>>()?;
        let Some(Packing { sequences, longest, .. }) = self.packing else { return Ok(()) };
        if self.operation.pass == Pass::Gradients {
            self.match_gradients(operands)?;
        }
        let length = longest.next_multiple_of(TILE);
        let as_sequences = self.tensors.iter().map(Staging::layout).map(|own| {
            let (shape, strides) = (own.shape(), own.strides());
            let strides = [length.saturating_mul(strides[2]), strides[1], strides[2], 1];
            Layout::strided(own.dtype(), &[sequences, shape[1], length, shape[3]], &strides)
        });
        self.as_sequences = as_sequences.collect::<Result<_>>()?;
        Ok(())
    }

    /// Gives each packed tensor and its gradient one layout, since cuDNN starts a sequence's gradient
    /// at the tensor's own offset. 9.14 does so for all three inputs, and 9.19 still has no offsets
    /// for the queries' gradient.
    fn match_gradients(&mut self, operands: &[Operand]) -> Result<()> {
        let tensors = [QUERIES, KEYS, VALUES, OUTPUT].into_iter();
        for pair in tensors.zip(GRADIENTS.into_iter().chain([OUTPUT_GRADIENT])).map(<[_; 2]>::from)
        {
            let layouts = pair.map(|place| *self.tensors[place].layout());
            if layouts[0] == layouts[1] {
                continue;
            }
            let shape = [0, 1, 2, 3].map(|axis| layouts[0].shape()[axis]);
            let dense = dense(layouts[0].dtype(), shape, self.operation)?;
            for (place, _) in pair.into_iter().zip(layouts).filter(|(_, own)| *own != dense) {
                self.tensors[place] = Staging::through(operands[place], dense);
            }
        }
        Ok(())
    }

    /// The gradients of this problem, for tensors of the same shapes that are contiguous.
    pub(crate) fn as_contiguous_gradients(&self) -> Result<Self> {
        let places = [QUERIES, KEYS, VALUES, OUTPUT, LOG_SUMS, OUTPUT, QUERIES, KEYS, VALUES];
        let given = places.map(|place| self.given[place]).into_iter();
        let given = given.map(|own| Layout::contiguous(own.dtype(), own.shape()));
        let given = given.collect::<Result<Vec<_>>>()?;
        let operands: Vec<_> = given.iter().copied().map(Operand::aligned).collect();
        let operation = AttentionOp { pass: Pass::Gradients, ..self.operation };
        let mut problem = Self { operation, given, ..self.clone() };
        problem.stage(&operands).map(|()| problem)
    }

    /// What cuDNN is told of a tensor.
    pub(crate) fn layout(&self, place: usize) -> &Layout {
        self.as_sequences.get(place).unwrap_or(self.tensors[place].layout())
    }

    /// The batch, the heads, the query length and the key length.
    pub(crate) fn score_shape(&self) -> [usize; 4] {
        [(QUERIES, 0), (QUERIES, 1), (QUERIES, 2), (KEYS, 2)]
            .map(|(place, axis)| self.layout(place).shape()[axis])
    }

    /// The width of a tensor as cuDNN gets it, with any padding.
    pub(crate) fn width(&self, place: usize) -> usize {
        self.layout(place).shape()[3]
    }

    /// Pads a problem of one query with a second query, whose rows are zeroes in every tensor. Its
    /// results are dropped, and it adds exactly 0 to the gradients of the keys and the values.
    pub(crate) fn with_second_query(mut self) -> Result<Self> {
        for (place, tensor) in self.tensors.iter_mut().enumerate() {
            if !BY_KEY.contains(&place) {
                let (dtype, shape) = (tensor.layout().dtype(), tensor.layout().shape());
                *tensor =
                    tensor.grown_to(Layout::contiguous(dtype, &[shape[0], shape[1], 2, shape[3]])?);
            }
        }
        Ok(self)
    }
}

/// The layout of a copy. Packed sequences have each token's heads together.
fn dense(dtype: DType, shape: [usize; 4], operation: AttentionOp) -> Result<Layout> {
    let order = if operation.longest.is_some() { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    Layout::contiguous(dtype, &order.map(|axis| shape[axis]))?.permute(&order)
}

/// Decides whether a tensor needs a copy. cuDNN needs each row to be aligned to 16 bytes and a
/// multiple of 16 bytes long. Padding the rows with zeroes changes no score.
fn stage(operand: Operand, operation: AttentionOp, heads: usize) -> Result<Staging> {
    let (dtype, shape) = (operand.layout.dtype(), operand.layout.shape());
    let wider = [shape[0], shape[1], shape[2], shape[3].max(1).next_multiple_of(PACK)];
    let dense = dense(dtype, wider, operation)?;
    // The stride of an axis of size 1 is never taken, but cuDNN looks at it.
    let stride =
        |axis: usize| if shape[axis] == 1 { &dense } else { &operand.layout }.strides()[axis];
    let layout = Layout::strided(dtype, shape, &[0, 1, 2, 3].map(stride))?;
    // What no halving can bring inside the envelope has to fit it already.
    let fits = if operation.longest.is_some() {
        // A gradient's sums have its strides, but are f32 and have all the queries' heads.
        let sums =
            [shape[2].saturating_add(TILE), stride(2), heads / shape[1].max(1), size_of::<f32>()];
        stride(1) == shape[3] && sums.into_iter().fold(1, usize::saturating_mul) <= MOST_BYTES
    } else if operation.dropout.is_some() {
        byte_len(&layout) <= MOST_BYTES
    } else {
        byte_len(&Layout::strided(dtype, &shape[2..], &layout.strides()[2..])?) <= MOST_BYTES
    };
    let suits = shape == wider
        && operand.alignment >= Operand::WIDE_ALIGNMENT
        && stride(3) == 1
        && (0..3).all(|axis| stride(axis).is_multiple_of(PACK))
        && cutwater_core::internal::is_nested(&layout)
        && fits;
    Ok(if suits {
        Staging::direct(Operand { layout, ..operand })
    } else {
        Staging::through(operand, dense)
    })
}

fn stage_log_sums(operand: Operand, operation: AttentionOp) -> Result<Staging> {
    let [shape, strides] = [operand.layout.shape(), operand.layout.strides()]
        .map(|per_axis| [per_axis[0], per_axis[1], per_axis[2], 1]);
    let layout = Layout::strided(DType::F32, &shape, &strides)?;
    Ok(Staging::exactly(Operand { layout, ..operand }, dense(DType::F32, shape, operation)?))
}

#[cfg(test)]
pub(crate) mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::assert_refused;

    use super::*;

    fn dense(shape: &[usize]) -> Layout {
        Layout::contiguous(DType::BF16, shape).unwrap()
    }

    pub(crate) fn plain(pass: Pass, is_causal: bool) -> AttentionOp {
        AttentionOp { pass, is_causal, dropout: None, longest: None }
    }

    fn stage(operand: Operand) -> Result<Staging> {
        super::stage(operand, plain(Pass::Training, false), 1)
    }

    fn causal(pass: Pass, layouts: &[Layout]) -> Result<Problem> {
        let operands: Vec<_> = layouts.iter().copied().map(Operand::aligned).collect();
        Problem::new(plain(pass, true), &operands, None)
    }

    #[test]
    fn bad_layouts_are_refused_with_their_numbers() {
        let (q, k) = (dense(&[2, 6, 5, 8]), dense(&[2, 3, 7, 8]));
        let refused = |layouts: &[Layout], kind, words| {
            assert_refused(causal(Pass::Training, layouts), kind, words)
        };
        refused(
            &[q, k, dense(&[2, 3, 6, 8]), q],
            InvalidArgument,
            &["[2, 3, 7, 8]", "[2, 3, 6, 8]"],
        );
        refused(&[q, dense(&[2, 4, 7, 8]), dense(&[2, 4, 7, 8]), q], InvalidArgument, &["divide"]);
        refused(&[q, k, k, k], InvalidArgument, &["the output", "[2, 6, 5, 8]"]);
        refused(&[q, k, k, q, dense(&[2, 6, 5])], Unsupported, &["log sums", "f32"]);
        let short = dense(&[2, 3, 4, 8]);
        refused(&[q, short, short, q], InvalidArgument, &["5 causal queries", "4 keys"]);
    }

    /// The sizes are the batch, the heads, both lengths and both widths.
    pub(crate) fn sized(pass: Pass, is_causal: bool, sizes: [usize; 6]) -> Problem {
        let [batch, heads, queries, keys, width, value_width] = sizes;
        let shapes = [[queries, width], [keys, width], [keys, value_width], [queries, value_width]];
        let [q, k, v, output] = shapes.map(|[length, width]| dense(&[batch, heads, length, width]));
        let log_sums = Layout::contiguous(DType::F32, &[batch, heads, queries]).unwrap();
        let operands = [q, k, v, output, log_sums, output, q, k, v].map(Operand::aligned);
        let count = match pass {
            Pass::Inference => LOG_SUMS,
            Pass::Training => OUTPUT_GRADIENT,
            Pass::Gradients => operands.len(),
        };
        Problem::new(plain(pass, is_causal), &operands[..count], None).unwrap()
    }

    #[test]
    fn a_second_query_changes_only_what_cudnn_sees() {
        let problem = sized(Pass::Training, true, [2, 4, 1, 9, 20, 8]).with_second_query().unwrap();
        assert_eq!((problem.score_shape(), problem.is_masked), ([2, 4, 2, 9], false));
        assert_eq!(problem.layout(QUERIES).shape(), [2, 4, 2, 24]);
        assert_eq!(problem.tensors[LOG_SUMS].cropped().unwrap().shape(), [2, 4, 1, 1]);
    }

    #[test]
    fn rows_too_far_apart_for_32_bits_are_repacked() {
        let far =
            |stride| Layout::strided(DType::BF16, &[1, 1, 3, 64], &[0, 0, stride, 1]).unwrap();
        let is_direct = |stride| stage(Operand::aligned(far(stride))).unwrap().is_direct();
        assert_eq!([1 << 28, 1 << 29].map(is_direct), [true, false]);
    }

    #[test]
    fn heads_inside_tokens_need_no_copy() {
        let packed = dense(&[2, 9, 3 * 4, 64]).permute(&[0, 2, 1, 3]).unwrap();
        let one = Layout::strided(DType::BF16, &[2, 4, 9, 64], packed.strides()).unwrap();
        assert!(stage(Operand::aligned(one)).unwrap().is_direct());
        assert_eq!(
            *stage(Operand::aligned(dense(&[2, 4, 9, 20]))).unwrap().layout(),
            dense(&[2, 4, 9, 24])
        );
    }

    #[test]
    fn a_packed_tensor_and_its_gradient_get_one_layout() {
        let with_pitch = |pitch| Layout::strided(DType::BF16, &[1, 2, 33, 64], &[0, 64, pitch, 1]);
        let [narrow, wide, wider] = [128, 384, 512].map(|pitch| with_pitch(pitch).unwrap());
        let log_sums = Layout::contiguous(DType::F32, &[1, 2, 33]).unwrap();
        let starts = Layout::contiguous(DType::I32, &[4]).unwrap();
        let operation = AttentionOp { longest: Some(9), ..plain(Pass::Gradients, false) };
        for (x, dx, are_direct) in [
            (wide, wide, [true, true]),
            (narrow, wide, [true, false]),
            (wide, narrow, [false, true]),
            (wide, wider, [false, false]),
        ] {
            let operands = [x, x, x, x, log_sums, dx, dx, dx, dx].map(Operand::aligned);
            let problem = Problem::new(operation, &operands, Some(starts)).unwrap();
            for pair in [[QUERIES, 6], [KEYS, 7], [VALUES, 8], [OUTPUT, OUTPUT_GRADIENT]] {
                assert_eq!(problem.layout(pair[0]), problem.layout(pair[1]));
                assert_eq!(pair.map(|place| problem.tensors[place].is_direct()), are_direct);
            }
        }
    }

    /// Users' tuning results of format 1 have these names.
    #[test]
    fn stored_names_stay_as_they_are() {
        assert_eq!(plain(Pass::Training, false).to_string(), "attention");
        let backward = plain(Pass::Gradients, true);
        assert_eq!(backward.to_string(), "causal attention's gradients");
    }
}
