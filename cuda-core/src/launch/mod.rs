//! Running kernels.
#![allow(unsafe_code)]

mod argument;
mod grid;
mod kernel;
mod list;
mod tensor_map;

pub use argument::{Argument, Arguments, ByValue, Peer};
pub use grid::Grid;
pub use kernel::Kernel;
pub use list::ArgumentList;
pub use tensor_map::{Swizzle, TensorMap};

use crate::{Error, ErrorKind, Result, Stream, error::caused_by};

impl Stream {
    /// Queues `kernel`, with no use of the heap. The buffers among the arguments are kept in
    /// order and alive, and so is the kernel. From CUDA 12.4 on, the number and sizes of the
    /// arguments are checked.
    ///
    /// # Safety
    ///
    /// - The arguments must match the kernel's parameters.
    /// - With this grid, the kernel must stay inside the slices and tensor maps that it is given,
    ///   write only to slices passed by `&mut` and through [`TensorMap::writing`], and have no data race of its own.
    /// - Memory that it reaches through an address inside a struct or a buffer must be kept alive
    ///   and in order by the caller.
    /// - Imported memory that is passed as a [`Peer`] must be accessible from this stream's device.
    /// - If it uses a global of its module, it must not race on it with launches on other
    ///   streams, nor be launched while another thread makes that module's first call to
    ///   [`Module::global`](crate::Module::global).
    /// - With [`Grid::dependent`], it must wait for the work before it, by `griddepcontrol.wait`,
    ///   before it touches memory that this work may use. Memory that was just freed counts.
    /// - Inside a [capture](Self::capture) all this must hold at every replay, whatever safe code
    ///   writes to the buffers in between, and the launch may never run. A wrapper that relies on
    ///   a buffer's contents can refuse when [`is_capturing`](Self::is_capturing).
    #[inline]
    #[doc(alias = "cuLaunchKernel", alias = "cuLaunchKernelEx")]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        arguments.with(|sizes, usages, pointers| {
            kernel.check_arguments(sizes)?;
            let memory = usages.iter().filter_map(|usage| *usage);
            self.enqueue(memory.chain(Some(kernel.usage())), |stream| {
                // SAFETY: the handles are live, there is one pointer for each argument, and the
                // caller vouches for what the kernel does.
                unsafe { grid.launch(kernel.as_raw(), stream, pointers) }
                    .map_err(|error| self.failed_launch(kernel, grid, &error))
            })?
        })
    }

    #[cold]
    fn failed_launch(&self, kernel: &Kernel, grid: Grid, error: &Error) -> Error {
        let mut message = format!("cannot launch `{}` with {grid:?}: {error}", kernel.name());
        if error.kind() == ErrorKind::InvalidArgument {
            let device = self.device();
            message += &format!(
                ". Stay within [2147483647, 65535, 65535] blocks, 1 to {} threads per block or the \
                 kernel's own bound, and {} bytes of static and dynamic shared memory",
                device.properties().max_threads_per_block,
                device.properties().max_shared_memory_per_block
            );
        }
        caused_by(error.clone(), error.kind(), message)
    }
}
