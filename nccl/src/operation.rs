//! What a rank can do with the others.
#![allow(unsafe_code)]

use std::{ffi::c_void, fmt, ptr};

use cutwater_core::{
    Access, DType, Result, Scalar, Slice, error,
    sys::{CUdeviceptr, CUstream},
};

use crate::{
    status::call,
    sys::{ncclComm_t, ncclDataType_t as Type, ncclRedOp_t},
};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ncclRedOp_t")]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// Their sum over the number of ranks.
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    AllReduce(Reduction),
    AllGather,
    ReduceScatter(Reduction),
    Reduce(Reduction, usize),
    Broadcast(usize),
    Send(usize),
    Receive(usize),
}

/// An operation without its borrows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) kind: Kind,
    pub(crate) dtype: DType,
    /// The address and the length in bytes of what is read and of what is written.
    source: (CUdeviceptr, usize),
    target: (CUdeviceptr, usize),
}

/// One operation on borrowed memory, for [`Communicator::run`](crate::Communicator::run).
#[derive(Debug)]
#[must_use = "an operation does nothing until it is run"]
pub struct Operation<'a> {
    step: Step,
    pub(crate) accesses: [Option<Access<'a>>; 2],
    held: DType,
}

impl<'a> Operation<'a> {
    fn new<T: Scalar>(
        kind: Kind,
        source: Option<&'a Slice<T>>,
        target: Option<&'a mut Slice<T>>,
    ) -> Self {
        let span = |slice: &Slice<T>| (slice.as_raw(), slice.byte_len());
        let (read, written) = (source.map(span), target.as_deref().map(span));
        let [source_span, target_span] =
            [read.or(written), written.or(read)].map(Option::unwrap_or_default);
        let step = Step { kind, dtype: T::DTYPE, source: source_span, target: target_span };
        Self { step, accesses: [source.map(Slice::read), target.map(Slice::write)], held: T::DTYPE }
    }

    /// Replaces each element with the reduction of all ranks' elements at its place.
    #[doc(alias = "ncclAllReduce")]
    pub fn all_reduce<T: Scalar>(memory: &'a mut Slice<T>, reduction: Reduction) -> Self {
        Self::new(Kind::AllReduce(reduction), None, Some(memory))
    }

    /// Fills `whole` with every rank's `part`, in the order of the ranks.
    #[doc(alias = "ncclAllGather")]
    pub fn all_gather<T: Scalar>(part: &'a Slice<T>, whole: &'a mut Slice<T>) -> Self {
        Self::new(Kind::AllGather, Some(part), Some(whole))
    }

    /// Reduces all ranks' `whole`, and gives each rank its `part` of the result.
    #[doc(alias = "ncclReduceScatter")]
    pub fn reduce_scatter<T: Scalar>(
        whole: &'a Slice<T>,
        part: &'a mut Slice<T>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::ReduceScatter(reduction), Some(whole), Some(part))
    }

    /// [`all_gather`](Self::all_gather) of the part that lies at this rank's place in `whole`.
    pub fn all_gather_in_place<T: Scalar>(whole: &'a mut Slice<T>) -> Self {
        Self::new(Kind::AllGather, None, Some(whole))
    }

    /// [`reduce_scatter`](Self::reduce_scatter) into the part that lies at this rank's place in
    /// `whole`. The other parts keep their values.
    pub fn reduce_scatter_in_place<T: Scalar>(
        whole: &'a mut Slice<T>,
        reduction: Reduction,
    ) -> Self {
        Self::new(Kind::ReduceScatter(reduction), None, Some(whole))
    }

    /// Reduces all ranks' `source` into the `target` of `root`. The others need no target, and one
    /// that they give keeps its values.
    #[doc(alias = "ncclReduce")]
    pub fn reduce<T: Scalar>(
        source: &'a Slice<T>,
        target: Option<&'a mut Slice<T>>,
        reduction: Reduction,
        root: usize,
    ) -> Self {
        Self::new(Kind::Reduce(reduction, root), Some(source), target)
    }

    /// [`reduce`](Self::reduce) into the `memory` of `root`. That of the others keeps its values.
    pub fn reduce_in_place<T: Scalar>(
        memory: &'a mut Slice<T>,
        reduction: Reduction,
        root: usize,
    ) -> Self {
        Self::new(Kind::Reduce(reduction, root), None, Some(memory))
    }

    /// Gives every rank the elements of `root`.
    #[doc(alias = "ncclBroadcast")]
    pub fn broadcast<T: Scalar>(memory: &'a mut Slice<T>, root: usize) -> Self {
        Self::new(Kind::Broadcast(root), None, Some(memory))
    }

    /// Sends to a rank that receives as many elements.
    #[doc(alias = "ncclSend")]
    pub fn send<T: Scalar>(memory: &'a Slice<T>, to: usize) -> Self {
        Self::new(Kind::Send(to), Some(memory), None)
    }

    /// Receives from a rank that sends as many elements.
    #[doc(alias = "ncclRecv")]
    pub fn receive<T: Scalar>(memory: &'a mut Slice<T>, from: usize) -> Self {
        Self::new(Kind::Receive(from), None, Some(memory))
    }

    /// Takes untyped bytes (`u8`) as elements of this type.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { step: Step { dtype, ..self.step }, ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.step.len() == 0
    }

    /// What `rank` has to issue, after all that one rank can check alone.
    pub(crate) fn step(&self, rank: usize, ranks: usize) -> Result<Step> {
        let Step { dtype, source, target, .. } = self.step;
        let is_whole = |(address, bytes): (CUdeviceptr, usize)| {
            (address as usize | bytes).is_multiple_of(dtype.size())
        };
        if ![dtype, DType::U8].contains(&self.held) || !is_whole(source) || !is_whole(target) {
            return Err(error!(
                InvalidArgument,
                "{} bytes of {} at {:#x} are not elements of {dtype}; pass whole, aligned ones, as \
                 that type or as u8",
                target.1,
                self.held,
                target.0
            ));
        }
        let step = match (self.step.kind, &self.accesses) {
            (_, [None, _]) => self.step.in_place(rank, ranks),
            (Kind::Reduce(_, root), [_, None]) if root == rank => {
                return Err(error!(
                    InvalidArgument,
                    "cannot {}, since that rank gave no target; give one, or reduce in place",
                    self.step
                ));
            }
            _ => self.step,
        };
        step.check(ranks).map(|()| step)
    }
}

impl Step {
    /// How many elements each rank gives or gets, which is what NCCL counts.
    pub(crate) fn len(&self) -> usize {
        self.source.1.min(self.target.1) / self.dtype.size()
    }

    /// Narrows the part of a step that has one slice for both part and whole.
    fn in_place(self, rank: usize, ranks: usize) -> Self {
        let bytes = self.len() / ranks * self.dtype.size();
        let part = (self.target.0 + (rank * bytes) as u64, bytes);
        match self.kind {
            Kind::AllGather => Self { source: part, ..self },
            Kind::ReduceScatter(_) => Self { target: part, ..self },
            _ => self,
        }
    }

    fn check(&self, ranks: usize) -> Result<()> {
        let [part, whole] = match self.kind {
            Kind::Reduce(_, rank) | Kind::Broadcast(rank) | Kind::Send(rank) | Kind::Receive(rank) if rank >= ranks => {
                return Err(error!(
                    InvalidArgument,
                    "cannot {self}, with {ranks} ranks; count them from 0"
                ));
            }
            Kind::Reduce(..) if self.source.1 != self.target.1 => {
                let [source, target] = [self.source.1, self.target.1].map(|bytes| bytes / self.dtype.size());
                return Err(error!(
                    InvalidArgument,
                    "cannot reduce {source} elements into {target}; give the target the source's length"
                ));
            }
            Kind::AllReduce(_) | Kind::Reduce(..) => return self.number_type().map(drop),
            Kind::AllGather => [self.source.1, self.target.1],
            Kind::ReduceScatter(_) => self.number_type().map(|_| [self.target.1, self.source.1])?,
            _ => return Ok(()),
        }
        .map(|bytes| bytes / self.dtype.size());
        if part.checked_mul(ranks) == Some(whole) {
            return Ok(());
        }
        Err(error!(
            InvalidArgument,
            "the whole has {whole} elements and the part {part}; give the whole one part for each of \
             the {ranks} ranks"
        ))
    }

    fn number_type(&self) -> Result<Type> {
        Ok(match self.dtype {
            DType::I8 => Type::ncclInt8,
            DType::U8 => Type::ncclUint8,
            DType::I32 => Type::ncclInt32,
            DType::U32 => Type::ncclUint32,
            DType::I64 => Type::ncclInt64,
            DType::U64 => Type::ncclUint64,
            DType::F16 => Type::ncclFloat16,
            DType::BF16 => Type::ncclBfloat16,
            DType::F32 => Type::ncclFloat32,
            DType::F64 => Type::ncclFloat64,
            _ => {
                return Err(error!(
                    Unsupported,
                    "cannot {self}, since NCCL has no arithmetic for that type; convert it"
                ));
            }
        })
    }

    /// # Safety
    ///
    /// The step was checked for this live communicator, whose other ranks do the matching one. Its
    /// memory is declared on `stream` until NCCL has queued the work.
    pub(crate) unsafe fn issue(&self, comm: ncclComm_t, stream: CUstream) -> Result<()> {
        let [source, target] = [self.source, self.target]
            .map(|address| ptr::without_provenance_mut::<c_void>(address.0 as usize));
        // What is only moved goes as bytes, so that any type works.
        let (len, bytes, byte) = (self.len(), self.len() * self.dtype.size(), Type::ncclUint8);
        let operator = |reduction| match reduction {
            Reduction::Sum => ncclRedOp_t::ncclSum,
            Reduction::Product => ncclRedOp_t::ncclProd,
            Reduction::Max => ncclRedOp_t::ncclMax,
            Reduction::Min => ncclRedOp_t::ncclMin,
            Reduction::Mean => ncclRedOp_t::ncclAvg,
        };
        // SAFETY: the check has compared the counts with the memory, and the caller vouches for the
        // rest.
        unsafe {
            match self.kind {
                _ if len == 0 => Ok(()),
                Kind::AllReduce(how) => {
                    let number = self.number_type()?;
                    call!(ncclAllReduce(source, target, len, number, operator(how), comm, stream))
                }
                Kind::ReduceScatter(how) => call!(ncclReduceScatter(
                    source,
                    target,
                    len,
                    self.number_type()?,
                    operator(how),
                    comm,
                    stream
                )),
                // Only the root's target is used, so the source may stand for another rank's.
                Kind::Reduce(how, root) => {
                    let (number, root) = (self.number_type()?, root as i32);
                    call!(ncclReduce(
                        source,
                        target,
                        len,
                        number,
                        operator(how),
                        root,
                        comm,
                        stream
                    ))
                }
                Kind::AllGather => call!(ncclAllGather(source, target, bytes, byte, comm, stream)),
                Kind::Broadcast(root) => {
                    call!(ncclBroadcast(source, target, bytes, byte, root as i32, comm, stream))
                }
                Kind::Send(to) => call!(ncclSend(source, bytes, byte, to as i32, comm, stream)),
                Kind::Receive(from) => {
                    call!(ncclRecv(target, bytes, byte, from as i32, comm, stream))
                }
            }
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elements = format!("{} × {}", self.len(), self.dtype);
        match self.kind {
            Kind::AllReduce(how) => write!(f, "all-reduce {elements} by {how:?}"),
            Kind::AllGather => write!(f, "all-gather parts of {elements}"),
            Kind::ReduceScatter(how) => write!(f, "reduce-scatter parts of {elements} by {how:?}"),
            Kind::Reduce(how, root) => write!(f, "reduce {elements} by {how:?} to rank {root}"),
            Kind::Broadcast(root) => write!(f, "broadcast {elements} from rank {root}"),
            Kind::Send(to) => write!(f, "send {elements} to rank {to}"),
            Kind::Receive(from) => write!(f, "receive {elements} from rank {from}"),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use cutwater_core::{Device, ErrorKind::*};
    use cutwater_fake_driver::{FakeGpu, Model};
    use cutwater_testing::assert_refused;

    use super::*;

    pub(crate) fn step(kind: Kind, dtype: DType, [read, written]: [usize; 2]) -> Step {
        Step { kind, dtype, source: (0, read * dtype.size()), target: (0, written * dtype.size()) }
    }

    #[test]
    fn a_part_in_place_lies_at_its_ranks_place() -> Result<()> {
        let fake = FakeGpu::new(Model::default());
        let mut whole = Device::new(fake.ordinal)?.stream()?.alloc::<f32>(15)?;
        let (all, last) = ((whole.as_raw(), 60), (whole.as_raw() + 40, 20));
        let gather = Operation::all_gather_in_place(&mut whole).step(2, 3)?;
        assert_eq!([gather.source, gather.target], [last, all]);
        let mut bytes = whole.cast_mut::<u8>()?;
        let scatter =
            Operation::reduce_scatter_in_place(&mut bytes, Reduction::Sum).dtype(DType::F32);
        assert_eq!(scatter.step(2, 3).map(|step| [step.source, step.target])?, [all, last]);
        // 60 bytes divide by 4, but 15 elements do not.
        for ranks in [4, 16] {
            assert_refused(
                scatter.step(1, ranks),
                InvalidArgument,
                &["has 15", "one part for each"],
            );
        }
        Ok(())
    }

    #[test]
    fn only_the_root_of_a_reduction_needs_a_target() -> Result<()> {
        let fake = FakeGpu::new(Model::default());
        let stream = Device::new(fake.ordinal)?.stream()?;
        let (source, mut short) = (stream.alloc::<f32>(5)?, stream.alloc::<f32>(4)?);
        let reduce =
            |target, root| Operation::reduce(&source, target, Reduction::Sum, root).step(0, 2);
        reduce(None, 1)?;
        assert_refused(reduce(None, 0), InvalidArgument, &["to rank 0", "no target"]);
        assert_refused(reduce(None, 2), InvalidArgument, &["to rank 2", "2 ranks"]);
        assert_refused(reduce(Some(&mut short), 0), InvalidArgument, &["5 elements into 4"]);
        Ok(())
    }

    #[test]
    fn a_collective_checks_its_outputs_length() {
        let scatter = Kind::ReduceScatter(Reduction::Sum);
        step(Kind::AllGather, DType::I16, [5, 15]).check(3).unwrap();
        step(scatter, DType::F32, [15, 5]).check(3).unwrap();
        assert_refused(
            step(Kind::AllGather, DType::F32, [5, 14]).check(3),
            InvalidArgument,
            &["14", "5", "3 ranks"],
        );
        assert_refused(
            step(Kind::AllGather, DType::F32, [15, 5]).check(3),
            InvalidArgument,
            &["has 5"],
        );
        assert_refused(step(scatter, DType::F32, [15, 4]).check(3), InvalidArgument, &["part 4"]);
        assert_refused(step(scatter, DType::I16, [15, 5]).check(3), Unsupported, &["5 × i16"]);
        assert_refused(
            step(Kind::Send(3), DType::U8, [1, 1]).check(3),
            InvalidArgument,
            &["rank 3", "3 ranks"],
        );
    }
}
