//! The gradients of queries, keys and values that are parts of one tensor.
#![allow(unsafe_code)]

use cutwater_core::{Result, Stream, Tensor, TensorMut};
use cutwater_kernels::internal::check_shape;
use cutwater_planning::Region;

use super::{Attention, problem::output_shape};

impl Attention<'_> {
    /// [`gradients`](Self::gradients) into one tensor of the shape
    /// `[batch, heads + 2 × key heads, length, width]`: the queries' heads, then the keys', then the
    /// values'. So a projection that gave all three gets its gradient with no copy, though the
    /// three interleave and `split` cannot give them out for writing.
    ///
    /// ```no_run
    /// # use cutwater_core::{Result, Stream, Tensor, TensorMut};
    /// # fn f(stream: &Stream, [q, k, v, y, log_sums, dy]: [&Tensor; 6], dqkv: TensorMut, [batch, length]: [usize; 2]) -> Result<()> {
    /// let mut heads = dqkv.reshape(&[batch, length, 3 * 12, 64])?.transpose(1, 2)?;
    /// let attention = cutwater_cudnn::Attention::new().causal(true);
    /// attention.fused_gradients(stream, [q, k, v], [y, log_sums], dy, &mut heads)
    /// # }
    /// ```
    #[doc(alias = "qkvpacked")]
    pub fn fused_gradients(
        &self,
        stream: &Stream,
        inputs: [&Tensor<'_>; 3],
        results: [&Tensor<'_>; 2],
        output_gradient: &Tensor<'_>,
        gradients: &mut TensorMut<'_>,
    ) -> Result<()> {
        let [batch, heads, length, width] = output_shape(inputs.map(Tensor::layout))?;
        let (whole, key_heads) = (*gradients.layout(), inputs[1].layout().shape()[1]);
        let all = heads.saturating_add(key_heads.saturating_mul(2));
        check_shape("the fused gradient", &whole, &[batch, all, length, width])?;
        let gradients = &raw mut *gradients;
        let parts = [0..heads, heads..all - key_heads, all - key_heads..all].map(|heads| {
            // SAFETY: a view holds no reference to the tensor that it is made from, so each of these
            // borrows ends here. No view outlasts this call. The three have no element in common,
            // and `gradients` leaves the gaps of its outputs alone.
            Region::whole(whole).narrow(1, heads)?.of_output(unsafe { &mut *gradients })
        });
        let [queries, keys, values] = parts;
        let parts = (&mut queries?, &mut keys?, &mut values?);
        self.gradients(stream, inputs, results, output_gradient, parts)
    }
}
