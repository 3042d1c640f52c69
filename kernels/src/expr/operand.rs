//! The tensors of an expression, as a planner sees them and as a kernel is compiled for them.

use cutwater_core::DType;

use crate::{
    tensor::Placement,
    walk::{Walk, alignment},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Read,
    /// An output, or what it held before.
    Written,
    /// It has no memory, and each element is its own offset.
    Coordinate,
}

/// A tensor of the shape that the kernel goes through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) placement: Placement,
    pub(crate) role: Role,
}

impl Member {
    /// The bytes of memory that one of its elements takes.
    pub(crate) fn element_bytes(&self) -> usize {
        if self.role == Role::Coordinate { 0 } else { self.placement.dtype().size() }
    }

    pub(crate) fn operand(&self, reach: Reach, walk: &Walk) -> Operand {
        let reach = match (self.role, reach) {
            // Its alignment means nothing, and would only multiply the kernels.
            (Role::Coordinate, Reach::Run(_)) => Reach::Run(1),
            _ => reach,
        };
        Operand { dtype: self.placement.dtype(), reach, role: self.role, rank: walk.rank() as u8 }
    }
}

/// How a kernel gets at the elements of one pack in a tensor. It mirrors `enum class Reach` of
/// `operand.cuh`. The numbers are alignments, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    /// The elements are adjacent in memory.
    Run(usize),
    /// They are all the same element.
    Repeat,
    /// Each is addressed separately.
    Scattered,
    /// They come from a tile of shared memory, which was filled along another axis.
    Staged(usize),
}

impl Reach {
    /// For packs of `len` elements that lie `stride` apart. Each pack starts at a sum of multiples
    /// of `offsets`.
    pub(crate) fn of(stride: usize, len: usize, offsets: impl IntoIterator<Item = usize>) -> Self {
        match stride {
            0 => Self::Repeat,
            1 => Self::Run(alignment(offsets, len)),
            _ => Self::Scattered,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub(crate) dtype: DType,
    pub(crate) reach: Reach,
    pub(crate) role: Role,
    /// The number of axes in its walk.
    pub(crate) rank: u8,
}

impl Operand {
    /// The stride of a walk with one axis, where the reach already tells it.
    pub(crate) fn implied_stride(&self) -> Option<usize> {
        match (self.rank, self.reach) {
            (1, Reach::Run(_)) => Some(1),
            (1, Reach::Repeat) => Some(0),
            _ => None,
        }
    }

    /// The C++ type of an element.
    pub(crate) fn element(&self) -> String {
        if self.role == Role::Coordinate { "Index".into() } else { self.dtype.to_string() }
    }

    /// The C++ type of its address.
    pub(crate) fn pointer(&self) -> String {
        match self.role {
            Role::Read => format!("const {}*", self.dtype),
            Role::Written => format!("{}*", self.dtype),
            Role::Coordinate => "Counter".into(),
        }
    }

    /// Its C++ type. Each form of kernel defines `Operand` with these template parameters.
    pub(crate) fn type_name(&self, id: usize) -> String {
        let (reach, align) = match self.reach {
            Reach::Run(align) => ("RUN", align),
            Reach::Repeat => ("REPEAT", 1),
            Reach::Scattered => ("SCATTERED", 1),
            Reach::Staged(align) => ("STAGED", align),
        };
        let (element, pointer, rank) = (self.element(), self.pointer(), self.rank);
        let is_written = self.role == Role::Written;
        format!(
            "Operand<{id}, {element}, {pointer}, Reach::{reach}, {align}, {is_written}, {rank}>"
        )
    }
}
