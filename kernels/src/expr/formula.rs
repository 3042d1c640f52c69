//! Expressions as a list of steps, apart from the tensors and numbers that they are applied to.

use std::fmt::Write;

use cutwater_core::DType;
use smallvec::{SmallVec, smallvec};

use super::{node::Type, operand::Operand};
use crate::recent::Key;

/// The functions that take tens of instructions, or branch.
const BULKY: [&str; 15] = [
    "div",
    "rem",
    "sin",
    "cos",
    "powf",
    "sqrt",
    "rsqrt",
    "exp",
    "ln",
    "tanh",
    "erf",
    "sigmoid",
    "silu",
    "gelu",
    "gelu_tanh",
];
/// The most bulky steps that are inlined. A formula with more calls them as functions, since
/// hundreds of inlined copies take a minute to compile.
const MOST_INLINED: usize = 16;
/// The most instructions in a thread's copies of the formula, of which it has one for each of its
/// elements. More take long to compile and gain nothing, since arithmetic then limits the speed,
/// and not memory.
const MOST_INSTRUCTIONS: usize = 2048;

/// Each number is the place of an input, of a number or of an earlier step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Input(u16),
    Number(u16),
    Cast(u16),
    /// The first `arity` of `operands` are its arguments.
    Function {
        name: &'static str,
        arity: u8,
        operands: [u16; 3],
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Formula {
    /// Each uses only earlier ones.
    pub(super) steps: SmallVec<[(Type, Step); 8]>,
    /// The step that gives each output.
    pub(super) results: SmallVec<[u16; 4]>,
}

impl Formula {
    /// The first input as it is.
    pub(crate) fn identity(of: Type) -> Self {
        Self { steps: smallvec![(of, Step::Input(0))], results: smallvec![0] }
    }

    pub(crate) fn outputs(&self) -> usize {
        self.results.len()
    }

    /// The type of a tensor that holds one of the results, which for `bool` is u8.
    pub(crate) fn dtype(&self, output: usize) -> DType {
        self.steps[usize::from(self.results[output])].0.unwrap_or(DType::U8)
    }

    /// Whether its only result is an input, converted or not.
    pub(crate) fn only_loads(&self) -> bool {
        matches!(self.steps[..], [(_, Step::Input(_))])
    }

    /// Adds words to `key` that no other formula gives.
    #[inline]
    pub(super) fn describe(&self, key: &mut Key) {
        key.push((self.steps.len() as u64) << 32 | self.results.len() as u64);
        for &(result, step) in &self.steps {
            let (kind, places) = match step {
                Step::Input(input) => (0, [input, 0, 0]),
                Step::Number(number) => (1, [number, 0, 0]),
                Step::Cast(step) => (2, [step, 0, 0]),
                Step::Function { operands, .. } => (3, operands),
            };
            let head = result.map_or(0, |dtype| dtype as u64 + 1) << 2 | kind;
            key.push(places.into_iter().fold(head, |word, place| word << 16 | u64::from(place)));
            if let Step::Function { name, .. } = step {
                // The text is constant, so where it lies stands for it.
                key.extend([name.as_ptr().addr() as u64, name.len() as u64]);
            }
        }
        self.results.iter().for_each(|&step| key.push(step.into()));
    }

    fn bulky_steps(&self) -> usize {
        let is_bulky =
            |step: &Step| matches!(step, Step::Function { name, .. } if BULKY.contains(name));
        self.steps.iter().filter(|(_, step)| is_bulky(step)).count()
    }

    fn calls_bulky_steps(&self) -> bool {
        self.bulky_steps() > MOST_INLINED
    }

    /// About how many instructions one element takes.
    pub(crate) fn instructions(&self) -> usize {
        self.steps.len() + 16 * self.bulky_steps()
    }

    /// The most elements that one thread should work on at once. It is a power of two.
    pub(crate) fn most_copies(&self) -> usize {
        1 << (MOST_INSTRUCTIONS / self.instructions()).max(1).ilog2()
    }

    /// C++ that defines the functions which the lambda calls, and does not inline.
    pub(crate) fn called_functions(&self) -> String {
        let define = |name| {
            format!(
                "template <class... T> CALLED auto called_{name}(T... x) {{ return apply::{name}(x...); }}\n"
            )
        };
        if self.calls_bulky_steps() { BULKY.map(define).concat() } else { String::new() }
    }

    /// A kernel's last parameters, which are the numbers. Each follows a comma.
    pub(crate) fn number_parameters(&self) -> String {
        let numbers = self.steps.iter().filter(|(_, step)| matches!(step, Step::Number(_)));
        (0..numbers.count()).map(|number| format!(", u64 n{number}")).collect()
    }

    /// A C++ lambda from one element of each of `inputs` to the result, or to the `Results` of
    /// `functions.cuh` if there are several.
    pub(crate) fn lambda(&self, inputs: &[Operand]) -> String {
        let element = |(id, input): (usize, &Operand)| format!("{} x{id}", input.element());
        let elements: Vec<_> = inputs.iter().enumerate().map(element).collect();
        let mut text = format!("[=]({}) {{\n", elements.join(", "));
        let calls_bulky_steps = self.calls_bulky_steps();
        for (place, (result, step)) in self.steps.iter().enumerate() {
            let result = result.map_or("bool".into(), |dtype| dtype.to_string());
            let value = match *step {
                Step::Input(input) => format!("widen(convert<{result}>(x{input}))"),
                Step::Number(number) => format!("widen(number<{result}>(n{number}))"),
                Step::Cast(step) => format!("widen(convert<{result}>(v{step}))"),
                Step::Function { name, arity, operands } => {
                    let operands = operands.map(|step| format!("v{step}"));
                    let is_called = calls_bulky_steps && BULKY.contains(&name);
                    let prefix = if is_called { "called_" } else { "apply::" };
                    format!("{prefix}{name}({})", operands[..arity.into()].join(", "))
                }
            };
            let _ = writeln!(text, "const auto v{place} = {value};");
        }
        let results = self.results.iter().rev().map(|step| format!("v{step}"));
        let results = results.reduce(|rest, first| format!("results({first}, {rest})"));
        text + &format!("return {};\n}}", results.unwrap_or_default())
    }
}
