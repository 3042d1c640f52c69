//! A formula together with the tensors and numbers that it is applied to.

use std::ptr;

use cutwater_core::{ArgumentList, DType, Error, Layout, Result, Tensor, error};
use smallvec::{SmallVec, smallvec};

use super::{
    formula::{Formula, Step},
    node::{MAX_STEPS, Node, Source},
    operand::{Member, Role},
    typed::AnyExpr,
};
use crate::{recent::Key, tensor::Placement};

/// This limit and the next keep a kernel's parameters within the 4 KiB that every GPU allows.
const MAX_TENSORS: usize = 16;
const MAX_NUMBERS: usize = 128;

/// Something that has a value for each element.
#[derive(Clone, Copy)]
enum Input<'a> {
    Tensor(&'a Tensor<'a>),
    /// What an output held before. `None` means the only one.
    Previous(Option<usize>),
    /// The position along this axis.
    Coordinate(usize),
}

#[derive(Default)]
pub(crate) struct Applied<'a> {
    pub(crate) formula: Formula,
    inputs: SmallVec<[Input<'a>; 4]>,
    numbers: SmallVec<[u64; 4]>,
    /// The node behind each step.
    visited: SmallVec<[*const Node<'a>; 16]>,
}

impl<'a> Applied<'a> {
    /// One formula that gives all of `expressions`, and computes the parts that they share once.
    pub(crate) fn new(expressions: &[&'a dyn AnyExpr]) -> Result<Self> {
        let mut applied = Self::default();
        applied.add(expressions).map(|()| applied)
    }

    /// As [`new`](Self::new), without moving so large a value.
    pub(crate) fn add(&mut self, expressions: &[&'a dyn AnyExpr]) -> Result<()> {
        for expression in expressions {
            let result = self.visit(expression.root().0)?;
            self.formula.results.push(result);
            if self.inputs.len() + self.formula.outputs() - 1 > MAX_TENSORS {
                return Err(too_many(MAX_TENSORS, "tensors, counting outputs after the first"));
            }
        }
        Ok(())
    }

    /// The elements of `tensor` as they are.
    pub(crate) fn identity(tensor: &'a Tensor<'a>) -> Self {
        let formula = Formula::identity(Some(tensor.layout().dtype()));
        Self { formula, inputs: smallvec![Input::Tensor(tensor)], ..Self::default() }
    }

    /// Adds the steps of `node`, and returns the one that gives its value.
    fn visit(&mut self, node: &'a Node<'a>) -> Result<u16> {
        if let Some(step) = self.visited.iter().position(|&visited| ptr::eq(visited, node)) {
            return Ok(step as u16);
        }
        let step = match &node.source {
            Source::Tensor(tensor) => self.input(Input::Tensor(tensor)),
            Source::Viewed(tensor) => self.input(Input::Tensor(tensor)),
            Source::Previous(output) => self.input(Input::Previous(*output)),
            Source::Coordinate(axis) => self.input(Input::Coordinate(*axis)),
            Source::Number(bits) => {
                self.numbers.push(*bits);
                Step::Number(self.numbers.len() as u16 - 1)
            }
            Source::Cast(operand) => Step::Cast(self.visit(operand)?),
            Source::Function(name, nodes) => {
                let (mut arity, mut operands) = (0, [0; 3]);
                for (operand, node) in operands.iter_mut().zip(nodes.iter()) {
                    (arity, *operand) = (arity + 1, self.visit(node)?);
                }
                Step::Function { name, arity, operands }
            }
            Source::TooDeep => return Err(too_many(MAX_STEPS, "steps")),
        };
        self.formula.steps.push((node.result, step));
        self.visited.push(node);
        match (self.inputs.len(), self.numbers.len(), self.visited.len()) {
            (inputs, ..) if inputs > MAX_TENSORS => Err(too_many(MAX_TENSORS, "tensors")),
            (_, numbers, _) if numbers > MAX_NUMBERS => Err(too_many(MAX_NUMBERS, "numbers")),
            (.., steps) if steps > MAX_STEPS => Err(too_many(MAX_STEPS, "steps")),
            (.., steps) => Ok(steps as u16 - 1),
        }
    }

    fn input(&mut self, input: Input<'a>) -> Step {
        let is_same = |known: &Input<'a>| match (*known, input) {
            (Input::Tensor(known), Input::Tensor(new)) => ptr::eq(known, new),
            (Input::Previous(known), Input::Previous(new)) => known == new,
            (Input::Coordinate(known), Input::Coordinate(new)) => known == new,
            _ => false,
        };
        let place = self.inputs.iter().position(is_same).unwrap_or_else(|| {
            self.inputs.push(input);
            self.inputs.len() - 1
        });
        Step::Input(place as u16)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &'a Layout> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Tensor(tensor) => Some(tensor.layout()),
            Input::Previous(_) | Input::Coordinate(_) => None,
        })
    }

    /// The shape that the tensors broadcast to, for work that has no output to take its shape from.
    pub(crate) fn shape(&self) -> Result<SmallVec<[usize; 8]>> {
        if self.inputs.iter().any(|input| matches!(input, Input::Previous(_))) {
            return Err(error!(
                InvalidArgument,
                "a new or reduced output holds nothing for `Expr::previous` to read; use `map`"
            ));
        }
        let rank = self.layouts().map(|layout| layout.shape().len()).max().unwrap_or(0);
        let mut shape = SmallVec::from_elem(1, rank);
        for layout in self.layouts() {
            for (size, &own) in shape.iter_mut().rev().zip(layout.shape().iter().rev()) {
                if *size == 1 {
                    *size = own;
                }
            }
        }
        self.layouts().try_for_each(|layout| layout.broadcast(&shape).map(drop))?;
        Ok(shape)
    }

    /// Adds each input to `members`, as a tensor of `shape`. Those that are there already are the
    /// outputs.
    #[inline]
    pub(crate) fn add_members(
        &self,
        shape: &[usize],
        members: &mut SmallVec<[Member; 4]>,
    ) -> Result<()> {
        let outputs = members.len();
        for input in &self.inputs {
            members.push(match *input {
                Input::Tensor(tensor) => {
                    let layout = tensor.layout().broadcast(shape)?;
                    Member {
                        placement: Placement::new(layout, tensor.memory().as_raw()),
                        role: Role::Read,
                    }
                }
                Input::Previous(output) => previous(output, &members[..outputs])?,
                Input::Coordinate(axis) => coordinate(axis, shape)?,
            });
        }
        Ok(())
    }

    /// Adds all that a plan may depend on to `key`: the formula, and what each input is.
    #[inline]
    pub(crate) fn describe(&self, key: &mut Key) {
        self.formula.describe(key);
        for input in &self.inputs {
            match *input {
                Input::Tensor(tensor) => key.push_tensor(tensor.layout(), tensor.memory().as_raw()),
                Input::Previous(None) => key.push(1),
                Input::Previous(Some(output)) => key.extend([2, output as u64]),
                Input::Coordinate(axis) => key.extend([3, axis as u64]),
            }
        }
    }

    /// Adds a kernel's last arguments: the address of each input, followed by what `push_walk` adds
    /// for the input of that number, and then the numbers. `outputs` has the outputs' addresses.
    #[inline]
    pub(crate) fn push_arguments<'b>(
        &self,
        arguments: &mut ArgumentList<'b>,
        outputs: &[u64],
        push_walk: impl Fn(&mut ArgumentList<'b>, usize),
    ) where
        'a: 'b,
    {
        for (place, input) in self.inputs.iter().enumerate() {
            match *input {
                Input::Tensor(tensor) => arguments.push(tensor.memory()),
                // An output is kept in order as an argument of its own.
                Input::Previous(output) => arguments.push(outputs[output.unwrap_or(0)]),
                Input::Coordinate(_) => arguments.push(0u64),
            };
            push_walk(arguments, place);
        }
        for &number in &self.numbers {
            arguments.push(number);
        }
    }
}

fn previous(output: Option<usize>, outputs: &[Member]) -> Result<Member> {
    let count = outputs.len();
    let Some(output) = output.or((count == 1).then_some(0)) else {
        return Err(error!(
            InvalidArgument,
            "`Expr::previous` could mean any of the {count} outputs; name one with \
             `Expr::previous_of`"
        ));
    };
    outputs.get(output).copied().ok_or_else(|| {
        error!(
            InvalidArgument,
            "`Expr::previous_of({output})` names no output; there are {count}, counting from 0"
        )
    })
}

/// A tensor with no memory, in which an element's offset is its position along `axis`.
fn coordinate(axis: usize, shape: &[usize]) -> Result<Member> {
    if axis >= shape.len() {
        return Err(error!(
            InvalidArgument,
            "`Expr::coordinate({axis})` names no axis of the shape {shape:?}; count from 0, and give \
             the shape by a tensor or by the output of `map`"
        ));
    }
    let strides: SmallVec<[_; 8]> =
        (0..shape.len()).map(|each| usize::from(each == axis)).collect();
    let layout = Layout::strided(DType::U8, shape, &strides)?;
    Ok(Member { placement: Placement::new(layout, 0), role: Role::Coordinate })
}

#[cold]
fn too_many(limit: usize, what: &str) -> Error {
    error!(
        InvalidArgument,
        "the expression has more than {limit} {what}; split it into several maps"
    )
}

#[cfg(test)]
mod tests {
    use cutwater_core::ErrorKind::InvalidArgument;
    use cutwater_testing::assert_refused;

    use super::*;
    use crate::Expr;

    fn formula(expression: Expr<'_, f32>) -> Result<Formula> {
        Ok(Applied::new(&[&expression])?.formula)
    }

    #[test]
    fn numbers_are_no_part_of_a_formula() {
        let scaled = |factor: f32| formula(Expr::previous() * factor).unwrap();
        assert_eq!(scaled(2.0), scaled(f32::NAN));
    }

    #[test]
    fn a_shared_part_is_one_step() {
        let squares = (0..100).fold(Expr::previous(), |x, _| &x * &x);
        let both = Applied::new(&[&(&squares + 1.0), &squares]).unwrap().formula;
        assert_eq!((both.steps.len(), &both.results[..]), (103, &[102, 100][..]));
        assert_eq!(formula(squares).unwrap().steps.len(), 101);
    }

    #[test]
    fn an_expression_past_the_limits_is_refused() {
        let chain = |steps| (1..steps).fold(Expr::previous(), |x, _| -x);
        assert_eq!(formula(chain(MAX_STEPS)).unwrap().steps.len(), MAX_STEPS);
        for long in [chain(MAX_STEPS + 1), chain(300) + chain(300), chain(1_000_000)] {
            assert_refused(formula(long), InvalidArgument, &["512 steps"]);
        }
        let sum = (0..=MAX_NUMBERS).fold(Expr::previous(), |x, _| x + 1.0);
        assert_refused(formula(sum), InvalidArgument, &["128 numbers"]);
        let position = Expr::<u32>::coordinate(0);
        let outputs = |count| Applied::new(&vec![&position as _; count]).map(drop);
        outputs(MAX_TENSORS).unwrap();
        assert_refused(outputs(MAX_TENSORS + 1), InvalidArgument, &["16 tensors", "outputs"]);
    }

    #[test]
    fn previous_and_coordinate_must_name_what_is_there() {
        let members = |expression: Expr<'_, f32>, outputs: usize| {
            let placement = Placement::new(Layout::contiguous(DType::F32, &[2, 3])?, 256);
            let mut members = smallvec![Member { placement, role: Role::Written }; outputs];
            Applied::new(&[&expression])?.add_members(&[2, 3], &mut members)?;
            Result::<_>::Ok(members[outputs].placement.layout.strides().to_vec())
        };
        assert_eq!(members(Expr::previous_of(1), 2).unwrap(), [3, 1]);
        assert_eq!(members(Expr::coordinate(0), 1).unwrap(), [1, 0]);
        assert_refused(members(Expr::previous(), 2), InvalidArgument, &["previous_of"]);
        assert_refused(members(Expr::previous_of(2), 2), InvalidArgument, &["there are 2"]);
        assert_refused(members(Expr::coordinate(2), 1), InvalidArgument, &["[2, 3]"]);
    }
}
