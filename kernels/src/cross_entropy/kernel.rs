//! The kernel of cross-entropy, which goes over its rows as a softmax does.

use crate::{
    rows::{
        operands::{Problem, Role, Roles},
        plan::{self, Needs, Passes, Plan, Room},
    },
    variant::{Files, Variant, files},
};

pub(super) const ROLES: &Roles<5> = &[
    ("Gradient", Role::Rows),
    ("Logit", Role::Rows),
    ("Label", Role::PerRow),
    ("Loss", Role::PerRow),
    ("Upstream", Role::PerRow),
];

pub(super) fn plan(problem: &Problem<5>, room: Room) -> Plan<5> {
    let [gradient, logit, ..] = problem.sizes();
    let kept_bytes = if logit > 0 { logit } else { gradient };
    // On Hopper, wider blocks make this kernel 6% slower.
    plan::plan(problem, Needs { kept_bytes, widens_full_blocks: false }, room)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct CrossEntropyKernel {
    pub(super) smooths: bool,
    pub(super) passes: Passes<5>,
}

impl Variant for CrossEntropyKernel {
    const FILES: Files = files![
        "cross_entropy" / "cross_entropy.cu",
        "rows" / "operands.cuh",
        "rows" / "passes.cuh",
        "rows" / "statistics.cuh",
        "rows" / "team.cuh"
    ];

    fn source(&self) -> String {
        format!(
            "constexpr bool SMOOTHS = {};\n{}#include \"cross_entropy.cu\"\n",
            self.smooths,
            self.passes.source(ROLES),
        )
    }
}
