//! The operators and methods of expressions. Each is a function of `functions.cuh`.

use std::{ops, sync::Arc};

use cutwater_core::{Activation, Result, bf16, error, f16};

use super::{
    node::{Node, Operands, Source},
    typed::{Expr, Float, Integer, Number, Value},
};

fn apply<'a, T: Value, const N: usize>(
    name: &'static str,
    operands: [Arc<Node<'a>>; N],
) -> Expr<'a, T> {
    Expr::new(Source::Function(name, Operands::new(operands)))
}

macro_rules! unary {
    ($($name:ident: $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(self) -> Self {
            apply(stringify!($name), [self.node])
        }
    )*};
}

macro_rules! binary {
    ($($name:ident -> $result:ty: $doc:literal,)*) => {$(
        #[doc = $doc]
        pub fn $name(self, other: impl Into<Self>) -> Expr<'a, $result> {
            apply(stringify!($name), [self.node, other.into().node])
        }
    )*};
}

macro_rules! gradients {
    ($($name:ident of $forward:ident,)*) => {$(
        #[doc = concat!(
            "The gradient of this value, from that of its [`", stringify!($forward), "`](Self::",
            stringify!($forward), ")."
        )]
        pub fn $name(self, output_gradient: impl Into<Self>) -> Self {
            self.binary(stringify!($name), output_gradient.into())
        }
    )*};
}

impl<'a, T: Number> Expr<'a, T> {
    unary! {
        abs: "The magnitude.",
        relu: "The greater of this and 0. NaN stays.",
    }
    binary! {
        min -> T: "The lesser, or NaN if either is.",
        max -> T: "The greater, or NaN if either is.",
        lt -> bool: "`self < other`.",
        le -> bool: "`self <= other`.",
        gt -> bool: "`self > other`.",
        ge -> bool: "`self >= other`.",
        eq -> bool: "`self == other`.",
        ne -> bool: "`self != other`.",
    }
}

impl<'a, T: Float> Expr<'a, T> {
    unary! {
        sqrt: "The square root.",
        rsqrt: "1 over the square root.",
        exp: "e to this power.",
        ln: "The natural logarithm.",
        sin: "The sine.",
        cos: "The cosine.",
        tanh: "The hyperbolic tangent.",
        erf: "The error function.",
        floor: "The nearest whole number that is no greater.",
        ceil: "The nearest whole number that is no less.",
        round_ties_even: "The nearest whole number, and the even one of two.",
        sigmoid: "`1 / (1 + exp(-self))`.",
        silu: "`self * sigmoid(self)`.",
        gelu: "GELU, by the error function.",
        gelu_tanh: "GELU, by its approximation with `tanh`.",
    }
    binary! {
        powf -> T: "This to the power of `other`.",
    }
    gradients! {
        relu_gradient of relu,
        silu_gradient of silu,
        gelu_gradient of gelu,
        gelu_tanh_gradient of gelu_tanh,
    }

    /// Applies a function of `functions.cuh` by its name.
    pub(crate) fn binary(self, function: &'static str, other: Self) -> Self {
        apply(function, [self.node, other.node])
    }
}

/// The name in `functions.cuh` of an activation's gradient.
pub(crate) fn gradient_function(activation: Activation) -> Result<&'static str> {
    match activation {
        Activation::Relu => Ok("relu_gradient"),
        Activation::Silu => Ok("silu_gradient"),
        Activation::Gelu => Ok("gelu_gradient"),
        Activation::GeluTanh => Ok("gelu_tanh_gradient"),
        other => Err(error!(Unsupported, "no kernel has the gradient of {other}; use `map`")),
    }
}

impl<'a> Expr<'a, bool> {
    /// `if_true` where this holds, and `if_false` elsewhere.
    #[doc(alias = "where", alias = "masked_fill")]
    pub fn select<T: Value>(
        self,
        if_true: impl Into<Expr<'a, T>>,
        if_false: impl Into<Expr<'a, T>>,
    ) -> Expr<'a, T> {
        apply("select", [self.node, if_true.into().node, if_false.into().node])
    }
}

/// The name in `functions.cuh` of an operator's method.
macro_rules! function {
    (bitand) => {
        "bit_and"
    };
    (bitor) => {
        "bit_or"
    };
    (bitxor) => {
        "bit_xor"
    };
    ($name:ident) => {
        stringify!($name)
    };
}

/// Implements operators for each `$kind` of number, with an expression or a reference to one on the
/// left, or with a plain number there.
macro_rules! operators {
    ($kind:ident, $numbers:tt: $($trait:ident::$name:ident),*) => {$(
        operators!(@expression $kind, $trait::$name, Expr<'a, T>, &Expr<'a, T>);
        operators!(@numbers $trait::$name, $numbers);
    )*};
    (@expression $kind:ident, $trait:ident::$name:ident, $($left:ty),*) => {$(
        impl<'a, T: $kind, Right: Into<Expr<'a, T>>> ops::$trait<Right> for $left {
            type Output = Expr<'a, T>;

            fn $name(self, right: Right) -> Expr<'a, T> {
                apply(function!($name), [Expr::<T>::from(self).node, right.into().node])
            }
        }
    )*};
    (@numbers $trait:ident::$name:ident, [$($number:ty)*]) => {$(
        operators!(@number $trait::$name, $number, Expr<'a, $number>, &Expr<'a, $number>);
    )*};
    (@number $trait:ident::$name:ident, $number:ty, $($right:ty),*) => {$(
        impl<'a> ops::$trait<$right> for $number {
            type Output = Expr<'a, $number>;

            fn $name(self, right: $right) -> Self::Output {
                ops::$trait::$name(&Expr::<$number>::from(self), right)
            }
        }
    )*};
}

operators!(
    Number, [f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64]:
    Add::add, Sub::sub, Mul::mul, Div::div, Rem::rem
);
operators!(Integer, [i8 i16 i32 i64 u8 u16 u32 u64]: Shl::shl, Shr::shr, BitXor::bitxor);

// `&`, `|` and `!` on an owned expression are how Rust infers that `!Expr::load(&mask)` is a `bool`.
// To keep that working, integers have them only with a reference or a number on the left.
operators!(@expression Integer, BitAnd::bitand, &Expr<'a, T>);
operators!(@expression Integer, BitOr::bitor, &Expr<'a, T>);
operators!(@numbers BitAnd::bitand, [i8 i16 i32 i64 u8 u16 u32 u64]);
operators!(@numbers BitOr::bitor, [i8 i16 i32 i64 u8 u16 u32 u64]);

impl<'a, T: Integer> ops::Not for &Expr<'a, T> {
    type Output = Expr<'a, T>;

    fn not(self) -> Expr<'a, T> {
        apply("bit_not", [self.node.clone()])
    }
}

impl<T: Number> ops::Neg for Expr<'_, T> {
    type Output = Self;

    fn neg(self) -> Self {
        apply("neg", [self.node])
    }
}

impl<Right: Into<Self>> ops::BitAnd<Right> for Expr<'_, bool> {
    type Output = Self;

    fn bitand(self, right: Right) -> Self {
        apply("both", [self.node, right.into().node])
    }
}

impl<Right: Into<Self>> ops::BitOr<Right> for Expr<'_, bool> {
    type Output = Self;

    fn bitor(self, right: Right) -> Self {
        apply("either", [self.node, right.into().node])
    }
}

impl<Right: Into<Self>> ops::BitXor<Right> for Expr<'_, bool> {
    type Output = Self;

    fn bitxor(self, right: Right) -> Self {
        apply("ne", [self.node, right.into().node])
    }
}

impl ops::Not for Expr<'_, bool> {
    type Output = Self;

    fn not(self) -> Self {
        apply("invert", [self.node])
    }
}
