//! Describes operations to cuDNN, as a graph of tensors.

use std::sync::Arc;

use cutwater_core::{DType, Layout, Result, error};
use cutwater_planning::Operand;

use crate::{
    descriptor::{Descriptor, Flag},
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnDataType_t as Type, cudnnPointwiseMode_t as Function,
        cudnnReduceTensorOp_t as Reduction, cudnnRngDistribution_t as Distribution,
    },
};

/// cuDNN keeps each size and stride in 32 bits, whatever its interface says.
const LARGEST: usize = i32::MAX as usize;
pub(crate) const F32: Type = Type::CUDNN_DATA_FLOAT;
/// Each tensor of a graph has an ID. That of a tensor in memory is its index in the call. Virtual
/// tensors and numbers get IDs above this one.
const FIRST_OTHER: i64 = 100;

pub(crate) fn integers(values: impl IntoIterator<Item = usize>) -> Vec<i64> {
    values.into_iter().map(|value| value as i64).collect()
}

pub(crate) fn data_type(dtype: DType) -> Result<Type> {
    match dtype {
        DType::F16 => Ok(Type::CUDNN_DATA_HALF),
        DType::BF16 => Ok(Type::CUDNN_DATA_BFLOAT16),
        DType::F32 => Ok(F32),
        other => Err(error!(Unsupported, "cuDNN is given only f32, f16 and bf16, not {other}")),
    }
}

/// A tensor of a graph.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    descriptor: Arc<Descriptor>,
    /// Its shape and strides.
    pub(crate) layout: Layout,
    /// If it holds packed sequences, the tensor of where each starts.
    offsets: Option<Arc<Descriptor>>,
}

/// A number that the host passes at each run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    F32(f32),
    I32(i32),
    /// The one f32 that may differ from run to run.
    Given,
}

#[derive(Debug, Default)]
pub(crate) struct Graph {
    pub(crate) operations: Vec<Arc<Descriptor>>,
    pub(crate) numbers: Vec<(i64, Number)>,
    others: i64,
}

fn node(id: i64, dtype: Type, layout: &Layout, flag: Option<Name>) -> Result<Node> {
    packed_node(id, dtype, layout, flag, None)
}

fn packed_node(
    id: i64,
    dtype: Type,
    layout: &Layout,
    flag: Option<Name>,
    offsets: Option<Arc<Descriptor>>,
) -> Result<Node> {
    let descriptor = Descriptor::new(Kind::CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
        .set(Name::CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id])?
        .set(Name::CUDNN_ATTR_TENSOR_DATA_TYPE, &[dtype])?
        .set(Name::CUDNN_ATTR_TENSOR_DIMENSIONS, &integers(layout.shape().iter().copied()))?
        .set(Name::CUDNN_ATTR_TENSOR_STRIDES, &integers(layout.strides().iter().copied()))?
        .set(Name::CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[Operand::WIDE_ALIGNMENT as i64])?;
    let descriptor = flag
        .into_iter()
        .try_fold(descriptor, |descriptor, flag| descriptor.set(flag, &[Flag::YES]))?;
    let descriptor = offsets.iter().try_fold(descriptor, |descriptor, offsets| {
        descriptor.set_part(Name::CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, offsets)
    })?;
    Ok(Node { descriptor: descriptor.into_part()?, layout: *layout, offsets })
}

/// A dense vector of integers in GPU memory, which has the index `place` in the call.
pub(crate) fn vector(place: usize, dtype: Type, len: usize) -> Result<Node> {
    node(place as i64, dtype, &Layout::contiguous(DType::F32, &[len, 1, 1, 1])?, None)
}

/// As [`in_memory`], but each position on the first axis starts where `offsets` says, in elements.
pub(crate) fn packed(place: usize, layout: &Layout, offsets: &Node) -> Result<Node> {
    let offsets = Some(offsets.descriptor.clone());
    packed_node(place as i64, data_type(layout.dtype())?, layout, None, offsets)
}

/// A tensor in GPU memory, which has the index `place` in the call. It is f32, f16 or bf16.
pub(crate) fn in_memory(place: usize, layout: &Layout) -> Result<Node> {
    if layout.extent() > LARGEST {
        return Err(error!(
            Unsupported,
            "a repacked tensor would have more than {LARGEST} elements"
        ));
    }
    node(place as i64, data_type(layout.dtype())?, layout, None)
}

impl Graph {
    fn next_id(&mut self) -> i64 {
        self.others += 1;
        FIRST_OTHER + self.others
    }

    /// A tensor that only carries one operation's result to another, and for which we supply no
    /// memory. It has the shape and strides of `like`, whose type is ignored.
    pub(crate) fn virtual_tensor(&mut self, dtype: Type, like: &Layout) -> Result<Node> {
        node(self.next_id(), dtype, like, Some(Name::CUDNN_ATTR_TENSOR_IS_VIRTUAL))
    }

    /// A number that is passed by value, as a tensor of shape `[1, 1, 1, 1]`.
    pub(crate) fn number(&mut self, number: Number) -> Result<Node> {
        let dtype = if matches!(number, Number::I32(_)) { Type::CUDNN_DATA_INT32 } else { F32 };
        let id = self.next_id();
        self.numbers.push((id, number));
        let single = Layout::contiguous(DType::F32, &[1; 4])?;
        node(id, dtype, &single, Some(Name::CUDNN_ATTR_TENSOR_IS_BY_VALUE))
    }

    /// Adds an operation, which has all its attributes but its tensors.
    pub(crate) fn add<'a>(
        &mut self,
        operation: Descriptor,
        tensors: impl IntoIterator<Item = (Name, &'a Node)>,
    ) -> Result<()> {
        let set = |operation: Descriptor, (name, node): (_, &Node)| {
            operation.set_part(name, &node.descriptor)
        };
        self.operations.push(tensors.into_iter().try_fold(operation, set)?.into_part()?);
        Ok(())
    }

    /// The settings of an elementwise function that is computed in `precision`.
    pub(crate) fn function(function: Function, precision: Type) -> Result<Descriptor> {
        Descriptor::new(Kind::CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
            .set(Name::CUDNN_ATTR_POINTWISE_MODE, &[function])?
            .set(Name::CUDNN_ATTR_POINTWISE_MATH_PREC, &[precision])
    }

    /// Applies a `function` to up to three inputs.
    pub(crate) fn apply(
        &mut self,
        function: Descriptor,
        inputs: &[&Node],
        output: Node,
    ) -> Result<Node> {
        let operation = Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &function.into_part()?)?;
        let names = [
            Name::CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
            Name::CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
            Name::CUDNN_ATTR_OPERATION_POINTWISE_TDESC,
        ];
        let tensors = names.into_iter().zip(inputs.iter().copied());
        self.add(
            operation,
            tensors.chain([(Name::CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &output)]),
        )?;
        Ok(output)
    }

    /// Applies an elementwise function in f32. The result goes to `output`, or else to a new
    /// virtual f32 tensor shaped like the first input.
    pub(crate) fn map(
        &mut self,
        function: Function,
        inputs: &[&Node],
        output: Option<Node>,
    ) -> Result<Node> {
        let output = output.map_or_else(|| self.virtual_tensor(F32, &inputs[0].layout), Ok)?;
        self.apply(Self::function(function, F32)?, inputs, output)
    }

    /// Reduces along the axes that are shorter in `output`.
    pub(crate) fn reduce(
        &mut self,
        reduction: Reduction,
        input: &Node,
        output: Node,
    ) -> Result<Node> {
        let settings = Descriptor::new(Kind::CUDNN_BACKEND_REDUCTION_DESCRIPTOR)?
            .set(Name::CUDNN_ATTR_REDUCTION_OPERATOR, &[reduction])?
            .set(Name::CUDNN_ATTR_REDUCTION_COMP_TYPE, &[F32])?;
        let operation = Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_OPERATION_REDUCTION_DESC, &settings.into_part()?)?;
        let tensors = [
            (Name::CUDNN_ATTR_OPERATION_REDUCTION_XDESC, input),
            (Name::CUDNN_ATTR_OPERATION_REDUCTION_YDESC, &output),
        ];
        self.add(operation, tensors).map(|()| output)
    }

    /// `sizes` may have vectors that give m, n and k for each position on the first axis.
    pub(crate) fn multiply(
        &mut self,
        [left, right]: [&Node; 2],
        output: Node,
        sizes: [Option<&Node>; 3],
    ) -> Result<Node> {
        let settings = Descriptor::new(Kind::CUDNN_BACKEND_MATMUL_DESCRIPTOR)?
            .set(Name::CUDNN_ATTR_MATMUL_COMP_TYPE, &[F32])?;
        let operation = Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_OPERATION_MATMUL_DESC, &settings.into_part()?)?;
        let tensors = [
            (Name::CUDNN_ATTR_OPERATION_MATMUL_ADESC, left),
            (Name::CUDNN_ATTR_OPERATION_MATMUL_BDESC, right),
            (Name::CUDNN_ATTR_OPERATION_MATMUL_CDESC, &output),
        ];
        let names = [
            Name::CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC,
            Name::CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC,
            Name::CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC,
        ];
        let sizes = names.into_iter().zip(sizes).filter_map(|(name, size)| Some((name, size?)));
        self.add(operation, tensors.into_iter().chain(sizes)).map(|()| output)
    }

    /// Sets each element of `output` to 1 with this probability, and otherwise to 0.
    pub(crate) fn bernoulli(
        &mut self,
        probability: f32,
        [seed, offset]: [&Node; 2],
        output: Node,
    ) -> Result<Node> {
        let settings = Descriptor::new(Kind::CUDNN_BACKEND_RNG_DESCRIPTOR)?
            .set(
                Name::CUDNN_ATTR_RNG_DISTRIBUTION,
                &[Distribution::CUDNN_RNG_DISTRIBUTION_BERNOULLI],
            )?
            .set(Name::CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, &[f64::from(probability)])?;
        let operation = Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)?
            .set_part(Name::CUDNN_ATTR_OPERATION_RNG_DESC, &settings.into_part()?)?;
        let tensors = [
            (Name::CUDNN_ATTR_OPERATION_RNG_SEED, seed),
            (Name::CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset),
            (Name::CUDNN_ATTR_OPERATION_RNG_YDESC, &output),
        ];
        self.add(operation, tensors).map(|()| output)
    }

    /// A virtual tensor that is `input` with the last two of its four axes exchanged.
    pub(crate) fn transpose(&mut self, input: &Node, dtype: Type) -> Result<Node> {
        let (layout, flag) =
            (input.layout.permute(&[0, 1, 3, 2])?, Name::CUDNN_ATTR_TENSOR_IS_VIRTUAL);
        let output =
            packed_node(self.next_id(), dtype, &layout, Some(flag), input.offsets.clone())?;
        let tensors = [
            (Name::CUDNN_ATTR_OPERATION_RESHAPE_XDESC, input),
            (Name::CUDNN_ATTR_OPERATION_RESHAPE_YDESC, &output),
        ];
        self.add(Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)?, tensors)?;
        Ok(output)
    }
}
