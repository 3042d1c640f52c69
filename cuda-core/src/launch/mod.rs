//! Running kernels.
#![allow(unsafe_code)]

mod argument;
mod grid;

use std::ptr;

pub use argument::{Argument, ArgumentList, Arguments, ByValue};
pub use grid::Grid;

use crate::{Error, ErrorKind, Kernel, Result, Stream, driver::call};

impl Stream {
    /// Queues `kernel`. The buffers among the arguments are kept in order and alive, and so is
    /// the kernel. From CUDA 12.4 on, the number and sizes of the arguments are checked.
    ///
    /// # Safety
    ///
    /// - The arguments must match the kernel's parameters.
    /// - With this grid, the kernel must stay inside the slices that it is given, write only to
    ///   those passed by `&mut`, and have no data race of its own.
    /// - Any other memory that it reaches, through an address inside a struct or a buffer or
    ///   through a global, must be kept alive and in order by the caller.
    #[inline]
    #[doc(alias = "cuLaunchKernel")]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        grid: Grid,
        arguments: impl Arguments,
    ) -> Result<()> {
        arguments.with(|parameters, pointers| {
            kernel.check_arguments(parameters.iter().map(|parameter| parameter.bytes.len()))?;
            let memory = parameters.iter().filter_map(|parameter| parameter.usage);
            self.enqueue(memory.chain([kernel.0.module.0.access().usage]), |stream| {
                if grid.blocks.contains(&0) {
                    return Ok(());
                }
                let Grid { blocks: [x, y, z], threads: [tx, ty, tz], shared_memory } = grid;
                let (function, pointers, extra) =
                    (kernel.as_raw(), pointers.as_mut_ptr(), ptr::null_mut());
                // SAFETY: the handles are live, the driver only reads the arguments and has copied
                // them when it returns, and the caller vouches for what the kernel does.
                unsafe {
                    call!(cuLaunchKernel(
                        function,
                        x,
                        y,
                        z,
                        tx,
                        ty,
                        tz,
                        shared_memory,
                        stream,
                        pointers,
                        extra
                    ))
                }
                .map_err(|error| self.failed_launch(kernel, grid, &error))
            })?
        })
    }

    #[cold]
    fn failed_launch(&self, kernel: &Kernel, grid: Grid, error: &Error) -> Error {
        let mut message = format!("cannot launch `{}` with {grid:?}: {error}", kernel.name());
        if error.kind() == ErrorKind::InvalidArgument {
            message += &format!(
                ". Stay within [2147483647, 65535, 65535] blocks, 1 to {} threads per block or the \
                 kernel's own bound, and 48 KiB of shared memory",
                self.device().properties().max_threads_per_block
            );
        }
        Error::new(error.kind(), error.status(), message)
    }
}
