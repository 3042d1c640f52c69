//! Runs a product as one route through cuBLAS: the copies before, the call, and the kernel after.
#![allow(unsafe_code)]

use cutwater_core::{Result, Slice, Stream, Tensor, TensorMut};
use cutwater_kernels::copy;
use cutwater_planning::{Epilogue, Sums};

use crate::{
    call::{Coefficients, Inputs, epilogue},
    matmul::{Addresses, Algorithm, Matmul},
    problem::{Problem, Product, RESIDUAL},
    route::{Addend, Route, VECTORS},
};

pub(crate) struct Launch<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) problem: &'a Problem,
    pub(crate) matmul: &'a Matmul,
    pub(crate) algorithm: &'a Algorithm,
}

impl Launch<'_> {
    /// # Safety
    ///
    /// The tensors have the layouts and the alignments that the problem was made from.
    pub(crate) unsafe fn run(
        &self,
        product: Product,
        given: &Inputs<'_>,
        output: &mut TensorMut<'_>,
        coefficients: Coefficients,
    ) -> Result<()> {
        let (stream, Route { tensors: [.., sums], fusion, .. }) = (self.stream, &self.matmul.route);
        let restated = self.problem.restate(given)?;
        let terms = restated.each_ref().map(Option::as_ref);
        let mut stand_in = sums.stand_in(stream, output)?;
        let (output, cropped) = (&mut sums.own_output(output)?, sums.cropped()?);
        if fusion.as_ref().is_some_and(|fusion| fusion.addend == Addend::Copied) {
            match (&mut stand_in, terms[RESIDUAL]) {
                (Some(memory), residual) => {
                    let target = &mut TensorMut::new(memory, cropped)?;
                    copy(stream, residual.unwrap_or(&output.as_tensor()), target)?;
                }
                (None, residual) => {
                    residual.map_or(Ok(()), |residual| copy(stream, residual, output))?
                }
            }
        }
        let target = stand_in.as_deref_mut().unwrap_or(output.memory_mut());
        let numbers =
            if fusion.is_some() { [coefficients.alpha, coefficients.beta] } else { [1.0, 0.0] };
        // SAFETY: the target is what the route says, and the caller vouches for the rest.
        unsafe { self.multiply(given, target, numbers) }?;

        let rest = match fusion {
            Some(fusion) if fusion.activation.is_some() => Epilogue::NOTHING,
            Some(_) => Epilogue { activation: product.activation, ..Epilogue::NOTHING },
            None => epilogue(product, &terms, coefficients),
        };
        let apart = stand_in.as_ref().map(|memory| Tensor::new(memory, cropped)).transpose()?;
        rest.run(stream, apart.as_ref().map_or(Sums::InOutput, Sums::Apart), output)
    }

    /// # Safety
    ///
    /// As for `run`, and `target` holds the route's output at its alignment.
    unsafe fn multiply(
        &self,
        given: &Inputs<'_>,
        target: &mut Slice<u8>,
        numbers: [f64; 2],
    ) -> Result<()> {
        let Self { stream, problem, matmul, algorithm } = *self;
        let Route { tensors: [left, right, _], fusion, .. } = &matmul.route;
        let vectors = fusion.as_ref().map_or([None; 4], |fusion| fusion.vectors);
        let stagings = [Some(*left), Some(*right)].into_iter().chain(vectors);
        let mut staged = [const { None }; 6];
        for ((slot, staging), place) in
            staged.iter_mut().zip(stagings).zip(problem.order.into_iter().chain(VECTORS))
        {
            *slot = staging
                .zip(given[place])
                .map(|(staging, tensor)| staging.read(stream, tensor))
                .transpose()?;
        }
        let [left, right, vectors @ ..] =
            staged.each_ref().map(|input| input.as_ref().map_or(0, |memory| memory.as_raw()));
        let mut workspace = stream.alloc::<u8>(algorithm.workspace_bytes())?;
        let residual = given[RESIDUAL].map(Tensor::memory);
        let addresses = Addresses {
            tensors: [left, right, target.as_raw()],
            residual: residual.map_or(0, Slice::as_raw),
            vectors,
            workspace: workspace.as_raw(),
        };
        let read =
            staged.iter().flatten().map(|input| input.read()).chain(residual.map(Slice::read));
        let accesses: Vec<_> = read.chain([target.write(), workspace.write()]).collect();
        // SAFETY: each staging has checked its memory, all of it is declared, the borrows keep the
        // written parts apart, and the workspace is a whole buffer of the right size.
        stream.submit(accesses, |raw, _| unsafe {
            matmul.launch(algorithm, raw, addresses, numbers)
        })?
    }
}
