//! The sizes of a model, and the parameters that follow from them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub vocabulary: usize,
    /// The number of tokens in a sequence.
    pub context: usize,
}

impl Shape {
    /// Refuses sizes that make no model, or one that no GPU holds with `batch` sequences.
    pub fn check(&self, batch: usize) -> Result<(), String> {
        let Self { layers, width, heads, vocabulary, context } = *self;
        let limits = [
            ("the number of layers", layers, 256),
            ("the width", width, 1 << 14),
            ("the number of heads", heads, 1 << 10),
            ("the vocabulary", vocabulary, 1 << 20),
            ("the context", context, 1 << 17),
            ("the batch", batch, (1 << 24) / context.max(1)),
        ];
        for (name, size, most) in limits {
            if !(1..=most).contains(&size) {
                return Err(format!("{name} is {size}; give a number from 1 to {most}"));
            }
        }
        if !width.is_multiple_of(8 * heads) || width / heads > 256 {
            return Err(format!(
                "a width of {width} does not suit {heads} heads; give each head a multiple of 8, \
                 up to 256"
            ));
        }
        // A parameter takes 18 bytes, and a layer keeps 16 widths of bf16 for each token.
        let gibibytes = (18 * self.parameter_count() + 32 * layers * width * batch * context) >> 30;
        if gibibytes > 1024 {
            return Err(format!(
                "a step would need {gibibytes} GiB; give a smaller model or batch"
            ));
        }
        Ok(())
    }

    pub fn parameter_count(&self) -> usize {
        self.parameters().iter().map(|(_, sizes)| sizes.iter().product::<usize>()).sum()
    }

    /// The table of tokens has unused rows at its end, so that each row of logits is aligned.
    pub fn padded_vocabulary(&self) -> usize {
        self.vocabulary.next_multiple_of(64)
    }

    /// The name and sizes of each parameter, in the model's order. Weights are `[outputs, inputs]`.
    pub fn parameters(&self) -> Vec<(String, Vec<usize>)> {
        let width = self.width;
        let with_bias = |name: String, sizes: Vec<usize>| {
            let bias = (format!("{name}.bias"), vec![sizes[0]]);
            [(format!("{name}.weight"), sizes), bias]
        };
        let layer = [
            ("attention_norm", vec![width]),
            ("qkv", vec![3 * width, width]),
            ("output", vec![width, width]),
            ("mlp_norm", vec![width]),
            ("up", vec![4 * width, width]),
            ("down", vec![width, 4 * width]),
        ];
        let mut all = vec![
            ("tokens".into(), vec![self.padded_vocabulary(), width]),
            ("positions".into(), vec![self.context, width]),
        ];
        for number in 0..self.layers {
            for (part, sizes) in &layer {
                all.extend(with_bias(format!("layers.{number}.{part}"), sizes.clone()));
            }
        }
        all.extend(with_bias("norm".into(), vec![width]));
        all
    }
}

/// Checkpoints hold this text, and are told apart by it.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layers, width, heads, vocabulary, context } = self;
        write!(
            f,
            "layers {layers}, width {width}, heads {heads}, vocabulary {vocabulary}, context {context}"
        )
    }
}
