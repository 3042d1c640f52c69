//! Attention as two smaller calls.

use std::ops::Range;

use cutwater_core::{Layout, Result};
use cutwater_planning::{Halves, Part, Region, Settings};

use super::problem::{AttentionOp, BY_KEY, GRADIENTS, KEYS, Pass, Problem, QUERIES, VALUES};

/// Halves the batch, or else the heads, and any dropout's `seeds` with them. `None` for a single head.
pub(super) fn by_head(
    problem: &Problem,
    seeds: Option<Layout>,
    settings: Settings,
) -> Option<Result<Halves<AttentionOp>>> {
    let ([batch, heads, ..], key_heads) = (problem.score_shape(), problem.given[KEYS].shape()[1]);
    let halves =
        |size: usize, unit: usize| Some([0..size / 2 * unit, size / 2 * unit..size * unit]);
    let (axis, ranges, summed) = if batch > 1 {
        (0, [halves(batch, 1), halves(batch, 1)], &[][..])
    } else if key_heads > 1 {
        (1, [halves(key_heads, heads / key_heads), halves(key_heads, 1)], &[][..])
    } else if heads > 1 {
        // Both halves share the one head of keys and values, and so add to its gradients.
        (1, [halves(heads, 1), None], &[KEYS, VALUES][..])
    } else {
        return None;
    };
    Some(split(problem, seeds, axis, ranges, summed, settings))
}

/// Splits the gradients into a call for the keys before `middle` and a call for the rest.
///
/// Given the output and the log sums, one key's gradients do not depend on the other keys, and the
/// queries' gradient is a sum over the keys. `None` if a half would be empty, or if there is a
/// mask, which cuDNN could not position rightly in the first half.
pub(super) fn by_key(
    problem: &Problem,
    middle: usize,
    settings: Settings,
) -> Option<Result<Halves<AttentionOp>>> {
    let ranges = [None, Some([0..middle, middle..problem.score_shape()[3]])];
    (problem.operation.pass == Pass::Gradients && !problem.is_masked && middle > 0)
        .then(|| split(problem, None, 2, ranges, &[QUERIES], settings))
}

/// Splits a call along `axis`. `ranges` has the two halves' ranges in the tensors that have a row
/// for each query, and then in those with a row for each key. `None` gives both halves the whole
/// tensors. `summed` are the gradients that both halves add to.
fn split(
    problem: &Problem,
    seeds: Option<Layout>,
    axis: usize,
    ranges: [Option<[Range<usize>; 2]>; 2],
    summed: &[usize],
    settings: Settings,
) -> Result<Halves<AttentionOp>> {
    let is_backward = problem.operation.pass == Pass::Gradients;
    let part = |half: usize| -> Result<_> {
        let region = |(place, &layout)| match &ranges[usize::from(BY_KEY.contains(&place))] {
            Some(ranges) => Region::whole(layout).narrow(axis, ranges[half].clone()),
            None => Ok(Region::whole(layout)),
        };
        let mut regions =
            problem.given.iter().enumerate().map(region).collect::<Result<Vec<_>>>()?;
        let outputs = regions.split_off(if is_backward { GRADIENTS[0] } else { VALUES + 1 });
        let seeds = seeds.as_ref().map(|seeds| region((QUERIES, seeds))).transpose()?;
        let inputs = regions.into_iter().map(Some).chain([seeds, None]).collect();
        let operation = AttentionOp { is_causal: problem.is_masked, ..problem.operation };
        Ok(Part { operation, inputs, outputs })
    };
    Halves::new([part(0)?, part(1)?], if is_backward { summed } else { &[] }, settings)
}

#[cfg(test)]
mod tests {
    use cutwater_core::DType;
    use cutwater_planning::Operand;

    use super::*;
    use crate::attention::problem::tests::{plain, sized};

    const ROOMY: Settings = Settings::with_limit(usize::MAX);

    /// The start and the shape of the queries and of the keys in the second half.
    fn second(halves: Option<Result<Halves<AttentionOp>>>) -> [(usize, Vec<usize>); 2] {
        let inputs = &halves.unwrap().unwrap().parts[1].inputs;
        [QUERIES, KEYS]
            .map(|place| inputs[place].unwrap())
            .map(|region| (region.start, region.layout.shape().into()))
    }

    #[test]
    fn each_head_stays_with_its_keys() {
        let grouped = |batch, heads, key_heads| {
            let operand = |heads| {
                Operand::aligned(Layout::contiguous(DType::F16, &[batch, heads, 2, 8]).unwrap())
            };
            let operands = [heads, key_heads, key_heads, heads].map(operand);
            by_head(
                &Problem::new(plain(Pass::Inference, true), &operands, None).unwrap(),
                None,
                ROOMY,
            )
        };
        assert_eq!(second(grouped(3, 6, 3)), [(96, vec![2, 6, 2, 8]), (48, vec![2, 3, 2, 8])]);
        assert_eq!(second(grouped(1, 6, 3)), [(32, vec![1, 4, 2, 8]), (16, vec![1, 2, 2, 8])]);
        assert_eq!(second(grouped(1, 6, 1)), [(48, vec![1, 3, 2, 8]), (0, vec![1, 1, 2, 8])]);
        assert!(grouped(1, 1, 1).is_none());
    }

    #[test]
    fn only_unmasked_gradients_are_split_by_key() {
        let split =
            |pass, is_causal| by_key(&sized(pass, is_causal, [2, 4, 50, 192, 8, 8]), 160, ROOMY);
        assert_eq!(
            second(split(Pass::Gradients, false)),
            [(0, vec![2, 4, 50, 8]), (1280, vec![2, 4, 32, 8])]
        );
        assert!(split(Pass::Gradients, true).is_none() && split(Pass::Training, false).is_none());
    }
}
