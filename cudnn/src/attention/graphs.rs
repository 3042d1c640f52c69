//! Attention as a graph of cuDNN's operations.
//!
//! cuDNN has a single operation for attention. But up to cuDNN 9.19 it has no causal mask, and on
//! Hopper no engine for the gradients. For those we build a graph of the separate steps, which
//! cuDNN recognises and also runs as a fused kernel. It recognises the graph by the order and the
//! types of the steps, so they must stay as they are.

use cutwater_core::{DType, Layout, Result};

use super::problem::{
    GRADIENTS, KEYS, LOG_SUMS, OUTPUT, OUTPUT_GRADIENT, Pass, Problem, QUERIES, TILE, VALUES,
};
use crate::{
    descriptor::Descriptor,
    graph::{F32, Graph, Node, Number, data_type, in_memory, packed, vector},
    sys::{
        cudnnBackendAttributeName_t as Name, cudnnBackendDescriptorType_t as Kind,
        cudnnDataType_t as Type, cudnnPointwiseMode_t as Function,
        cudnnReduceTensorOp_t as Reduction,
    },
};

const ADD: Function = Function::CUDNN_POINTWISE_ADD;
const SUBTRACT: Function = Function::CUDNN_POINTWISE_SUB;
const MULTIPLY: Function = Function::CUDNN_POINTWISE_MUL;
const EXP: Function = Function::CUDNN_POINTWISE_EXP;
const SUM: Reduction = Reduction::CUDNN_REDUCE_TENSOR_ADD;
const INTEGER: Type = Type::CUDNN_DATA_INT32;
const BOOLEAN: Type = Type::CUDNN_DATA_BOOLEAN;

// The places of the tensors that only some graphs have. They come after any scratch tensors.
pub(super) const SEED_AND_OFFSET: [usize; 2] = [20, 21];
/// The lengths of packed sequences, as their queries' and as their keys'.
pub(super) const LENGTHS: [usize; 2] = [22, 23];
/// From here on, where those sequences start in each of the call's tensors.
pub(super) const FIRST_OFFSETS: usize = 24;

/// What m, n and k count in each kind of product: `QUERIES`, `KEYS` or a width.
type Sizes = [Option<usize>; 3];
const SCORES: Sizes = [Some(QUERIES), Some(KEYS), None];
const OVER_KEYS: Sizes = [Some(QUERIES), None, Some(KEYS)];
const OVER_QUERIES: Sizes = [Some(KEYS), None, Some(QUERIES)];

/// A tensor that the graph needs besides the call's.
pub(super) struct Scratch {
    layout: Layout,
    /// The place of the tensor whose offsets it has, if the sequences are packed.
    like: usize,
    /// How many f32 it takes.
    pub(super) len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// cuDNN's single operation. It serves only the forward pass with no mask.
    Native,
    /// A graph of the separate steps: products, mask and softmax.
    Composite,
    /// Like `Composite`, but the queries' gradient is summed in a fixed order, so that it is the
    /// same in every run. That takes a workspace as large as the scores.
    Deterministic,
}

impl Form {
    /// They are numbered after the call's tensors: each row's mean gradient, the sums of the queries'
    /// gradient unless they are `Deterministic`, and for packed groups of heads each head's part of
    /// the keys' and the values' gradients.
    pub(super) fn scratch(self, problem: &Problem) -> Result<Vec<Scratch>> {
        if problem.operation.pass != Pass::Gradients {
            return Ok(Vec::new());
        }
        let [batch, heads, length, _] = problem.score_shape();
        let group = heads / problem.layout(KEYS).shape()[1];
        let mut places = vec![LOG_SUMS];
        places.extend((self == Self::Composite).then_some(GRADIENTS[QUERIES]));
        places.extend(GRADIENTS[KEYS..].iter().filter(|_| problem.packing.is_some() && group > 1));
        let scratch = |like: usize| {
            let (own, shape) = (problem.layout(like), [batch, heads, length, problem.width(like)]);
            let Some(packing) = problem.packing else {
                let layout = Layout::contiguous(DType::F32, &shape)?;
                return Ok(Scratch { layout, like, len: layout.extent() });
            };
            // cuDNN itself multiplies the keys' offsets by the size of a group.
            let (dtype, spread) =
                if like > GRADIENTS[QUERIES] { (own.dtype(), group) } else { (DType::F32, 1) };
            let strides = own.strides();
            let strides = [strides[0] * spread, strides[1], strides[2] * spread, 1];
            let len = (packing.tokens + TILE) * strides[2];
            Ok(Scratch { layout: Layout::strided(dtype, &shape, &strides)?, like, len })
        };
        places.into_iter().map(scratch).collect()
    }

    pub(super) fn describe(self, problem: &Problem) -> Result<Graph> {
        let mut graph = Graph::default();
        let (scale, scratch) = (graph.number(Number::Given)?, self.scratch(problem)?);
        let (mut lengths, mut offsets) = (Vec::new(), Vec::new());
        if let Some(packing) = problem.packing {
            for place in LENGTHS {
                lengths.push(vector(place, INTEGER, packing.sequences)?);
            }
            for place in FIRST_OFFSETS..FIRST_OFFSETS + problem.tensors.len() {
                offsets.push(vector(place, Type::CUDNN_DATA_INT64, packing.sequences + 1)?);
            }
        }
        let mut builder = Builder { graph, problem, scale, scratch, lengths, offsets };
        match (self, problem.operation.pass) {
            (Self::Native, _) => builder.native(),
            (_, Pass::Gradients) => builder.gradients(),
            _ => builder.forward(),
        }?;
        Ok(builder.graph)
    }
}

struct Builder<'a> {
    graph: Graph,
    problem: &'a Problem,
    scale: Node,
    scratch: Vec<Scratch>,
    /// These two are empty unless the sequences are packed.
    lengths: Vec<Node>,
    offsets: Vec<Node>,
}

impl Builder<'_> {
    /// The tensor at `place`, with the offsets of the one at `like` if there are any.
    fn node(&self, place: usize, layout: &Layout, like: usize) -> Result<Node> {
        match self.offsets.get(like) {
            Some(offsets) => packed(place, layout, offsets),
            None => in_memory(place, layout),
        }
    }

    fn tensor(&self, place: usize) -> Result<Node> {
        self.node(place, self.problem.layout(place), place)
    }

    fn transposed(&self, place: usize) -> Result<Node> {
        self.node(place, &self.problem.layout(place).permute(&[0, 1, 3, 2])?, place)
    }

    /// The scratch tensor that goes with the one at `place`, if there is one.
    fn scratch(&self, place: usize) -> Result<Option<Node>> {
        let mut all = (self.problem.tensors.len()..).zip(&self.scratch);
        let found = all.find(|(_, scratch)| scratch.like == place);
        found.map(|(own, scratch)| self.node(own, &scratch.layout, place)).transpose()
    }

    fn multiply(&mut self, factors: [&Node; 2], output: Node, sizes: Sizes) -> Result<Node> {
        self.graph.multiply(factors, output, sizes.map(|rows| self.lengths.get(rows?)))
    }

    fn half(&self) -> Result<Type> {
        data_type(self.problem.layout(QUERIES).dtype())
    }

    /// A virtual tensor `[batch, heads, length, width]`. `rows` is `QUERIES` or `KEYS`, and says
    /// whose length it has.
    fn virtual_tensor(&mut self, dtype: Type, rows: usize, width: usize) -> Result<Node> {
        let [batch, heads, ..] = self.problem.score_shape();
        let length = self.problem.layout(rows).shape()[2];
        self.graph
            .virtual_tensor(dtype, &Layout::contiguous(DType::F32, &[batch, heads, length, width])?)
    }

    fn like_scores(&mut self, dtype: Type) -> Result<Node> {
        self.virtual_tensor(dtype, QUERIES, self.problem.score_shape()[3])
    }

    fn native(&mut self) -> Result<()> {
        let names = [
            Name::CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,
            Name::CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
            Name::CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
            Name::CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
            Name::CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC,
        ];
        let nodes = (0..self.problem.tensors.len())
            .map(|place| self.tensor(place))
            .collect::<Result<Vec<_>>>()?;
        let scale = (Name::CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, &self.scale);
        let operation = Descriptor::new(Kind::CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)?;
        self.graph.add(operation, names.into_iter().zip(&nodes).chain([scale]))
    }

    fn scores(&mut self, queries: &Node, keys: &Node) -> Result<Node> {
        let products = self.like_scores(F32)?;
        let products = self.multiply([queries, keys], products, SCORES)?;
        self.graph.map(MULTIPLY, &[&products, &self.scale], None)
    }

    /// The query and the key of each score.
    fn positions(&mut self, scores: &Node, precision: Type) -> Result<[Node; 2]> {
        let mut position = |axis: i64| {
            let function = Graph::function(Function::CUDNN_POINTWISE_GEN_INDEX, precision)?;
            let function = function.set(Name::CUDNN_ATTR_POINTWISE_AXIS, &[axis])?;
            let positions = self.like_scores(INTEGER)?;
            self.graph.apply(function, &[scores], positions)
        };
        Ok([position(2)?, position(3)?])
    }

    /// Applies a function to two operands, in the type of its result.
    fn combine(&mut self, function: Function, dtype: Type, inputs: [&Node; 2]) -> Result<Node> {
        let result = self.like_scores(dtype)?;
        self.graph.apply(Graph::function(function, dtype)?, &inputs, result)
    }

    fn hide(&mut self, scores: &Node, is_seen: &Node) -> Result<Node> {
        let hidden = self.graph.number(Number::F32(f32::NEG_INFINITY))?;
        self.graph.map(Function::CUDNN_POINTWISE_BINARY_SELECT, &[scores, &hidden, is_seen], None)
    }

    fn masked(&mut self, mut scores: Node) -> Result<Node> {
        if let [queries, keys] = &self.lengths.clone()[..] {
            let [query, key] = self.positions(&scores, INTEGER)?;
            let is_query =
                self.combine(Function::CUDNN_POINTWISE_CMP_LT, BOOLEAN, [&query, queries])?;
            let is_key = self.combine(Function::CUDNN_POINTWISE_CMP_LT, BOOLEAN, [&key, keys])?;
            let is_seen =
                self.combine(Function::CUDNN_POINTWISE_LOGICAL_AND, BOOLEAN, [&is_query, &is_key])?;
            scores = self.hide(&scores, &is_seen)?;
        }
        if !self.problem.is_masked {
            return Ok(scores);
        }
        let [mut query, key] = self.positions(&scores, F32)?;
        let [.., queries, keys] = self.problem.score_shape();
        for (function, length) in
            [(ADD, keys), (SUBTRACT, queries)].into_iter().filter(|_| queries != keys)
        {
            let length = self.graph.number(Number::I32(length as i32))?;
            query = self.combine(function, INTEGER, [&query, &length])?;
        }
        let is_seen = self.combine(Function::CUDNN_POINTWISE_CMP_GE, BOOLEAN, [&query, &key])?;
        self.hide(&scores, &is_seen)
    }

    /// The share of the weights that dropout keeps.
    fn kept_share(&self) -> f32 {
        self.problem.operation.dropout.map_or(1.0, |dropped| 1.0 - dropped.get())
    }

    /// Dropout's mask of ones and zeroes, and the factor of the weights that it keeps.
    fn dropout(&mut self) -> Result<[Node; 2]> {
        let [seed, offset] = SEED_AND_OFFSET.map(|place| vector(place, Type::CUDNN_DATA_INT64, 1));
        let (share, mask) = (self.kept_share(), self.like_scores(F32)?);
        let mask = self.graph.bernoulli(share, [&seed?, &offset?], mask)?;
        Ok([mask, self.graph.number(Number::F32(share.recip()))?])
    }

    fn times<'n>(
        &mut self,
        node: Node,
        factors: impl IntoIterator<Item = &'n Node>,
    ) -> Result<Node> {
        let times = |node, factor| self.graph.map(MULTIPLY, &[&node, factor], None);
        factors.into_iter().try_fold(node, times)
    }

    fn reduce_rows(&mut self, reduction: Reduction, input: &Node) -> Result<Node> {
        let output = self.virtual_tensor(F32, QUERIES, 1)?;
        self.graph.reduce(reduction, input, output)
    }

    fn forward(&mut self) -> Result<()> {
        let scores = self.scores(&self.tensor(QUERIES)?, &self.transposed(KEYS)?)?;
        let scores = self.masked(scores)?;
        let top = self.reduce_rows(Reduction::CUDNN_REDUCE_TENSOR_MAX, &scores)?;
        let lowered = self.graph.map(SUBTRACT, &[&scores, &top], None)?;
        let powers = self.graph.map(EXP, &[&lowered], None)?;
        let sum = self.reduce_rows(SUM, &powers)?;
        let logarithm = self.graph.map(Function::CUDNN_POINTWISE_LOG, &[&sum], None)?;
        let log_sums = (self.problem.operation.pass == Pass::Training)
            .then(|| self.tensor(LOG_SUMS))
            .transpose()?;
        self.graph.map(ADD, &[&top, &logarithm], log_sums)?;
        let (divide, rounded) =
            (Function::CUDNN_POINTWISE_DIV, Some(self.like_scores(self.half()?)?));
        let weights = if self.problem.operation.dropout.is_some() {
            let weights = self.graph.map(divide, &[&powers, &sum], None)?;
            let [mask, factor] = self.dropout()?;
            let kept = self.times(weights, [&mask])?;
            self.graph.map(MULTIPLY, &[&kept, &factor], rounded)
        } else {
            self.graph.map(divide, &[&powers, &sum], rounded)
        }?;
        self.multiply([&weights, &self.tensor(VALUES)?], self.tensor(OUTPUT)?, OVER_KEYS).map(drop)
    }

    fn gradients(&mut self) -> Result<()> {
        let (queries, keys) = (self.tensor(QUERIES)?, self.transposed(KEYS)?);
        let upstream = self.tensor(OUTPUT_GRADIENT)?;
        let dropout = self.problem.operation.dropout.map(|_| self.dropout()).transpose()?;
        let (mask, factor) = dropout.as_ref().map(|[mask, factor]| (mask, factor)).unzip();

        // The mean of each row's gradients, weighted as the values were.
        let products = self.virtual_tensor(F32, QUERIES, upstream.layout.shape()[3])?;
        let products =
            self.graph.map(MULTIPLY, &[&upstream, &self.tensor(OUTPUT)?], Some(products))?;
        let mean = self.reduce_rows(SUM, &products)?;
        let share = self.graph.number(Number::F32(self.kept_share()))?;
        let mean = self.graph.map(MULTIPLY, &[&mean, &share], self.scratch(LOG_SUMS)?)?;

        let scores = self.scores(&queries, &keys)?;
        let lowered = self.graph.map(SUBTRACT, &[&scores, &self.tensor(LOG_SUMS)?], None)?;
        let lowered = self.masked(lowered)?;
        let weights = self.graph.map(EXP, &[&lowered], None)?;
        let kept = self.times(weights.clone(), mask.into_iter().chain(factor))?;
        self.gather_for_keys(&kept, &upstream, GRADIENTS[VALUES])?;

        let of_weights = self.like_scores(F32)?;
        let of_weights =
            self.multiply([&upstream, &self.transposed(VALUES)?], of_weights, SCORES)?;
        let of_weights = self.times(of_weights, mask)?;
        let centred = self.graph.map(SUBTRACT, &[&of_weights, &mean], None)?;
        let scale = self.scale.clone();
        let of_products =
            self.times(centred, [&weights].into_iter().chain(factor).chain([&scale]))?;
        self.gather_for_keys(&of_products, &queries, GRADIENTS[KEYS])?;

        let (keys, of_queries) =
            (self.graph.transpose(&keys, F32)?, self.tensor(GRADIENTS[QUERIES])?);
        let Some(sums) = self.scratch(GRADIENTS[QUERIES])? else {
            return self.multiply([&of_products, &keys], of_queries, OVER_KEYS).map(drop);
        };
        let sums = self.multiply([&of_products, &keys], sums, OVER_KEYS)?;
        self.graph.map(Function::CUDNN_POINTWISE_IDENTITY, &[&sums], Some(of_queries)).map(drop)
    }

    /// `scoresᵀ × rows` into the tensor at `place`, summed over the heads that share a key head.
    fn gather_for_keys(&mut self, scores: &Node, rows: &Node, place: usize) -> Result<()> {
        let (by_key, output) = (self.graph.transpose(scores, self.half()?)?, self.tensor(place)?);
        if output.layout.shape()[1] == self.problem.score_shape()[1] {
            return self.multiply([&by_key, rows], output, OVER_QUERIES).map(drop);
        }
        let by_head = match self.scratch(place)? {
            Some(by_head) => by_head,
            None => self.virtual_tensor(self.half()?, KEYS, output.layout.shape()[3])?,
        };
        let by_head = self.multiply([&by_key, rows], by_head, OVER_QUERIES)?;
        self.graph.reduce(SUM, &by_head, output).map(drop)
    }
}
