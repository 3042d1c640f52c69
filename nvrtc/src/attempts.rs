//! Compiles a source in one [`Dialect`] after another, until NVRTC takes it.

use std::{collections::BTreeSet, mem};

use cutwater_core::{Error, ErrorKind, Result, error, internal};

use crate::{
    Compiled, Target,
    compiler::{self, Compilation, c_string},
    diagnostics,
    dialect::{Dialect, Fallbacks},
    headers::{self, ComputedIncludes, Folders, Sources},
    inputs::Inputs,
    options::Options,
    remedy,
    source::Source,
    syntax,
};

pub(crate) struct Attempts<'a> {
    source: &'a Source,
    target: Target,
    options: &'a Options,
    folders: Folders,
    computed: ComputedIncludes,
    fallbacks: Fallbacks,
    /// Of every attempt: had an earlier one read other files, it might have succeeded.
    inputs: Inputs,
}

/// NVRTC's refusal of one attempt.
struct Refusal {
    error: Error,
    log: String,
    sources: Sources,
}

/// The outer error is one that no other dialect would cure.
type Outcome = Result<Result<Compiled, Box<Refusal>>>;

/// The same for many attempts: the closest refusal, and the host libraries' headers that it replaced.
type Verdict = Result<Result<Compiled, Box<(Refusal, BTreeSet<String>)>>>;

impl<'a> Attempts<'a> {
    pub(crate) fn new(
        source: &'a Source,
        target: Target,
        options: &'a Options,
        folders: Folders,
    ) -> Self {
        Self {
            source,
            target,
            options,
            folders,
            computed: ComputedIncludes::default(),
            fallbacks: Fallbacks::default(),
            inputs: Inputs::default(),
        }
    }

    pub(crate) fn run(mut self) -> Result<(Compiled, Inputs)> {
        let refusal = match self.try_standards(false)? {
            Ok(compiled) => return Ok((compiled, self.inputs)),
            Err(refusal) => refusal,
        };
        if refusal.0.sources.attributes.are_moved
            && let Ok(compiled) = self.try_standards(true)?
        {
            return Ok((compiled, self.inputs));
        }
        let (Refusal { error, log, sources }, replaced) = *refusal;
        let nvrtc = compiler::version()?;
        let remedy = remedy::for_replaced_headers(&log, &replaced)
            .or_else(|| remedy::for_log(&log, nvrtc, &self.folders, &sources));
        let log = diagnostics::shortened(&log);
        let message = format!("{error}:\n{log}\n{}", remedy.unwrap_or_default());
        Err(internal::caused_by(error.clone(), error.kind(), message.trim_end().into()))
    }

    /// nvcc takes some of C++20 in C++17, and NVRTC does not. The refusal is that of the first standard.
    fn try_standards(&mut self, leaves_attributes: bool) -> Verdict {
        let first = self.try_fallbacks(Fallbacks { leaves_attributes, ..Fallbacks::default() })?;
        if let Err(refusal) = &first
            && refusal.0.errors().iter().any(|error| syntax::may_be_cpp20(error.message))
            && !self.options.name_a_standard()
            && compiler::version()?.major >= 12
        {
            let later = Fallbacks { leaves_attributes, is_cpp20: true, ..Fallbacks::default() };
            return Ok(self.try_fallbacks(later)?.or(first));
        }
        Ok(first)
    }

    fn try_fallbacks(&mut self, start: Fallbacks) -> Verdict {
        self.fallbacks = start;
        loop {
            match self.try_dialects()? {
                Ok(compiled) => return Ok(Ok(compiled)),
                Err(refusals) if self.fall_back(&refusals) => {}
                Err(refusals) => {
                    let replaced = mem::take(&mut self.fallbacks.replaced);
                    return Ok(Err(Box::new((closest(refusals), replaced))));
                }
            }
        }
    }

    fn try_dialects(&mut self) -> Result<Result<Compiled, Vec<Refusal>>> {
        let mut refusals = Vec::new();
        for dialect in Dialect::ALL {
            if !is_worth_trying(dialect, &refusals) {
                continue;
            }
            match self.try_dialect(dialect)? {
                Ok(compiled) => {
                    log::debug!("{} compiled in the dialect {dialect:?}", self.source.name);
                    return Ok(Ok(compiled));
                }
                Err(refusal) => refusals.push(*refusal),
            }
        }
        Ok(Err(refusals))
    }

    /// Adds the fallbacks that the failure of nvcc's dialect calls for, and says whether there were
    /// any. It waits until every dialect has failed, so a real header or an own name that works is kept.
    fn fall_back(&mut self, refusals: &[Refusal]) -> bool {
        let Some(as_nvcc @ Refusal { log, sources, .. }) = refusals.get(1) else { return false };
        let Fallbacks { replaced, hidden, has_rare_names, .. } = &mut self.fallbacks;
        let before = replaced.len();
        replaced.extend(sources.suspects.blamed_by(log));
        // The program may need nothing more, so these go first and alone.
        if replaced.len() > before {
            return true;
        }
        let (before, errors) = ((hidden.len(), *has_rare_names), as_nvcc.errors());
        hidden.extend(errors.iter().filter_map(|it| headers::clashing_name(it.message)));
        *has_rare_names |=
            sources.vocabulary.has_rare_names && errors.iter().any(|it| !it.is_fatal);
        (hidden.len(), *has_rare_names) != before
    }

    /// Other installs are searched only for a header that is missed, so most programs never pay for it.
    fn try_dialect(&mut self, dialect: Dialect) -> Outcome {
        let outcome = self.try_once(dialect)?;
        let missing = outcome.as_ref().err().and_then(|it| diagnostics::missing_header(&it.log));
        if missing.is_some_and(|name| !headers::has_stand_in(name)) && self.folders.borrow()? {
            self.inputs.note_borrowed(self.folders.borrowed());
            return self.try_once(dialect);
        }
        Ok(outcome)
    }

    fn try_once(&mut self, dialect: Dialect) -> Outcome {
        self.computed.start_probing();
        loop {
            let Self { source, folders, fallbacks, computed, .. } = self;
            let (sources, inputs) = headers::gather(source, folders, dialect, fallbacks, computed)?;
            if !sources.is_probe {
                self.inputs.extend(inputs);
                return self.compile(sources, dialect);
            }
            let refusal = self.compile(sources, dialect)?.err();
            self.computed.learn(refusal.as_ref().map_or("", |refusal| &refusal.log));
        }
    }

    fn compile(&self, sources: Sources, dialect: Dialect) -> Outcome {
        let options =
            self.options.for_attempt(dialect, &self.fallbacks, &sources, &self.folders)?;
        compiler::on_large_stack(sources.longest_chain, || {
            self.call_nvrtc(sources, &options, dialect)
        })
    }

    fn call_nvrtc(&self, sources: Sources, options: &[String], dialect: Dialect) -> Outcome {
        let options = options.iter().map(|option| c_string("an option", option.as_str()));
        let options = options.collect::<Result<Vec<_>>>()?;
        let mut compilation = Compilation::new(&sources.main, &sources.headers)?;
        let mut expressions = Vec::new();
        for expression in &self.source.expressions {
            // NVRTC writes each into a line of source.
            if expression.is_empty() || expression.contains(['\n', '\r']) {
                return Err(error!(
                    InvalidArgument,
                    "the name expression {expression:?} must be one line, such as `scale<float>`"
                ));
            }
            let text = c_string("a name expression", expression.as_str())?;
            compilation.instantiate(&text)?;
            expressions.push((expression, text));
        }

        let target = self.target;
        let doing = format!("compiling {} for {target}", self.source.name);
        let outcome = compilation.compile(&doing, &options);
        let log = sources.with_true_names(compilation.log()?);
        if let Err(error) = outcome {
            return Ok(Err(Box::new(Refusal { error, log, sources })));
        }

        let image = if target.is_cubin() { compilation.cubin()? } else { compilation.ptx()? };
        if image.is_empty() {
            return Err(error!(
                InvalidArgument,
                "{doing} gave no code that can be loaded; drop the option among {:?} that asks for \
                 another kind of output",
                self.options.given()
            ));
        }
        // For a CUBIN the assembler has refused this already. PTX would fail only when it is loaded.
        if dialect != Dialect::Nvrtc
            && !target.is_cubin()
            && !self.options.allow_undefined_functions()
        {
            let ptx = String::from_utf8_lossy(&image);
            let mut undefined = ptx.lines().filter(|line| line.starts_with(".extern .func"));
            if let Some(remedy) = undefined.find_map(remedy::for_undefined_function) {
                return Err(error!(CompileFailed, "{doing} failed.\n{remedy}"));
            }
        }
        let linker_names = expressions
            .into_iter()
            .map(|(expression, text)| Ok((expression.clone(), compilation.linker_name(&text)?)))
            .collect::<Result<_>>()?;
        let log = remedy::with_layout_warning(log, &sources);
        Ok(Ok(Compiled { target, image, log, linker_names }))
    }
}

impl Refusal {
    fn errors(&self) -> Vec<diagnostics::Diagnostic<'_>> {
        diagnostics::errors(&self.log).collect()
    }
}

/// `refusals` are those so far, in order. Each attempt repeats the front end's work, so none is made
/// that cannot help.
fn is_worth_trying(dialect: Dialect, refusals: &[Refusal]) -> bool {
    let (Some(first), Some(last)) = (refusals.first(), refusals.last()) else { return true };
    // A dialect changes nothing for the options or the assembler, but for NVRTC 11's `pow(x, 2)`.
    if last.error.kind() != ErrorKind::CompileFailed || last.errors().is_empty() {
        return dialect == Dialect::Nvcc && last.log.contains("powi");
    }
    let Some(as_nvcc) = refusals.get(1) else { return true };
    if diagnostics::missing_header(&as_nvcc.log).is_some() {
        return false;
    }
    if dialect == Dialect::NvccWithLong {
        return cfg!(unix) && as_nvcc.sources.vocabulary.has_64_bit_names;
    }
    let before = first.errors();
    as_nvcc.errors().iter().any(|error| !before.contains(error))
}

/// The attempt with the fewest errors, since the others also blame what a dialect cures or causes.
fn closest(mut refusals: Vec<Refusal>) -> Refusal {
    // Among equals nvcc's wins, whose errors are the ones to mend. NVRTC's own says little if it
    // stopped early, as it does at a header that only nvcc's dialects have.
    if refusals.len() > 1 {
        refusals.swap(0, 1);
        if refusals[1].errors().iter().any(|error| error.is_fatal) {
            refusals.remove(1);
        }
    }
    let best = (0..refusals.len()).min_by_key(|&index| refusals[index].errors().len());
    refusals.swap_remove(best.unwrap_or(0))
}
