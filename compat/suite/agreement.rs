//! Running the same work on the CPU and the GPU.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle::{DType, Device, Result, Shape, Tensor};
use rand::{Rng, SeedableRng, rngs::StdRng};

/// Numbers from -1 to 1 that depend only on `name`, so that every device gets the same.
pub fn noise(name: &str, shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
    let (shape, mut hasher) = (shape.into(), DefaultHasher::new());
    name.hash(&mut hasher);
    let mut random = StdRng::seed_from_u64(hasher.finish());
    let values = (0..shape.elem_count()).map(|_| random.random_range(-1.0..1.0));
    Tensor::from_vec(values.collect::<Vec<f32>>(), shape, device)
}

/// Asserts that the distance between two tensors is at most `tolerance` of the size of `expected`.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f32) -> Result<()> {
    let on_host = |tensor: &Tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::F32);
    let size = |tensor: Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let (actual, expected) = (on_host(actual)?, on_host(expected)?);
    let error = size((actual - &expected)?)? / size(expected)?;
    assert!(error <= tolerance, "the relative error is {error}");
    Ok(())
}

#[track_caller]
pub fn assert_agrees(tolerance: f32, run: impl Fn(&Device) -> Result<Tensor>) -> Result<()> {
    assert_close(&run(&Device::new_cuda(0)?)?, &run(&Device::Cpu)?, tolerance)
}

#[test]
fn a_count_that_wraps_is_an_error_on_the_gpu() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let zeros = |shape| Tensor::zeros(shape, DType::U8, &device);
    let assert_refused = |outcome: candle_core::Result<Tensor>| {
        let error = outcome.map(drop).unwrap_err().to_string();
        assert!(error.contains("split the tensor"), "{error}");
    };
    // The first would take very long, the second would have no blocks, and the third would never end.
    for rows in [(1 << 16) - 1, 1 << 16, (1 << 16) + 1] {
        assert_refused(zeros((rows, 1))?.broadcast_eq(&zeros((1, 1 << 16))?));
        assert_refused(Tensor::ones((rows, 1 << 16), DType::U8, &device));
    }
    let half = zeros((1 << 16, 40_000))?;
    assert_refused(Tensor::cat(&[&half, &half], 1));
    Ok(())
}
