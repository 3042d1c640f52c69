//! One call of an operation, described in full but with no data yet.

use std::{fmt, ops::Index};

use cutwater::{DType, Layout, PlanOptions, Properties, Result, Stream, Tensor, TensorMut};
use cutwater_testing::{Expected, HostTensor};
use rand::{RngExt, SeedableRng, rngs::StdRng};

/// An operation with its settings. The fuzzer does all the rest.
pub(crate) trait Operation: fmt::Debug + Send {
    /// Queues it. The outputs come in the order of the case's operands.
    fn run(&self, call: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()>;

    /// What each output must hold, given what all the operands held before.
    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, options: Options) -> Reference<'a>;

    /// Whether it passes one of its own documented limits, and so may be refused.
    fn is_beyond_limits(&self, _operands: &Named<Layout>, _gpu: &Properties) -> bool {
        false
    }

    /// Whether its manual says to run it once before it is captured.
    fn is_planned_before_a_capture(&self) -> bool {
        false
    }
}

/// From an output's name and an index into it.
pub(crate) type Reference<'a> = Box<dyn FnMut(&str, &[usize]) -> Expected + 'a>;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) options: PlanOptions,
    pub(crate) inputs: &'a Named<Tensor<'a>>,
}

/// Something for each operand, by its name.
pub(crate) struct Named<T>(pub(crate) Vec<(&'static str, T)>);

impl<T> Named<T> {
    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }
}

impl<T> Index<&str> for Named<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        self.get(name).unwrap_or_else(|| panic!("the case has no operand called {name}"))
    }
}

/// Numbers that are uniform within `spread` of `centre`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Values {
    pub(crate) centre: f64,
    pub(crate) spread: f64,
    /// A number such as NaN that takes their place once in so many times.
    pub(crate) special: Option<(f64, u32)>,
}

impl Values {
    pub(crate) const UNIT: Self = Self::around(0.0, 1.0);

    pub(crate) const fn around(centre: f64, spread: f64) -> Self {
        Self { centre, spread, special: None }
    }

    fn next(&self, rng: &mut StdRng) -> f64 {
        match self.special {
            Some((special, times)) if rng.random_ratio(1, times) => special,
            _ => self.centre + self.spread * rng.random_range(-1.0..1.0),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Input(Values),
    Output,
    /// An output that is read first.
    Updated(Values),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) layout: Layout,
    /// How many elements it starts past an aligned address.
    pub(crate) skew: usize,
}

impl Operand {
    /// Contiguous and aligned.
    pub(crate) fn new(name: &'static str, role: Role, dtype: DType, shape: &[usize]) -> Self {
        Self { name, role, layout: Layout::contiguous(dtype, shape).unwrap(), skew: 0 }
    }

    pub(crate) fn input(name: &'static str, dtype: DType, shape: &[usize], values: Values) -> Self {
        Self::new(name, Role::Input(values), dtype, shape)
    }

    pub(crate) fn output(name: &'static str, dtype: DType, shape: &[usize]) -> Self {
        Self::new(name, Role::Output, dtype, shape)
    }

    pub(crate) fn strided(self, strides: &[usize]) -> Self {
        let layout = Layout::strided(self.layout.dtype(), self.layout.shape(), strides);
        Self { layout: layout.unwrap(), ..self }
    }

    /// Dense, with its axes in memory in this order, the slowest first.
    pub(crate) fn ordered(self, axes: &[usize]) -> Self {
        let (mut strides, mut stride) = (vec![0; axes.len()], 1);
        for &axis in axes.iter().rev() {
            strides[axis] = stride;
            stride *= self.layout.shape()[axis].max(1);
        }
        self.strided(&strides)
    }

    pub(crate) fn channels_last(self, is_last: bool) -> Self {
        let pack = if is_last { Layout::channels_last } else { Layout::contiguous };
        Self { layout: pack(self.layout.dtype(), self.layout.shape()).unwrap(), ..self }
    }

    pub(crate) fn count(&self) -> usize {
        self.layout.shape().iter().product()
    }

    pub(crate) fn is_written(&self) -> bool {
        !matches!(self.role, Role::Input(_))
    }

    pub(crate) fn values(&self) -> Option<Values> {
        match self.role {
            Role::Input(values) | Role::Updated(values) => Some(values),
            Role::Output => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) autotune: bool,
    /// It runs twice, and must give the same bits.
    pub(crate) repeatable: bool,
    pub(crate) tf32: bool,
    pub(crate) winograd: bool,
    pub(crate) workspace_limit: Option<usize>,
    /// It runs as the replay of a graph.
    pub(crate) captured: bool,
}

impl Options {
    pub(crate) fn for_plans(self) -> PlanOptions {
        let options = PlanOptions::new()
            .autotune(self.autotune)
            .repeatable(self.repeatable)
            .tf32(self.tf32)
            .winograd(self.winograd);
        self.workspace_limit.map_or(options, |bytes| options.workspace_limit(bytes))
    }
}

#[derive(Debug)]
pub(crate) struct Case {
    pub(crate) operation: Box<dyn Operation>,
    pub(crate) operands: Vec<Operand>,
    pub(crate) options: Options,
    /// That of the operands' numbers.
    pub(crate) seed: u64,
}

/// An operand's numbers repeat through its memory, so the host needs few for any size. A period is
/// prime, so that an offset which wraps at a power of two finds another number.
const PERIODS: [usize; 7] = [65_521, 65_519, 65_497, 65_479, 65_449, 65_447, 65_437];

impl Case {
    pub(crate) fn new(operation: impl Operation + 'static, operands: Vec<Operand>) -> Self {
        Self { operation: Box::new(operation), operands, options: Options::default(), seed: 0 }
    }

    /// What the operands hold before the call. A plain output has only its layout.
    pub(crate) fn hosts(&self) -> Named<HostTensor> {
        let mut rng = StdRng::seed_from_u64(self.seed);
        let host = |(operand, &period): (&Operand, &usize)| {
            let len = operand.values().map_or(0, |_| operand.layout.extent().min(period));
            let values = operand.values().unwrap_or(Values::UNIT);
            let numbers = (0..len).map(|_| values.next(&mut rng));
            (operand.name, HostTensor::repeating(operand.layout, numbers))
        };
        Named(self.operands.iter().zip(PERIODS.iter().cycle()).map(host).collect())
    }

    pub(crate) fn layouts(&self) -> Named<Layout> {
        Named(self.operands.iter().map(|operand| (operand.name, operand.layout)).collect())
    }

    /// The size of dense copies of all the operands.
    pub(crate) fn dense_bytes(&self) -> usize {
        self.operands.iter().map(|operand| operand.count() * operand.layout.dtype().size()).sum()
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, layout, skew, .. } = self;
        write!(f, "{name}: {} {:?}", layout.dtype(), layout.shape())?;
        if *layout != self.channels_last(false).layout {
            write!(f, " strides {:?}", layout.strides())?;
        }
        if *skew > 0 {
            write!(f, " skew {skew}")?;
        }
        let Some(values) = self.values().filter(|values| *values != Values::UNIT) else {
            return Ok(());
        };
        write!(f, " of {:?} ± {:?}", values.centre as f32, values.spread as f32)?;
        values.special.map_or(Ok(()), |(special, _)| write!(f, " and {special}"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.operation)?;
        self.operands.iter().try_for_each(|operand| write!(f, "; {operand}"))?;
        let Options { autotune, repeatable, tf32, winograd, workspace_limit, captured } =
            self.options;
        let flags = [
            ("autotune", autotune),
            ("repeatable", repeatable),
            ("tf32", tf32),
            ("winograd", winograd),
            ("captured", captured),
        ];
        flags.iter().filter(|flag| flag.1).try_for_each(|flag| write!(f, "; {}", flag.0))?;
        workspace_limit.map_or(Ok(()), |bytes| write!(f, "; workspace limit {bytes}"))
    }
}
