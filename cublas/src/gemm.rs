//! Describing, planning and running a matrix product.
#![allow(unsafe_code)]

use cutwater_core::{Device, Error, Layout, Result, Scalar, Slice, Stream, internal, sys};

use crate::{
    matmul::Matmul,
    problem::{self, Problem, Stored},
};

/// The description of `C = A × B`, for an A of shape `[m, k]` and a B of shape `[k, n]`.
///
/// All three are f32, or all f16, or all bf16. Sums are kept in f32, and f32 inputs are never
/// rounded to TF32. Each matrix needs a stride of 1 along one axis, so transposes and parts of
/// larger matrices work. Sizes and strides end at 2³¹ − 1, and any size may be 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "cublasLtMatmul", alias = "cublasGemmEx", alias = "matmul")]
#[must_use]
pub struct Gemm {
    a: Layout,
    b: Layout,
    c: Option<Layout>,
}

impl Gemm {
    /// The product of `a` and `b`.
    pub fn new(a: Layout, b: Layout) -> Self {
        Self { a, b, c: None }
    }

    /// Sets the layout of C, which is otherwise contiguous.
    pub fn output(mut self, c: Layout) -> Self {
        self.c = Some(c);
        self
    }

    /// Checks the description and chooses a kernel for `device`.
    pub fn plan(&self, device: &Device) -> Result<GemmPlan> {
        let Self { a, b, c } = *self;
        let c =
            c.map_or_else(|| Layout::contiguous(a.dtype(), &problem::output_shape(&a, &b)?), Ok)?;
        let work = match Problem::new(&a, &b, &c)? {
            Problem::Nothing => Work::Nothing,
            Problem::Zeroes(output) => Work::Zeroes(output),
            Problem::Product(product) => Work::Product(Box::new(
                Matmul::new(device, &product).map_err(|error| failed(device, &a, &b, &error))?,
            )),
        };
        Ok(GemmPlan { device: *device, a, b, c, work })
    }
}

/// A matrix product that is ready to run on one device, from any thread.
#[derive(Debug)]
pub struct GemmPlan {
    device: Device,
    a: Layout,
    b: Layout,
    c: Layout,
    work: Work,
}

#[derive(Debug)]
enum Work {
    Nothing,
    Zeroes(Stored),
    Product(Box<Matmul>),
}

impl GemmPlan {
    /// The layout of C.
    pub fn output(&self) -> &Layout {
        &self.c
    }

    /// Queues the product, which overwrites the elements of `c` and leaves any gaps alone.
    ///
    /// Each slice holds at least its layout's [`extent`](Layout::extent), as elements of its type
    /// or as untyped bytes (`u8`). Any alignment works; the tensor cores' best kernels need
    /// addresses and strides that are multiples of 16 bytes.
    pub fn run<A: Scalar, B: Scalar, C: Scalar>(
        &self,
        stream: &Stream,
        a: &Slice<A>,
        b: &Slice<B>,
        c: &mut Slice<C>,
    ) -> Result<()> {
        internal::check_device(stream, self.device)?;
        internal::check_operand("A", &self.a, a)?;
        internal::check_operand("B", &self.b, b)?;
        internal::check_operand("C", &self.c, c)?;
        match &self.work {
            Work::Nothing => Ok(()),
            Work::Zeroes(Stored { rows, columns, leading }) => {
                stream.submit([c.write()], |raw, [c]| {
                    let size = self.c.dtype().size();
                    // SAFETY: these are the elements of C, which its slice holds.
                    let outcome = unsafe {
                        sys::cuMemsetD2D8Async(c, leading * size, 0, rows * size, *columns, raw)
                    };
                    internal::check_driver("cuMemsetD2D8Async", outcome)
                })?
            }
            Work::Product(matmul) => {
                let failed = |error| failed(&self.device, &self.a, &self.b, &error);
                let algorithm =
                    matmul.algorithm([a.as_raw(), b.as_raw(), c.as_raw()]).map_err(failed)?;
                let mut workspace = stream.alloc::<u8>(algorithm.workspace_bytes())?;
                let accesses = [a.read(), b.read(), c.write(), workspace.write()];
                // SAFETY: the slices were checked against the layouts, the borrows keep the
                // written ones apart, and the workspace is a whole buffer of the right size.
                stream
                    .submit(accesses, |raw, addresses| unsafe {
                        matmul.launch(algorithm, raw, addresses)
                    })?
                    .map_err(failed)
            }
        }
    }
}

fn failed(device: &Device, a: &Layout, b: &Layout, error: &Error) -> Error {
    internal::in_operation(device, format_args!("cannot multiply {a} by {b}"), error)
}
