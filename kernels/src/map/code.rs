//! The source of a map's kernel.

use smallvec::SmallVec;

use crate::{
    expr::{Formula, Operand},
    variant::{Files, Variant, files},
    walk::Index,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Flat { unroll: usize },
    Tiled { tile: [usize; 2], halo: usize, ranks: [usize; 2] },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MapKernel {
    pub(crate) formula: Formula,
    pub(crate) form: Form,
    pub(crate) index: Index,
    pub(crate) threads: usize,
    /// The elements in a pack.
    pub(crate) len: usize,
    /// The outputs, then the inputs.
    pub(crate) operands: SmallVec<[Operand; 4]>,
}

impl Variant for MapKernel {
    const FILES: Files = files![
        "expr" / "functions.cuh",
        "expr" / "operand.cuh",
        "map" / "flat.cuh",
        "map" / "outputs.cuh",
        "map" / "tiled.cuh",
    ];

    fn source(&self) -> String {
        let Self { formula, threads, len, .. } = self;
        let (constants, file) = match self.form {
            Form::Flat { unroll } => (format!("UNROLL = {unroll}"), "flat.cuh"),
            Form::Tiled { tile: [x, y], halo, ranks: [x_rank, y_rank] } => (
                format!(
                    "TILE_X = {x}, TILE_Y = {y}, HALO = {halo}, X_RANK = {x_rank}, Y_RANK = {y_rank}"
                ),
                "tiled.cuh",
            ),
        };
        let declare = |(id, operand): (usize, &Operand)| {
            // A launch costs less with fewer parameters, so one axis gets its stride at most.
            let (walk_parameter, walk) = match (self.form, operand.implied_stride()) {
                (Form::Flat { .. }, Some(stride)) => {
                    (String::new(), format!("Walk{{{{{stride}}}}}"))
                }
                (Form::Flat { .. }, None) if operand.rank == 1 => {
                    (format!(", u64 w{id}"), format!("Walk{{{{w{id}}}}}"))
                }
                (Form::Flat { .. }, None) => (format!(", Walk w{id}"), format!("w{id}")),
                (Form::Tiled { .. }, _) => (format!(", TiledWalk w{id}"), format!("w{id}")),
            };
            let parameters = format!(", {} p{id}{walk_parameter}", operand.pointer());
            (parameters, format!("\n{}(p{id}, {walk})", operand.type_name(id)))
        };
        let (parameters, mut outputs): (String, Vec<_>) =
            self.operands.iter().enumerate().map(declare).unzip();
        let inputs = outputs.split_off(formula.outputs());
        let output =
            outputs.into_iter().rev().reduce(|rest, first| format!("outputs({first},{rest})"));
        format!(
            "using Index = {index};\n\
             constexpr int THREADS = {threads}, LEN = {len}, {constants};\n\
             #include \"{file}\"\n\
             {called}\
             extern \"C\" __global__ void __launch_bounds__(THREADS) kernel(Extent extent{parameters}{numbers}) {{\n\
             map(extent, {lambda},{operands});\n\
             }}\n",
            index = self.index.dtype(),
            called = formula.called_functions(),
            numbers = formula.number_parameters(),
            lambda = formula.lambda(&self.operands[formula.outputs()..]),
            operands = output.into_iter().chain(inputs).collect::<Vec<_>>().join(","),
        )
    }
}
