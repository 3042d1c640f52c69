//! Whether a call goes to cuDNN whole, in halves or not at all.
//!
//! cuDNN and our kernel draw different dropout masks, and each half of a call draws its own. So
//! with dropout both passes must take one course. It is then chosen from the sizes alone: as for
//! the gradients of contiguous tensors, whatever the pass, the layouts and the options are.

use cutwater_core::{Result, error};
use cutwater_planning::{Platform, Settings};

use super::problem::{Pass, Problem};
use crate::{
    defects::{ATTENTION, ForAttention as Workaround},
    envelope::{self, Verdict},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Course {
    Cudnn {
        has_native: bool,
        needs_second_query: bool,
    },
    HalvesByHead,
    /// The gradients of the keys before this one, and of the rest.
    HalvesByKey(usize),
    OwnKernel,
}

impl Course {
    pub(super) fn of(problem: &Problem, platform: Platform, settings: Settings) -> Result<Self> {
        if problem.operation.dropout.is_none() {
            return Self::of_one_pass(problem, platform, settings, settings);
        }
        // Halves small enough for repeatable gradients suit the others too. Packed sequences are
        // never halved.
        let (plain, pair) = (Settings::default(), problem.as_contiguous_gradients()?);
        let sized = Settings { repeatable: problem.packing.is_none(), ..plain };
        let course = match Self::of_one_pass(&pair, platform, plain, sized)? {
            Self::Cudnn { needs_second_query: true, .. } | Self::HalvesByKey(_) => Self::OwnKernel,
            course => course,
        };
        if matches!(course, Self::Cudnn { .. })
            && problem.operation.pass == Pass::Gradients
            && Self::of_one_pass(&pair, platform, settings, settings)? != course
        {
            return Err(error!(
                Unsupported,
                "only cuDNN can draw the forward pass's mask again, and it has no repeatable \
                 gradients of this size on this GPU; leave out `repeatable` or the dropout"
            ));
        }
        Ok(course)
    }

    /// The defects are looked up with `settings`, and the envelope with `sized`.
    fn of_one_pass(
        problem: &Problem,
        platform: Platform,
        settings: Settings,
        sized: Settings,
    ) -> Result<Self> {
        let workarounds = platform.workarounds(ATTENTION, problem, settings);
        let (workaround, keys) = (workarounds.iter().copied().min(), problem.score_shape()[3]);
        let needs_second_query = workaround == Some(Workaround::SecondQuery);
        let verdict = match needs_second_query {
            true => envelope::of_attention(&problem.clone().with_second_query()?, sized),
            false => envelope::of_attention(problem, sized),
        };
        Ok(match (verdict, workaround) {
            (Verdict::Outside, _) | (_, Some(Workaround::OwnKernel)) => Self::OwnKernel,
            (Verdict::TooLarge, _) => Self::HalvesByHead,
            (_, Some(Workaround::PartialTileApart)) => Self::HalvesByKey(keys - keys % 128),
            (_, Some(Workaround::LastKeysApart)) => Self::HalvesByKey(keys - 32),
            (_, Some(Workaround::SecondQuery | Workaround::NoNativeOperation) | None) => {
                let has_native = !workarounds.contains(&Workaround::NoNativeOperation);
                Self::Cudnn { has_native, needs_second_query }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use cutwater_core::{ComputeCapability, DType, Layout};
    use cutwater_kernels::internal::byte_len;
    use cutwater_loader::Version;
    use cutwater_planning::Operand;
    use cutwater_testing::sample::Choices;

    use super::*;
    use crate::{
        attention::problem::{AttentionOp, Probability, tests::sized},
        limits::MOST_BYTES,
    };

    #[test]
    fn both_passes_with_dropout_take_one_course() {
        let (mut choices, mut seen) = (Choices::new(1), HashSet::new());
        for _ in 0..2000 {
            let (minor, major) =
                (choices.pick(&[10, 14, 19, 26]), choices.pick(&[7, 8, 9, 9, 10, 12]));
            let gpu = ComputeCapability::new(major, 0);
            let platform = Platform { version: Version::new(9, minor, 2), gpu };
            let (keys, width) =
                (choices.pick(&[1, 64, 192, 200, 256, 16_384]), choices.pick(&[20, 64, 64, 192]));
            let longest = choices.once_in(3).then_some(4096);
            let [batch, queries] = match longest {
                Some(_) => [1, keys],
                None => [choices.pick(&[1, 9]), choices.pick(&[1, keys, keys])],
            };
            let (sizes, is_causal) = ([batch, 8, queries, keys, width, width], choices.once_in(2));
            let starts = longest.and(Layout::contiguous(DType::I32, &[40]).ok());
            let courses = [Pass::Training, Pass::Gradients].map(|pass| {
                let scattered = sized(pass, is_causal, sizes).given.into_iter().map(|own| {
                    let layout = choices.layout(own.dtype(), own.shape()).unwrap();
                    let mut strides = layout.strides().to_vec();
                    strides[0] += choices.pick(&[0, 0, 1 << 31]);
                    Operand::aligned(Layout::strided(own.dtype(), own.shape(), &strides).unwrap())
                });
                let dropout = Some(Probability::new(0.1));
                let operation = AttentionOp { pass, is_causal, dropout, longest };
                let problem =
                    Problem::new(operation, &scattered.collect::<Vec<_>>(), starts).unwrap();
                let settings = Settings { repeatable: choices.once_in(2), ..Settings::default() };
                let course = Course::of(&problem, platform, settings);
                assert!(course.is_ok() || settings.repeatable && (major > 9 || longest.is_some()));
                let fits = problem.tensors.iter().all(|own| byte_len(own.layout()) <= MOST_BYTES);
                assert!(fits || !matches!(course, Ok(Course::Cudnn { .. })), "{problem:?}");
                course.ok()
            });
            assert!(courses[1].is_none() || courses[0] == courses[1], "{sizes:?} on {platform:?}");
            seen.insert(courses[1].as_ref().map(std::mem::discriminant));
        }
        // cuDNN, halves, our kernel and a refusal.
        assert_eq!(seen.len(), 4);
    }
}
