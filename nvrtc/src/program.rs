//! Source code, and what it compiles to.
#![allow(unsafe_code)]

use std::{ffi::CString, fmt};

use cutwater_core::{Device, Module, Result, error, internal};

use crate::{
    Target,
    compiler::{self, Compilation},
};

/// CUDA C++ source and the options to compile it with. The language is C++17 unless an option
/// says otherwise.
#[derive(Clone, Debug)]
#[doc(alias = "nvrtcProgram")]
#[must_use]
pub struct Program {
    source: String,
    name: String,
    options: Vec<String>,
}

impl Program {
    /// A program of one source file.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), name: "program.cu".into(), options: Vec::new() }
    }

    /// Sets the file name that the compiler's messages show.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Adds one of NVRTC's options, such as `--use_fast_math` or `-DTILE=64`. The architecture is
    /// not an option here; it comes from the [`Target`].
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Compiles for `device` and loads the result on it.
    pub fn load(&self, device: &Device) -> Result<Module> {
        self.compile(Target::for_device(device)?)?.load(device)
    }

    /// Compiles for any target. This needs no GPU and no driver.
    #[doc(alias = "nvrtcCompileProgram")]
    pub fn compile(&self, target: Target) -> Result<Compiled> {
        let known = compiler::generations()?;
        if !known.contains(&target.generation()) {
            let known: Vec<_> = known.iter().map(ToString::to_string).collect();
            return Err(error!(
                Unsupported,
                "NVRTC {} cannot compile for {target}; choose one of {}, or install another NVRTC",
                compiler::version()?,
                known.join(", ")
            ));
        }
        // NVRTC takes a byte order mark for a stray token.
        let source = c_string("the source", self.source.trim_start_matches('\u{feff}'))?;
        let mut compilation = Compilation::new(&source, &c_string("the name", &self.name)?)?;
        let doing = format!("compiling {} for {target}", self.name);
        let compiled = compilation.compile(&doing, &self.all_options(target)?);
        let log = compilation.log()?;
        compiled.map_err(|error| {
            internal::error(error.kind(), error.status(), format!("{error}:\n{log}"))
        })?;

        let image = match target {
            Target::Cubin(_) => compilation.cubin()?,
            Target::Ptx(_) => compilation.ptx()?,
        };
        if image.is_empty() {
            return Err(error!(
                InvalidArgument,
                "{doing} gave no code that can be loaded; drop the option among {:?} that asks for \
                 another kind of output",
                self.options
            ));
        }
        Ok(Compiled { target, image, log })
    }

    fn all_options(&self, target: Target) -> Result<Vec<CString>> {
        let given = || self.options.iter().map(|option| option.trim());
        let find = |flags: [&str; 2]| {
            given().find(|option| flags.iter().any(|flag| option.starts_with(flag)))
        };
        if let Some(option) = find(["-arch", "--gpu-architecture"]) {
            return Err(error!(
                InvalidArgument,
                "pass a `Target` to `compile` instead of `{option}`"
            ));
        }
        // NVRTC 11 defaults to an older language than 12 and 13 do.
        let standard = find(["-std", "--std"]).is_none().then_some("-std=c++17");
        let architecture = format!("-arch={target}");
        given()
            .chain(standard)
            .chain([&*architecture])
            .map(|option| c_string("an option", option))
            .collect()
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let position = error.nul_position();
        error!(
            InvalidArgument,
            "{what} has a NUL at byte {position}; remove it, or save the text as UTF-8"
        )
    })
}

/// Device code that NVRTC made.
#[derive(Clone)]
pub struct Compiled {
    target: Target,
    image: Vec<u8>,
    log: String,
}

impl Compiled {
    /// What it was compiled for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The contents of a `.cubin` or a `.ptx` file, for [`Module::load`] in another program.
    pub fn as_bytes(&self) -> &[u8] {
        &self.image
    }

    /// The compiler's warnings and remarks.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Loads the code on `device`.
    pub fn load(&self, device: &Device) -> Result<Module> {
        // SAFETY: the image is NVRTC's output, whole and unchanged.
        unsafe { Module::load(device, &self.image) }
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compiled({} bytes for {})", self.image.len(), self.target)
    }
}
