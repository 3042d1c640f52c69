//! The gradients of the activations.

use cutwater_core::{Activation::*, DType::*};
use cutwater_kernels::{Expr, eval_map_many};
use cutwater_testing::{Expected, Outcome, activation_slope, sample::Cases};

/// The error is a small share of the slope's own terms, far into the tails too.
pub(crate) fn slopes_agree_with_f64_at_any_scale() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let far = [0.0, 1e-40, 1e-20, 30.0, 80.0, 200.0, 1e5, 1e19, f32::MAX, f32::INFINITY];
    let near = (1..300).map(|step| step as f32 / 23.0);
    let values: Vec<f32> = near.chain(far).flat_map(|x| [x, -x]).chain([f32::NAN]).collect();
    let tensor = stream.upload_tensor(&values, &[values.len()])?;
    let x = || Expr::<f32>::from(&tensor);
    let gradients = [
        x().relu_gradient(3.0),
        x().gelu_gradient(3.0),
        x().gelu_tanh_gradient(3.0),
        x().silu_gradient(3.0),
    ];
    let results = eval_map_many(&stream, gradients.each_ref().map(|gradient| gradient as _))?;
    for (activation, result) in [Relu, Gelu, GeluTanh, Silu].into_iter().zip(&results) {
        for (&x, actual) in values.iter().zip(stream.download_tensor::<f32>(result)?) {
            let expected = Expected::exactly(3.0).through(activation, x.into(), F32);
            assert!(
                expected.allows(F32, actual.into()),
                "{activation} at {x}: {actual}, not {expected:?}"
            );
        }
    }
    Ok(())
}

pub(crate) fn a_gated_products_gradients_agree_with_finite_differences() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let values: Vec<f64> = (-40..40).map(|step| f64::from(step) / 4.0).collect();
    let tensor = stream.upload_tensor(&values, &[values.len()])?;
    let (gate, up, upstream) = (Expr::<f64>::from(&tensor), 1.5, -0.5);
    let loss = |step: f64| (&gate + step).silu() * up * upstream;
    let slopes = (loss(1e-5) - loss(-1e-5)) / 2e-5;
    let results = eval_map_many(&stream, [&gate.clone().silu_gradient(up * upstream), &slopes])?;
    let [actual, slopes] = results.map(|result| stream.download_tensor::<f64>(&result));
    for ((x, actual), slope) in values.into_iter().zip(actual?).zip(slopes?) {
        let exact = activation_slope(Silu, x).0 * up * upstream;
        assert!(
            (actual - slope).abs() < 1e-8 && (actual - exact).abs() < 1e-14,
            "{x}: {actual}, not {slope}"
        );
    }
    Ok(())
}
