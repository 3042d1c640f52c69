//! From source and cudarc's options to PTX.

use std::{ffi::CString, fmt};

use cutwater::{
    ComputeCapability, ErrorKind,
    loader::Library,
    nvrtc::{Program, Target},
};

use super::{Ptx, result::NvrtcError, sys::nvrtcResult};

/// The one generation that every NVRTC from 11 to 13 has, and that all later GPUs can run.
const DEFAULT_TARGET: Target = Target::Ptx(ComputeCapability::new(7, 5));

/// NVRTC's options. `None` leaves its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompileOptions {
    /// Whether denormal `float`s become zero.
    pub ftz: Option<bool>,
    /// Whether square roots are correctly rounded.
    pub prec_sqrt: Option<bool>,
    /// Whether divisions are correctly rounded.
    pub prec_div: Option<bool>,
    /// Whether products and sums are fused.
    pub fmad: Option<bool>,
    /// Further options, one in each string.
    pub options: Vec<String>,
    /// As in cudarc, it leaves the functions accurate. For the quick ones, put `--use_fast_math`
    /// among the `options`.
    pub use_fast_math: Option<bool>,
    /// The most registers that a thread may use.
    pub maxrregcount: Option<usize>,
    /// Folders of headers. CUDA's own need none.
    pub include_paths: Vec<String>,
    /// The generation, such as `compute_80` or `sm_90a`. The default is `compute_75`.
    pub arch: Option<&'static str>,
    /// The source's name in messages.
    pub name: Option<String>,
}

/// Why there is no PTX.
#[derive(Clone, PartialEq, Eq)]
pub enum CompileError {
    /// NVRTC is missing, or did not take the source or the options.
    CreationError(NvrtcError),
    /// The source did not compile.
    CompileError {
        /// NVRTC's status.
        nvrtc: NvrtcError,
        /// The options that were asked for.
        options: Vec<String>,
        /// The compiler's messages.
        log: CString,
    },
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreationError(error) => error.fmt(f),
            Self::CompileError { log, .. } => f.write_str(&log.to_string_lossy()),
        }
    }
}

// `unwrap` and a failing `main` print this form, so the log keeps its lines.
impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CompileError({self})")
    }
}

impl std::error::Error for CompileError {}

/// Compiles `source` with the default options. It needs no GPU.
pub fn compile_ptx<S: AsRef<str>>(source: S) -> Result<Ptx, CompileError> {
    compile_ptx_with_opts(source, CompileOptions::default())
}

/// Compiles `source`. It needs no GPU.
pub fn compile_ptx_with_opts<S: AsRef<str>>(
    source: S,
    options: CompileOptions,
) -> Result<Ptx, CompileError> {
    let (mut program, mut target) = (Program::new(source.as_ref()), DEFAULT_TARGET);
    if let Some(name) = &options.name {
        program = program.name(name);
    }
    let options = options.into_strings();
    for option in &options {
        // cutwater takes these two by calls of their own.
        program = if let Some(arch) = value_of(option, ["--gpu-architecture", "-arch"]) {
            target = parse_target(arch)?;
            program
        } else if let Some(folder) = value_of(option, ["--include-path", "-I"]) {
            program.include_folder(folder)
        } else {
            program.option(option)
        };
    }
    match program.compile(target) {
        Ok(ptx) => Ok(Ptx::compiled(String::from_utf8_lossy(ptx.as_bytes()).into(), program)),
        Err(error) => Err(failure(&error, options)),
    }
}

impl CompileOptions {
    fn into_strings(self) -> Vec<String> {
        let switch = |name, value: Option<bool>| value.map(|value| format!("--{name}={value}"));
        let named = [
            switch("ftz", self.ftz),
            switch("prec-sqrt", self.prec_sqrt),
            switch("prec-div", self.prec_div),
            switch("fmad", self.fmad),
            self.maxrregcount.map(|count| format!("--maxrregcount={count}")),
            self.arch.map(|arch| format!("--gpu-architecture={arch}")),
        ];
        let folders = self.include_paths.iter().map(|folder| format!("--include-path={folder}"));
        named.into_iter().flatten().chain(folders).chain(self.options).collect()
    }
}

fn value_of<'a>(option: &'a str, names: [&str; 2]) -> Option<&'a str> {
    let value = names.iter().find_map(|name| option.trim().strip_prefix(name))?;
    Some(value.trim_start_matches(['=', ' ']))
}

fn parse_target(arch: &str) -> Result<Target, CompileError> {
    let number = arch.strip_prefix("compute_").or_else(|| arch.strip_prefix("sm_")).unwrap_or("");
    let (number, target): (_, fn(_) -> _) = match number.strip_suffix('a') {
        Some(number) => (number, Target::SpecificPtx),
        None => (number, Target::Ptx),
    };
    let number: u32 = number.parse().map_err(|_| {
        CompileError::CreationError(NvrtcError::new(
            nvrtcResult::NVRTC_ERROR_INVALID_OPTION,
            format_args!("{arch:?} is no architecture; name one like `compute_80` or `sm_90a`"),
        ))
    })?;
    Ok(target(ComputeCapability::new(number / 10, number % 10)))
}

fn failure(error: &cutwater::Error, options: Vec<String>) -> CompileError {
    let status = match error.status() {
        Some((Library::Nvrtc, status)) => nvrtcResult(status),
        _ => nvrtcResult::NVRTC_ERROR_PROGRAM_CREATION_FAILURE,
    };
    let nvrtc = NvrtcError::new(status, error);
    if error.kind() != ErrorKind::CompileFailed {
        return CompileError::CreationError(nvrtc);
    }
    let log = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
    CompileError::CompileError { nvrtc, options, log }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_an_architecture_give_ptx() {
        let generation = ComputeCapability::new;
        assert_eq!(parse_target("compute_80"), Ok(Target::Ptx(generation(8, 0))));
        assert_eq!(parse_target("sm_120"), Ok(Target::Ptx(generation(12, 0))));
        assert_eq!(parse_target("sm_90a"), Ok(Target::SpecificPtx(generation(9, 0))));
        assert!(parse_target("hopper").unwrap_err().to_string().contains("compute_80"));
    }

    #[test]
    fn a_value_may_follow_its_option_in_any_of_nvrtcs_ways() {
        for option in ["-Iinclude", "-I include", "-I=include", "--include-path=include"] {
            assert_eq!(value_of(option, ["--include-path", "-I"]), Some("include"));
        }
    }
}
