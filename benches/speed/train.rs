//! The example's GPT-2 as a benchmark: one step of training, on seeded weights and tokens.

use cutwater::{Graph, PlanOptions};
use cutwater_gpt2::{
    Outcome, corpus::Batch, ranks::Ranks, shape::Shape, state::State, trainer::Trainer,
};
use cutwater_testing::random_indices;

use crate::decode::sizes_from;

pub const ROW: &str = "train-gpt2";
/// The variable that sets the sizes, and those of GPT-2 124M with 16 sequences.
const SHAPE: [&str; 2] = ["TRAIN_SHAPE", "12,768,12,50257,1024,16"];
/// Low enough that replays do not learn their one batch, whose gradients would then vanish.
pub const RATE: f32 = 1e-5;

#[derive(Clone, Copy)]
pub struct Case {
    pub shape: Shape,
    pub batch: usize,
}

pub fn case() -> Outcome<Case> {
    let wanted = "layers, width, heads, vocabulary, context and batch";
    let [layers, width, heads, vocabulary, context, batch] = sizes_from(SHAPE, wanted)?;
    let shape = Shape { layers, width, heads, vocabulary, context };
    shape.check(batch)?;
    Ok(Case { shape, batch })
}

impl Case {
    /// Those of the products and of causal attention. The backward pass takes two for each.
    pub fn operations(&self) -> usize {
        let Shape { layers, width, vocabulary, context, .. } = self.shape;
        6 * self.batch * context * width * (layers * (12 * width + context) + vocabulary)
    }

    /// The step as a graph whose loss has been seen to fall, and all the bytes that it holds.
    pub fn capture(&self) -> Outcome<(Graph, usize)> {
        let (Self { shape, batch }, ranks) = (*self, Ranks::start(1)?);
        let in_use = || ranks.stream().device().memory_stats().map(|stats| stats.in_use);
        let before = in_use()?;
        let mut state = State::seeded(ranks.stream(), shape, 0)?;
        let mut trainer =
            Trainer::new(&ranks, &mut state, batch, PlanOptions::new().autotune(true))?;
        let [inputs, targets] = [0, 1].map(|seed| {
            let draws = random_indices(seed, [shape.vocabulary]).take(batch * shape.context);
            draws.map(|[token]| token as u32).collect()
        });
        let (tokens, mut losses) = (Batch { inputs, targets }, [0.0; 3]);
        for loss in &mut losses {
            trainer.step(&tokens, RATE)?;
            *loss = trainer.loss()?;
        }
        match losses[2] < losses[0] {
            true => Ok((trainer.graph, in_use()?.saturating_sub(before))),
            false => Err(format!("the loss of {ROW} does not fall: {losses:?}").into()),
        }
    }
}
