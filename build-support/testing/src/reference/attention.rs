//! Scaled dot-product attention and its gradients.

use std::{collections::HashMap, ops::Range, rc::Rc};

use crate::{Expected, HostTensor};

/// Scaled dot-product attention, with the last query level with the last key.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Attention {
    pub is_causal: bool,
    pub scale: f64,
}

impl Attention {
    /// The head of the keys and values that a head of the queries uses.
    pub fn key_head([queries, keys, _]: [&HostTensor; 3], head: usize) -> usize {
        head / (queries.shape()[1] / keys.shape()[1])
    }

    /// For many results of the same inputs. The gradients need `upstream`, that of the output.
    pub fn results<'a>(
        &self,
        inputs: [&'a HostTensor; 3],
        upstream: Option<&'a HostTensor>,
    ) -> AttentionResults<'a> {
        let tiny = Expected::exactly(0.0).rounded(inputs[0].layout.dtype()).slack;
        let rounding = Expected::exactly(1.0).rounded(inputs[0].layout.dtype()).slack;
        let (heads, rows) = (HashMap::new(), HashMap::new());
        AttentionResults {
            attention: *self,
            dropout: None,
            sequences: None,
            inputs,
            upstream,
            rounding,
            tiny,
            heads,
            rows,
        }
    }

    /// The weight of each key that a query sees, and the logarithm of their divisor.
    pub fn weights(&self, inputs: [&HostTensor; 3], query: [usize; 3]) -> (Vec<f64>, f64) {
        let row = self.results(inputs, None).row(&query);
        (row.weights.iter().map(|weight| weight.value).collect(), row.log_sum.value)
    }

    /// One element of the output.
    pub fn output(&self, inputs: [&HostTensor; 3], at: &[usize]) -> Expected {
        self.results(inputs, None).output(at)
    }
}

/// The elements of attention's results, which share the work for each query.
///
/// A score is a sum in f32. Each weight, and each score's gradient, may be rounded to the tensors'
/// type before it is multiplied.
#[derive(Debug)]
pub struct AttentionResults<'a> {
    attention: Attention,
    /// The factor of the weights that are kept, and a tensor that is 1 for those.
    dropout: Option<(f64, HostTensor)>,
    /// The tokens of each, if they are packed.
    sequences: Option<Vec<Range<usize>>>,
    inputs: [&'a HostTensor; 3],
    upstream: Option<&'a HostTensor>,
    /// The relative error of a rounding to the tensors' type, and the absolute one near 0.
    rounding: f64,
    tiny: f64,
    /// By batch and key head.
    heads: HashMap<[usize; 2], Rc<Head>>,
    rows: HashMap<[usize; 3], Rc<Row>>,
}

/// The keys and the values of one head.
type Head = [Vec<Vec<f64>>; 2];

/// All that follows from one query.
#[derive(Debug)]
struct Row {
    /// Up to the last key that it sees, and after any dropout.
    weights: Vec<Expected>,
    log_sum: Expected,
    output: Vec<Expected>,
    /// Those of the products of the query and each key, if there is an upstream gradient.
    gradients: Vec<Expected>,
}

fn vector(tensor: &HostTensor, [batch, head, row]: [usize; 3]) -> Vec<f64> {
    (0..tensor.shape()[3]).map(|column| tensor.at(&[batch, head, row, column])).collect()
}

fn dot(left: &[f64], right: &[f64]) -> Expected {
    left.iter().zip(right).map(|(left, right)| left * right).collect()
}

/// The sum of inexact numbers, each times an exact one.
fn weighted(terms: impl Iterator<Item = (Expected, f64)>) -> Expected {
    terms.fold(Expected::exactly(0.0), |sum, (number, factor)| {
        let term = number.times(factor);
        Expected { value: sum.value + term.value, slack: sum.slack + term.slack }
    })
}

impl AttentionResults<'_> {
    /// With dropout that keeps the weights where `mask` is 1.
    pub fn dropout(self, probability: f32, mask: HostTensor) -> Self {
        Self { dropout: Some((1.0 / (1.0 - f64::from(probability)), mask)), ..self }
    }

    /// For packed sequences, whose starts may be any numbers.
    pub fn packed(self, starts: &[i64], longest: usize) -> Self {
        let tokens = self.inputs[0].shape()[2];
        let raised = |last: &mut usize, &start: &i64| {
            *last = (start.max(0) as usize).clamp(*last, tokens);
            Some(*last)
        };
        let starts: Vec<_> = starts.iter().scan(0, raised).collect();
        let sequences =
            starts.windows(2).map(|pair| pair[0]..pair[0] + longest.min(pair[1] - pair[0]));
        Self { sequences: Some(sequences.collect()), ..self }
    }

    fn head(&mut self, batch: usize, head: usize) -> Rc<Head> {
        let ([_, keys, values], head) = (self.inputs, Attention::key_head(self.inputs, head));
        let matrix = |tensor: &HostTensor| {
            (0..tensor.shape()[2]).map(|row| vector(tensor, [batch, head, row])).collect()
        };
        self.heads
            .entry([batch, head])
            .or_insert_with(|| Rc::new([keys, values].map(matrix)))
            .clone()
    }

    fn row(&mut self, at: &[usize]) -> Rc<Row> {
        let at = [at[0], at[1], at[2]];
        if !self.rows.contains_key(&at) {
            let row = Rc::new(self.solve(at));
            self.rows.insert(at, row);
        }
        self.rows[&at].clone()
    }

    fn solve(&mut self, at: [usize; 3]) -> Row {
        let (Attention { is_causal, scale }, queries) = (self.attention, self.inputs[0]);
        let ([keys, values], query) = (&*self.head(at[0], at[1]), vector(queries, at));
        let mut seen = 0..keys.len() - if is_causal { queries.shape()[2] - 1 - at[2] } else { 0 };
        if let Some(sequences) = &self.sequences {
            let Some(own) = sequences.iter().find(|own| own.contains(&at[2])) else {
                let zero = Expected::exactly(0.0);
                let output = vec![zero; self.inputs[2].shape()[3]];
                return Row { weights: vec![], log_sum: zero, output, gradients: vec![] };
            };
            seen = own.start..own.end.min(seen.end);
        }
        let hidden = (0..seen.start).map(|_| Expected::exactly(f64::NEG_INFINITY));
        let scores: Vec<_> =
            hidden.chain(seen.map(|key| dot(&query, &keys[key]).times(scale))).collect();
        let top = scores.iter().map(|score| score.value).fold(f64::NEG_INFINITY, f64::max);
        let log_sum = top + scores.iter().map(|score| (score.value - top).exp()).sum::<f64>().ln();
        // A weight moves with its own score, and with the divisor.
        let drift = 2.0 * scores.iter().map(|score| score.slack).fold(0.0, f64::max);
        let weight = |score: &Expected| {
            let value = (score.value - log_sum).exp();
            Expected { value, slack: value * (2.0 * self.rounding + drift) + self.tiny }
        };
        let factor = |key: usize| {
            let own =
                |(factor, mask): &(f64, HostTensor)| factor * mask.at(&[at[0], at[1], at[2], key]);
            self.dropout.as_ref().map_or(1.0, own)
        };
        let undropped: Vec<_> = scores.iter().map(weight).collect();
        let weights: Vec<_> =
            undropped.iter().enumerate().map(|(key, weight)| weight.times(factor(key))).collect();
        let column = |column: usize| {
            weights.iter().zip(values).map(move |(&weight, value)| (weight, value[column]))
        };
        let output: Vec<_> =
            (0..self.inputs[2].shape()[3]).map(|at| weighted(column(at))).collect();

        let mut gradients = Vec::new();
        if let Some(upstream) = self.upstream {
            let upstream = vector(upstream, at);
            // The gradients start from the stored output. The roundings of its weights are
            // independent, and to add up their worst cases would hide a wrong gradient.
            let stored = output.iter().enumerate().map(|(at, exact)| {
                let terms = || column(at).map(|(weight, value)| weight.value * value);
                let typical =
                    exact.value.abs() + terms().map(|term| term * term).sum::<f64>().sqrt();
                let drifted = drift * terms().map(f64::abs).sum::<f64>();
                let underflow = self.tiny * column(at).map(|(_, value)| value.abs()).sum::<f64>();
                let slack = 4.0 * self.rounding * typical + drifted + underflow + self.tiny;
                Expected { value: exact.value, slack }
            });
            let mean = weighted(stored.zip(upstream.iter().copied()));
            gradients.extend(undropped.iter().enumerate().map(|(key, weight)| {
                let own = dot(&upstream, &values[key]).times(factor(key));
                let rounded = (2.0 * self.rounding * weight.value + weight.slack)
                    * (own.value.abs() + mean.value.abs());
                let slack = weight.value * (own.slack + mean.slack) + rounded + self.tiny;
                let gradient =
                    Expected { value: weight.value * (own.value - mean.value), slack }.times(scale);
                Expected { slack: gradient.slack + self.tiny, ..gradient }
            }));
        }
        Row {
            weights,
            log_sum: Expected { value: log_sum, slack: 1e-3 + drift },
            output,
            gradients,
        }
    }

    /// One element of the output.
    pub fn output(&mut self, at: &[usize]) -> Expected {
        self.row(at).output[at[3]]
    }

    /// The logarithm of one softmax's divisor.
    pub fn log_sum(&mut self, at: &[usize]) -> Expected {
        self.row(at).log_sum
    }

    /// One element of the queries' gradient.
    pub fn query_gradient(&mut self, at: &[usize]) -> Expected {
        let (row, head) = (self.row(at), self.head(at[0], at[1]));
        weighted(row.gradients.iter().copied().zip(head[0].iter().map(|key| key[at[3]])))
    }

    /// One element of the keys' gradient.
    pub fn key_gradient(&mut self, at: &[usize]) -> Expected {
        self.over_queries(at, |row| &row.gradients, self.inputs[0])
    }

    /// One element of the values' gradient.
    ///
    /// # Panics
    ///
    /// If there is no upstream gradient.
    pub fn value_gradient(&mut self, at: &[usize]) -> Expected {
        self.over_queries(at, |row| &row.weights, self.upstream.expect("an upstream gradient"))
    }

    /// One element of all three gradients, joined along the axis of heads.
    pub fn fused_gradient(&mut self, at: &[usize]) -> Expected {
        let [heads, key_heads, _] = self.inputs.map(|input| input.shape()[1]);
        let past = |heads: usize| [at[0], at[1] - heads, at[2], at[3]];
        match at[1] {
            head if head < heads => self.query_gradient(at),
            head if head < heads + key_heads => self.key_gradient(&past(heads)),
            _ => self.value_gradient(&past(heads + key_heads)),
        }
    }

    /// Sums over the queries that see a key. Each head's part may be rounded before they are added.
    fn over_queries(
        &mut self,
        at: &[usize],
        by_key: fn(&Row) -> &Vec<Expected>,
        factors: &HostTensor,
    ) -> Expected {
        let group = factors.shape()[1] / self.inputs[1].shape()[1];
        weighted((at[1] * group..(at[1] + 1) * group).map(|head| {
            let terms = (0..factors.shape()[2]).filter_map(|query| {
                let number = *by_key(&self.row(&[at[0], head, query])).get(at[2])?;
                Some((number, factors.at(&[at[0], head, query, at[3]])))
            });
            (weighted(terms).rounded(factors.layout.dtype()), 1.0)
        }))
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::{DType, Layout};

    use super::*;
    use crate::{indices, some_indices};

    fn tensors(dtype: DType, [queries, keys, width]: [usize; 3]) -> [HostTensor; 4] {
        let shapes = [[4, queries, width], [2, keys, width], [2, keys, 2], [4, queries, 2]];
        std::array::from_fn(|place| {
            let layout = Layout::contiguous(dtype, &[&[1], &shapes[place][..]].concat());
            HostTensor::random(place as u64, layout.unwrap())
        })
    }

    fn gradient(results: &mut AttentionResults<'_>, input: usize, at: &[usize]) -> Expected {
        use AttentionResults as Results;
        [Results::query_gradient, Results::key_gradient, Results::value_gradient][input](
            results, at,
        )
    }

    #[test]
    fn the_gradients_agree_with_finite_differences() {
        agree_with_finite_differences([3, 4, 3], |results| results);
        agree_with_finite_differences([7, 7, 3], |results| {
            let layout = Layout::contiguous(DType::U8, &[1, 4, 7, 7]).unwrap();
            let mask = HostTensor { layout, bytes: vec![1, 0, 1, 1, 0] };
            results.dropout(0.4, mask).packed(&[1, 3, 2, 9], 3)
        });
    }

    fn agree_with_finite_differences(
        sizes: [usize; 3],
        describe: fn(AttentionResults<'_>) -> AttentionResults<'_>,
    ) {
        let (attention, all) =
            (Attention { is_causal: true, scale: 0.7 }, tensors(DType::F64, sizes));
        let [queries, keys, values, upstream] = &all;
        let mut results = describe(attention.results([queries, keys, values], Some(upstream)));
        for (input, own) in all[..3].iter().enumerate() {
            for at in indices(own.shape()) {
                let loss = |step: f64| {
                    let numbers = indices(own.shape())
                        .map(|index| own.at(&index) + if index == at { step } else { 0.0 });
                    let moved =
                        HostTensor::repeating(own.layout, numbers.collect::<Vec<_>>().into_iter());
                    let mut inputs = [queries, keys, values];
                    inputs[input] = &moved;
                    let mut results = describe(attention.results(inputs, None));
                    indices(upstream.shape())
                        .map(|at| results.output(&at).value * upstream.at(&at))
                        .sum::<f64>()
                };
                let slope = (loss(1e-5) - loss(-1e-5)) / 2e-5;
                assert!(
                    (gradient(&mut results, input, &at).value - slope).abs() < 1e-8,
                    "{input} {at:?}"
                );
            }
        }
    }

    #[test]
    fn the_tolerance_tells_a_gradient_from_zero() {
        let (attention, all) =
            (Attention { is_causal: false, scale: 0.25 }, tensors(DType::BF16, [32, 192, 16]));
        let mut results = attention.results([&all[0], &all[1], &all[2]], Some(&all[3]));
        for (input, own) in all[..3].iter().enumerate() {
            let mut places = some_indices(own.shape(), 40);
            places.retain(|at| gradient(&mut results, input, at).allows(DType::BF16, 0.0));
            assert!(places.len() < 15, "{input}: {places:?}");
        }
    }
}
