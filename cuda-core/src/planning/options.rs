//! What a caller may ask of the choice of a plan.

use crate::Device;

/// The default limit is this share of the GPU's memory.
const WORKSPACE_SHARE: usize = 16;

/// How the plan for a product, a convolution or attention is chosen. Each option is off at first.
///
/// ```
/// let options = cutwater_core::PlanOptions::new().autotune(true).tf32(true);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct PlanOptions {
    autotune: bool,
    repeatable: bool,
    tf32: bool,
    workspace_limit: Option<usize>,
}

impl PlanOptions {
    /// The library's first choice, at full precision.
    pub fn new() -> Self {
        Self::default()
    }

    /// At a problem's first call, times the candidates on scratch copies of its tensors, if there
    /// is room for them, and takes the fastest.
    /// That call waits for the stream, and cannot be part of a capture. The winner is kept in the
    /// folder that `CUTWATER_CACHE` names, for later processes too.
    #[doc(alias = "benchmark")]
    pub fn autotune(self, autotune: bool) -> Self {
        Self { autotune, ..self }
    }

    /// Gives the same bits for the same inputs in every call and process, given the same layouts,
    /// alignments, kind of GPU and libraries. Timings vary, so this turns autotuning off.
    #[doc(alias = "deterministic")]
    pub fn repeatable(self, repeatable: bool) -> Self {
        Self { repeatable, ..self }
    }

    /// Lets f32 inputs be rounded to TF32, which has 10 bits of fraction, for the tensor cores.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Bounds the temporary memory of one call: the library's workspace and any repacked operands.
    /// It is otherwise a sixteenth of the GPU's memory.
    pub fn workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: Some(bytes), ..self }
    }

    pub(super) fn settle(self, device: &Device) -> Settings {
        let share = device.properties().total_memory / WORKSPACE_SHARE;
        Settings {
            autotune: self.autotune && !self.repeatable,
            repeatable: self.repeatable,
            tf32: self.tf32,
            workspace_limit: self.workspace_limit.unwrap_or(share),
        }
    }
}

/// The options, with their defaults filled in and their conflicts settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub autotune: bool,
    pub repeatable: bool,
    pub tf32: bool,
    pub workspace_limit: usize,
}

impl Settings {
    /// What is left of the limit after `bytes`.
    pub fn room_after(&self, bytes: usize) -> crate::Result<usize> {
        self.workspace_limit.checked_sub(bytes).ok_or_else(|| {
            crate::error!(
                Unsupported,
                "it needs {bytes} bytes of temporary memory, and the limit is {}; raise \
                 `PlanOptions::workspace_limit`",
                self.workspace_limit
            )
        })
    }
}
