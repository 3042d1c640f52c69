//! Running kernels.
#![allow(unsafe_code)]

use std::{array, ffi::c_void, fmt, ptr};

use cutwater::{Access, Slice};
use smallvec::SmallVec;

use super::{
    CudaEvent, CudaFunction, CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceRepr, DriverError,
    Use, module::Function, origin::Origin, result::call, sys, wrapping,
};

/// A launch with up to this many slices and arguments stays off the heap.
const INLINE_SLICES: usize = 6;
const INLINE_ARGUMENTS: usize = 24;
/// Most of candle's launches have no more than this many, and are spared the work on the other places.
const FEW_SLICES: usize = 3;

/// How many blocks of how many threads a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    /// The blocks along x, y and z. With none, a launch succeeds and does nothing.
    pub grid_dim: (u32, u32, u32),
    /// The threads of each block along x, y and z.
    pub block_dim: (u32, u32, u32),
    /// The dynamic shared memory of each block.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// Enough blocks of 1024 threads, along x, for one thread per element.
    #[inline]
    pub fn for_num_elems(elements: u32) -> Self {
        let blocks = elements.div_ceil(1024);
        Self { grid_dim: (blocks, 1, 1), block_dim: (1024, 1, 1), shared_mem_bytes: 0 }
    }
}

/// A launch whose arguments are being gathered.
// No field may use `'a` when it is dropped: callers push values that they declare after this.
pub struct LaunchArgs<'a> {
    stream: &'a CudaStream,
    function: &'a Function,
    /// Where each argument is. All are borrowed for `'a`.
    arguments: SmallVec<[*mut c_void; INLINE_ARGUMENTS]>,
    slices: [Option<Memory<'a>>; INLINE_SLICES],
    more_slices: Vec<Memory<'a>>,
    timing: Option<sys::CUevent_flags>,
    /// The first argument, if it is a `usize`. In candle's kernels that is the number of elements.
    count: Option<usize>,
}

enum Memory<'a> {
    Constant(&'a Slice<u8>),
    Shared(&'a Slice<u8>, &'a Origin),
    Exclusive(&'a mut Slice<u8>, &'a Origin),
}

impl Memory<'_> {
    #[inline]
    fn prepare(&self, stream: &CudaStream) -> Result<(), DriverError> {
        match self {
            Self::Constant(_) => Ok(()),
            Self::Shared(_, origin) => origin.prepare(stream, Use::Shared),
            Self::Exclusive(_, origin) => origin.prepare(stream, Use::Exclusive),
        }
    }

    #[inline]
    fn access(&mut self) -> Access<'_> {
        match self {
            Self::Constant(memory) | Self::Shared(memory, _) => memory.read(),
            Self::Exclusive(memory, _) => memory.write(),
        }
    }
}

impl CudaStream {
    /// Starts a launch of `function` on this stream.
    #[inline]
    pub fn launch_builder<'a>(&'a self, function: &'a CudaFunction) -> LaunchArgs<'a> {
        LaunchArgs {
            stream: self,
            function: &function.0,
            arguments: SmallVec::new(),
            slices: [const { None }; INLINE_SLICES],
            more_slices: Vec::new(),
            timing: None,
            count: None,
        }
    }
}

/// What [`LaunchArgs`] takes: a reference to a value, a slice or a view.
///
/// # Safety
///
/// What is pushed must stay where it is until the launch.
pub unsafe trait PushKernelArg<T> {
    /// Adds the next argument.
    fn arg(&mut self, argument: T) -> &mut Self;
}

macro_rules! arguments {
    ($([$($generics:tt)*] $type:ty => |$launch:ident, $argument:ident| $push:expr;)*) => {$(
        // SAFETY: the argument is borrowed for as long as the launch lives.
        unsafe impl<'a, 'b: 'a, $($generics)*> PushKernelArg<$type> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, $argument: $type) -> &mut Self {
                let $launch = self;
                $push
            }
        }
    )*};
}

arguments! {
    [T: DeviceRepr] &'b T => |launch, value| {
        if launch.arguments.is_empty() {
            launch.count = value.as_usize();
        }
        launch.push_value(value)
    };
    [T] &'b CudaSlice<T> => |launch, slice| match slice.origin.constant(launch.stream) {
        Some(constant) if launch.function.is_candles => {
            launch.push_memory(&constant.address, Memory::Constant(&constant.memory))
        }
        _ => launch.push_memory(&slice.address, Memory::Shared(&slice.memory, &slice.origin)),
    };
    [T] &'b mut CudaSlice<T> => |launch, slice| {
        launch.push_memory(&slice.address, Memory::Exclusive(&mut slice.memory, &slice.origin))
    };
    [T] &'b CudaView<'_, T> => |launch, view| {
        launch.push_memory(&view.address, Memory::Shared(&view.memory, view.origin))
    };
    [T] &'b mut CudaViewMut<'_, T> => |launch, view| {
        launch.push_memory(&view.address, Memory::Exclusive(&mut view.memory, view.origin))
    };
}

/// The events before and after a launch, if they were asked for.
type Timing = Option<(CudaEvent, CudaEvent)>;

impl<'a> LaunchArgs<'a> {
    #[inline]
    fn push_value<T>(&mut self, value: &'a T) -> &mut Self {
        self.arguments.push(ptr::from_ref(value).cast_mut().cast());
        self
    }

    #[inline]
    fn push_memory(&mut self, address: &'a sys::CUdeviceptr, memory: Memory<'a>) -> &mut Self {
        match self.slices.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(memory),
            None => self.more_slices.push(memory),
        }
        self.push_value(address)
    }

    /// Makes the launch return an event from before the kernel and one from after it.
    pub fn record_kernel_launch(&mut self, flags: sys::CUevent_flags) -> &mut Self {
        self.timing = Some(flags);
        self
    }

    /// Queues the kernel. Arguments beyond its parameters are ignored, as candle needs. Too few are
    /// an error, from CUDA 12.4 on.
    ///
    /// # Safety
    ///
    /// The arguments must match the parameters. With this grid, the kernel must stay inside the
    /// memory that it is given, and have no data race.
    #[inline]
    pub unsafe fn launch(&mut self, config: LaunchConfig) -> Result<Timing, DriverError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue(config, false) }
    }

    /// [`launch`](Self::launch) with all blocks running at once, so that they can wait for each other.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_cooperative(
        &mut self,
        config: LaunchConfig,
    ) -> Result<Timing, DriverError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.queue(config, true) }
    }

    /// Whether this launch of one of candle's kernels is too large for it.
    ///
    /// # Safety
    ///
    /// The arguments must match the parameters.
    #[inline]
    unsafe fn wraps(&self, config: LaunchConfig) -> bool {
        match (self.count, &self.arguments[..]) {
            // With another grid, the first argument is not what the threads count.
            (Some(count), _) => {
                wrapping::count_wraps(count) && config == LaunchConfig::for_num_elems(count as u32)
            }
            (None, &[_, _, rows, width, from, to]) if self.function.name.starts_with("copy2d_") => {
                // SAFETY: these four parameters are 32-bit numbers, and the arguments are borrowed.
                let read = |size: *mut c_void| unsafe { size.cast::<u32>().read_unaligned() };
                wrapping::copy_wraps([rows, width, from, to].map(read))
            }
            (None, _) => false,
        }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn queue(
        &mut self,
        config: LaunchConfig,
        cooperative: bool,
    ) -> Result<Timing, DriverError> {
        let Self { stream, function, timing, .. } = *self;
        if self.arguments.len() < function.parameters {
            return Err(DriverError::invalid(format_args!(
                "kernel `{}` takes {} arguments, but was given {}; match its declaration",
                function.name,
                function.parameters,
                self.arguments.len()
            )));
        }
        // SAFETY: the caller vouches that the arguments match.
        if function.is_candles && unsafe { self.wraps(config) } {
            return Err(DriverError::invalid(format_args!(
                "candle's kernel `{}` has 32-bit indices, too few for this size; split the tensor",
                function.name
            )));
        }
        for memory in self.slices.iter().map_while(Option::as_ref).chain(&self.more_slices) {
            memory.prepare(stream)?;
        }
        let start = timing.map(|flags| stream.record_event(Some(flags))).transpose()?;

        let (kernel, arguments) = (function.kernel.as_raw(), self.arguments.as_mut_ptr());
        let LaunchConfig { grid_dim: (x, y, z), block_dim: (tx, ty, tz), shared_mem_bytes: shared } =
            config;
        // SAFETY: the handles are live, the driver only reads the arguments, which are still
        // borrowed, and the caller vouches for what the kernel does.
        #[rustfmt::skip]
        let launch = |raw| unsafe {
            match cooperative {
                _ if x == 0 || y == 0 || z == 0 => Ok(()),
                false => call!(cuLaunchKernel(kernel, x, y, z, tx, ty, tz, shared, raw, arguments, ptr::null_mut())),
                true => call!(cuLaunchCooperativeKernel(kernel, x, y, z, tx, ty, tz, shared, raw, arguments)),
            }
        };
        let (is_short, keeper) = (self.slices[FEW_SLICES].is_none(), &function.keeper);
        let mut accesses = self.slices.iter_mut().map_while(Option::as_mut).map(Memory::access);
        // `submit` takes an array. The keeper fills its spare places, and there is always one.
        let next = |_| accesses.next().unwrap_or_else(|| keeper.read());
        let launched = if is_short {
            stream.submit(array::from_fn::<_, { FEW_SLICES + 1 }, _>(next), |raw, _| launch(raw))?
        } else if self.more_slices.is_empty() {
            stream
                .submit(array::from_fn::<_, { INLINE_SLICES + 1 }, _>(next), |raw, _| launch(raw))?
        } else {
            let more = self.more_slices.iter_mut().map(Memory::access);
            let accesses: Vec<_> = accesses.chain(more).chain([keeper.read()]).collect();
            stream.submit(accesses, |raw, _| launch(raw))?
        };
        launched.map_err(|error| {
            let name = &function.name;
            DriverError::new(
                error.0,
                format_args!("cannot launch `{name}` with {config:?}: {error}"),
            )
        })?;
        start.map(|start| Ok((start, stream.record_event(timing)?))).transpose()
    }
}

impl fmt::Debug for LaunchArgs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LaunchArgs({} for `{}`)", self.arguments.len(), self.function.name)
    }
}
