//! The tensors of a kernel that works on rows: making their rows dense, describing them to the
//! compiler, and passing them.

use cutwater_core::{
    ArgumentList, DType, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error,
};

use crate::{
    copy,
    temporary::copy_of,
    tensor::{Placed, Placement, check_float, contiguous},
    walk::{Index, Walk, alignment},
};

/// What a tensor holds, for rows of the shape `[.., len]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// `[.., len]`.
    Rows,
    /// `[len]`, which every row shares.
    Vector,
    /// A few numbers about each row: `[.., few]`.
    PerRow,
}

/// A kernel's tensors in the order of its parameters, each with the name of its type there. The
/// first that is present has rows, and is the *lead*.
pub(crate) type Roles<const N: usize> = [(&'static str, Role); N];

pub(crate) enum Operand<'a> {
    Absent,
    Read(Tensor<'a>),
    Written(TensorMut<'a>),
    /// Read, and then written.
    Updated(TensorMut<'a>),
}

impl<'a> Operand<'a> {
    pub(crate) fn read(tensor: Option<&Tensor<'a>>) -> Self {
        tensor.cloned().map_or(Self::Absent, Self::Read)
    }

    pub(crate) fn written(tensor: &'a mut TensorMut<'_>) -> Self {
        Self::Written(tensor.reborrow())
    }

    pub(crate) fn updated(tensor: &'a mut TensorMut<'_>) -> Self {
        Self::Updated(tensor.reborrow())
    }

    pub(crate) fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Absent => None,
            Self::Read(tensor) => Some(tensor.layout()),
            Self::Written(tensor) | Self::Updated(tensor) => Some(tensor.layout()),
        }
    }

    fn placement(&self) -> Option<Placement> {
        match self {
            Self::Absent => None,
            Self::Read(tensor) => Some(tensor.placement()),
            Self::Written(tensor) | Self::Updated(tensor) => Some(tensor.placement()),
        }
    }

    /// A contiguous stand-in, unless its rows are dense already.
    fn dense_copy(&self, stream: &Stream) -> Result<Option<TensorBuf>> {
        let is_dense = |layout: &Layout| {
            layout.shape().last() == Some(&1) || layout.strides().last() == Some(&1)
        };
        let Some(layout) = self.layout().filter(|layout| !is_dense(layout)) else {
            return Ok(None);
        };
        match self {
            Self::Read(tensor) => copy_of(stream, tensor),
            Self::Updated(tensor) => copy_of(stream, &tensor.as_tensor()),
            Self::Absent | Self::Written(_) => TensorBuf::alloc(stream, contiguous(layout)?),
        }
        .map(Some)
    }
}

/// The length of the rows of a tensor of floats.
pub(crate) fn row_len(role: &str, layout: &Layout) -> Result<usize> {
    let Some(&len) = layout.shape().last() else {
        return Err(error!(
            InvalidArgument,
            "{role} is {layout}, which has no rows; give it an axis"
        ));
    };
    check_float(role, layout).map(|()| len)
}

/// Calls `launch` with tensors that are dense along their last axis, which is all that the kernels
/// take. Any other goes through a copy.
pub(crate) fn with_dense_rows<const N: usize>(
    stream: &Stream,
    roles: &'static Roles<N>,
    mut operands: [Operand<'_>; N],
    launch: impl FnOnce(&Problem<N>, &mut [Operand<'_>; N]) -> Result<()>,
) -> Result<()> {
    let run = |operands: &mut [Operand<'_>; N]| {
        launch(&Problem::new(roles, operands.each_ref().map(Operand::placement)), operands)
    };
    let mut copies = Vec::new();
    for (place, operand) in operands.iter().enumerate() {
        copies.extend(operand.dense_copy(stream)?.map(|copy| (place, copy)));
    }
    if copies.is_empty() {
        return run(&mut operands);
    }
    let mut dense = operands.each_mut().map(|operand| match operand {
        Operand::Absent => Operand::Absent,
        Operand::Read(tensor) => Operand::Read(tensor.clone()),
        Operand::Written(tensor) | Operand::Updated(tensor) => Operand::updated(tensor),
    });
    for (place, copy) in &mut copies {
        dense[*place] = Operand::Updated(copy.as_tensor_mut()?);
    }
    run(&mut dense)?;
    copies.iter().try_for_each(|(place, dense)| match &mut operands[*place] {
        Operand::Written(tensor) | Operand::Updated(tensor) => {
            copy(stream, &dense.as_tensor(), tensor)
        }
        Operand::Absent | Operand::Read(_) => Ok(()),
    })
}

/// Tensors that have at least one row, and are dense along their last axis.
#[derive(Debug)]
pub(crate) struct Problem<const N: usize> {
    roles: &'static Roles<N>,
    placements: [Option<Placement>; N],
    lead: Placement,
    /// To the start of each tensor's rows. An absent tensor and a vector stay in one place.
    walks: [Walk; N],
    index: Index,
}

impl<const N: usize> Problem<N> {
    pub(crate) fn new(roles: &'static Roles<N>, placements: [Option<Placement>; N]) -> Self {
        let lead = *placements.iter().flatten().next().expect("a kernel has a tensor");
        let walks = std::array::from_fn(|place| match &placements[place] {
            Some(tensor) if roles[place].1 != Role::Vector => Walk::of(tensor, leading(&lead)),
            _ => Walk::new([]),
        });
        let index = Index::for_tensors(placements.iter().flatten());
        Self { roles, placements, lead, walks, index }
    }

    pub(crate) fn rows(&self) -> usize {
        leading(&self.lead).map(|axis| self.lead.layout.shape()[axis]).product()
    }

    pub(crate) fn row_len(&self) -> usize {
        self.lead.layout.shape()[self.lead.layout.shape().len() - 1]
    }

    /// The size of each tensor's elements, or 0 if it is absent.
    pub(crate) fn sizes(&self) -> [usize; N] {
        self.placements.each_ref().map(|tensor| tensor.map_or(0, |tensor| tensor.dtype().size()))
    }

    /// How both ends of all the lead's rows are aligned, up to `limit` elements.
    pub(crate) fn lead_alignment(&self, limit: usize) -> usize {
        let strides = leading(&self.lead).map(|axis| self.lead.stride(axis));
        alignment(strides.chain([self.lead.start, self.row_len()]), limit)
    }

    /// For packs of `len` elements that are aligned in the lead. Another tensor's alignment is then
    /// that of its distance from the lead, in every row.
    pub(crate) fn forms(&self, len: usize) -> Forms<N> {
        let form = |place: usize| {
            let (tensor, role, lead) = (self.placements[place]?, self.roles[place].1, &self.lead);
            let stride = |axis| if role == Role::Vector { 0 } else { tensor.stride(axis) };
            let gaps = leading(lead).map(|axis| stride(axis).wrapping_sub(lead.stride(axis)));
            let gaps = gaps.chain([tensor.start.wrapping_sub(lead.start)]);
            let align = if role == Role::PerRow { len } else { alignment(gaps, len) };
            Some(Form { dtype: tensor.dtype(), align, rank: self.walks[place].rank() })
        };
        Forms { index: self.index, each: std::array::from_fn(form) }
    }

    /// A kernel's first arguments: each tensor's address, the walks of all but the vectors, the
    /// number of rows, and their length.
    pub(crate) fn arguments<'a>(&self, operands: &'a mut [Operand<'_>; N]) -> ArgumentList<'a> {
        let mut arguments = ArgumentList::new();
        for operand in operands {
            match operand {
                Operand::Absent => arguments.push(0u64),
                Operand::Read(tensor) => arguments.push(tensor.memory()),
                Operand::Written(tensor) | Operand::Updated(tensor) => {
                    arguments.push(tensor.memory_mut())
                }
            };
        }
        for (walk, _) in
            self.walks.iter().zip(self.roles).filter(|(_, role)| role.1 != Role::Vector)
        {
            arguments.push(walk.encode(self.index));
        }
        arguments.push(self.rows()).push(self.row_len());
        arguments
    }
}

/// The axes that count rows, the fastest first.
fn leading(lead: &Placement) -> impl Iterator<Item = usize> {
    let shape = lead.layout.shape();
    (0..shape.len() - 1).rev().filter(|&axis| shape[axis] > 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Form {
    dtype: DType,
    align: usize,
    /// That of its walk.
    rank: usize,
}

/// What is compiled in of a problem's tensors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Forms<const N: usize> {
    index: Index,
    each: [Option<Form>; N],
}

impl<const N: usize> Forms<N> {
    /// The alignment that all tensors have.
    pub(crate) fn least_alignment(&self) -> usize {
        self.each.iter().flatten().map(|form| form.align).min().unwrap_or(1)
    }

    /// Defines `Index`, and for each tensor a type, an `ALIGN` and a `RANK`. An absent one is `void`.
    pub(crate) fn source(&self, roles: &Roles<N>) -> String {
        let define = |(&(name, _), form): (&(&str, Role), &Option<Form>)| {
            let (dtype, align, rank) = form.map_or(("void".into(), 1, 1), |form| {
                (form.dtype.to_string(), form.align, form.rank)
            });
            let upper = name.to_uppercase();
            format!(
                "using {name} = {dtype};\n\
                 [[maybe_unused]] constexpr int {upper}_ALIGN = {align}, {upper}_RANK = {rank};\n"
            )
        };
        let tensors: String = roles.iter().zip(&self.each).map(define).collect();
        format!("using Index = {};\n{tensors}", self.index.dtype())
    }
}
