//! A step's gradients beside finite differences of the same model in f64.

use cutwater::{PlanOptions, bf16};
use cutwater_gpt2::{corpus::Batch, ranks::Ranks, shape::Shape, state::State, trainer::Trainer};
use cutwater_testing::{Outcome, random, random_indices};

const SHAPE: Shape = Shape { layers: 2, width: 16, heads: 2, vocabulary: 21, context: 6 };
const SEQUENCES: usize = 3;
/// The number of each parameter's elements that are tried.
const TRIED: usize = 12;
/// Activations and their gradients are rounded to 8 bits some thirty times on the way.
const TOLERANCE: f64 = 0.04;

type Rows = Vec<Vec<f64>>;

pub(crate) fn agree_with_finite_differences() -> Outcome {
    let ranks = Ranks::start(1).map_err(|error| error.to_string())?;
    let (stream, names) = (ranks.stream(), SHAPE.parameters());
    let (mut state, mut weights) = (State::seeded(stream, SHAPE, 0)?, Rows::new());
    // Far larger than a new model's, so that attention and GELU are far from linear.
    for ((name, sizes), parameter) in names.iter().zip(&mut state.parameters) {
        let (len, mean) = (sizes.iter().product(), f32::from(name.ends_with("norm.weight")));
        let used = if name == "tokens" { SHAPE.vocabulary * SHAPE.width } else { len };
        let draws = random::<f32>(weights.len() as u64, used);
        let mut rounded = Vec::from_iter(draws.iter().map(|x| bf16::from_f32(mean + 0.4 * x)));
        rounded.resize(len, bf16::ZERO);
        let master = Vec::from_iter(rounded.iter().map(|x| x.to_f32()));
        stream.upload_tensor_into(&rounded, &mut parameter.rounded.as_tensor_mut()?)?;
        stream.upload_tensor_into(&master, &mut parameter.master.as_tensor_mut()?)?;
        weights.push(master[..used].iter().map(|&x| x.into()).collect());
    }
    let tokens = |seed| {
        let draws = random_indices(seed, [SHAPE.vocabulary]).take(SEQUENCES * SHAPE.context);
        draws.map(|[token]| token as u32).collect()
    };
    let batch = Batch { inputs: tokens(1), targets: tokens(2) };
    let mut trainer = Trainer::new(&ranks, &mut state, SEQUENCES, PlanOptions::new())?;
    // Twice, since a step must not add to the last one's gradients.
    (0..2).try_for_each(|_| trainer.step(&batch, 0.0))?;
    let (found, exact) = (f64::from(trainer.loss()?), loss(&weights, &batch));
    assert!((found / exact - 1.0).abs() < 0.005, "the loss is {found}, not {exact}");

    let mut errors = Vec::new();
    for (place, ((name, _), parameter)) in names.iter().zip(&state.parameters).enumerate() {
        let (found, used) =
            (stream.download_tensor::<f32>(&parameter.gradient)?, weights[place].len());
        assert!(found[used..].iter().all(|&x| x == 0.0), "the padding has a gradient");
        let (mut gaps, mut whole) = (0.0, 0.0);
        for [at] in random_indices(place as u64, [used]).take(TRIED) {
            let value = weights[place][at];
            let [above, below] = [1e-5, -1e-5].map(|change| {
                weights[place][at] = value + change;
                loss(&weights, &batch)
            });
            weights[place][at] = value;
            let slope = (above - below) / 2e-5;
            gaps += (f64::from(found[at]) - slope).powi(2);
            whole += slope * slope;
        }
        errors.push((name, (gaps / whole).sqrt()));
    }
    println!(
        "the worst gradient is off by {:.4}",
        errors.iter().fold(0.0, |most, it| it.1.max(most))
    );
    assert!(errors.iter().all(|(_, error)| *error < TOLERANCE), "off by {errors:.4?}");
    Ok(())
}

fn loss(weights: &[Vec<f64>], batch: &Batch) -> f64 {
    let Shape { width, context, .. } = SHAPE;
    let [[tokens, positions], layers @ .., last_norm] = weights.as_chunks().0 else {
        unreachable!("every shape has embeddings and a norm");
    };
    let mut sum = 0.0;
    for (inputs, targets) in batch.inputs.chunks(context).zip(batch.targets.chunks(context)) {
        let embedded =
            inputs.iter().map(|&token| tokens[token as usize * width..][..width].to_vec());
        let mut x = add(embedded.collect(), positions.chunks(width).map(Vec::from).collect());
        for [attention_norm, qkv, output, mlp_norm, up, down] in layers.as_chunks().0 {
            x = add(linear(output, &attend(&linear(qkv, &norm(attention_norm, &x)))), x);
            let mut hidden = linear(up, &norm(mlp_norm, &x));
            hidden.iter_mut().flatten().for_each(|value| *value = gelu(*value));
            x = add(linear(down, &hidden), x);
        }
        for (state, &target) in norm(last_norm, &x).iter().zip(targets) {
            sum -= softmax(tokens.chunks(width).map(|row| dot(row, state)))[target as usize].ln();
        }
    }
    sum / batch.inputs.len() as f64
}

fn attend(qkv: &Rows) -> Rows {
    let (width, head_width) = (SHAPE.width, SHAPE.width / SHAPE.heads);
    let mut mixed = vec![Vec::new(); qkv.len()];
    for (query, row) in mixed.iter_mut().enumerate() {
        for head in (0..width).step_by(head_width) {
            let part = |token: usize, which| &qkv[token][which * width + head..][..head_width];
            let score = |key| dot(part(query, 0), part(key, 1)) / (head_width as f64).sqrt();
            let shares = softmax((0..=query).map(score));
            let mix =
                |at: usize| (0..=query).map(|key| shares[key] * part(key, 2)[at]).sum::<f64>();
            row.extend((0..head_width).map(mix));
        }
    }
    mixed
}

fn linear([weight, bias]: &[Vec<f64>; 2], x: &Rows) -> Rows {
    let outputs = |row: &Vec<f64>| {
        weight.chunks(row.len()).zip(bias).map(|(line, bias)| dot(line, row) + bias).collect()
    };
    x.iter().map(outputs).collect()
}

fn norm([weight, bias]: &[Vec<f64>; 2], x: &Rows) -> Rows {
    let normed = |row: &Vec<f64>| {
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        let deviation = (dot(row, row) / row.len() as f64 - mean * mean + 1e-5).sqrt();
        (0..row.len()).map(|at| (row[at] - mean) / deviation * weight[at] + bias[at]).collect()
    };
    x.iter().map(normed).collect()
}

fn gelu(x: f64) -> f64 {
    let inner = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
    0.5 * x * (1.0 + inner.tanh())
}

fn softmax(scores: impl Iterator<Item = f64>) -> Vec<f64> {
    let powers = Vec::from_iter(scores.map(f64::exp));
    let sum: f64 = powers.iter().sum();
    powers.into_iter().map(|power| power / sum).collect()
}

fn add(mut a: Rows, b: Rows) -> Rows {
    a.iter_mut().flatten().zip(b.iter().flatten()).for_each(|(a, b)| *a += b);
    a
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
