//! Follows a program's includes to every file that they may reach.

use std::{
    borrow::Cow,
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
};

use cutwater_core::{Result, error};

use super::{
    attributes,
    computed::ComputedIncludes,
    folders::Folders,
    host_libraries,
    prelude::{self, Vocabulary},
    scan::{Findings, Mention, scan},
    standard,
};
use crate::{
    dialect::{Dialect, Fallbacks},
    files::{as_text, check_size, is_out_of_reach, tidy},
    inputs::Inputs,
    source::Source,
};

const MOST_FILES: usize = 20_000;
const MOST_BYTES: usize = 512 << 20;
const DEEPEST_INCLUDE: usize = 256;
const DEEPEST_BRACKET: usize = 4096;
const LONGEST_CHAIN: usize = 150_000;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The source, or a header that came with it.
    Given,
    StandIn,
    Disk,
    /// A file in one of CUDA's folders.
    Cuda,
}

pub(super) struct File<'a> {
    /// As it was given, or else its absolute path.
    pub(super) name: String,
    pub(super) text: Cow<'a, [u8]>,
    /// Whether NVRTC must take `text`, and not read the file itself.
    pub(super) in_memory: bool,
    /// Whether NVRTC must not even open it, as that blocks for a pipe.
    pub(super) is_special: bool,
    pub(super) includes: Vec<Include>,
    /// Where its quoted includes are sought first, by the path that NVRTC will take.
    folder: PathBuf,
    origin: Origin,
    depth: usize,
}

impl File<'_> {
    /// Whether NVRTC must know it by a name that is not its path.
    pub(super) fn needs_alias(&self) -> bool {
        self.is_special || is_out_of_reach(&self.name)
    }
}

pub(super) struct Include {
    pub(super) spelling: String,
    /// `None` where a macro gives the name, so that it cannot be respelled.
    pub(super) span: Option<Range<usize>>,
    /// An index into the files.
    pub(super) target: usize,
}

/// What the program's own files hold.
#[derive(Default)]
pub(super) struct Summary {
    pub(super) vocabulary: Vocabulary,
    pub(super) longest_chain: usize,
    pub(super) has_probes: bool,
    pub(super) attributes: Attributes,
}

/// What became of the attributes that follow the closing braces of structs.
#[derive(Default)]
pub(crate) struct Attributes {
    pub(crate) are_moved: bool,
    /// The file and line of the first that NVRTC will ignore.
    pub(crate) ignored: Option<(String, usize)>,
}

/// The source comes first among the files.
pub(super) fn follow<'a>(
    source: &'a Source,
    folders: &'a Folders,
    dialect: Dialect,
    fallbacks: &'a Fallbacks,
    computed: &'a mut ComputedIncludes,
) -> Result<(Vec<File<'a>>, Summary, Inputs)> {
    let mut graph = Graph {
        folders,
        dialect,
        fallbacks,
        computed,
        summary: Summary::default(),
        files: Vec::new(),
        given: HashMap::new(),
        by_name: HashMap::new(),
        by_path: HashMap::new(),
        bytes: 0,
        depth: 0,
        inputs: Inputs::default(),
    };
    graph.add_text(&source.name, source.text[..].into(), Origin::Given)?;
    for (name, text) in &source.headers {
        if name.is_empty() {
            return Err(error!(
                InvalidArgument,
                "a header has no name; give the one in its #include"
            ));
        }
        let index = graph.add_text(name, text.as_bytes().into(), Origin::Given)?;
        graph.given.insert(name, index);
    }
    graph.visit_from(0)?;
    if dialect != Dialect::Nvrtc {
        let prelude = graph.add_prelude()?;
        graph.visit_from(prelude)?;
    }
    graph.move_attributes();
    graph.give_way_to_cuda_std();
    if graph.summary.has_probes {
        // Even if no probe is reached, there is no use in making code.
        graph.files[0].text.to_mut().extend(b"\n\n#error\n");
    }
    Ok((graph.files, graph.summary, graph.inputs))
}

struct Graph<'a> {
    folders: &'a Folders,
    dialect: Dialect,
    fallbacks: &'a Fallbacks,
    computed: &'a mut ComputedIncludes,
    summary: Summary,
    files: Vec<File<'a>>,
    given: HashMap<&'a str, usize>,
    /// Stand-ins and files, so that two paths to one file give one entry.
    by_name: HashMap<String, usize>,
    /// Every path that was tried.
    by_path: HashMap<PathBuf, Option<usize>>,
    bytes: usize,
    /// Of the files that are being added.
    depth: usize,
    inputs: Inputs,
}

impl<'a> Graph<'a> {
    fn visit_from(&mut self, mut next: usize) -> Result<()> {
        // The list grows as it is walked.
        while next < self.files.len() {
            self.visit(next)?;
            next += 1;
        }
        Ok(())
    }

    fn add_prelude(&mut self) -> Result<usize> {
        self.depth = 0;
        let mut text = String::new();
        for name in prelude::headers(self.dialect, self.summary.vocabulary, self.fallbacks) {
            // A program's own header of this name is included only where it asks for it.
            let is_given = self.given.contains_key(name);
            if !is_given
                && !self
                    .folders
                    .given
                    .iter()
                    .any(|it| self.inputs.has_file(&Path::new(it).join(name)))
            {
                text += &prelude::include(name, self.fallbacks);
            }
        }
        self.add_text(prelude::NAME, text.into_bytes().into(), Origin::StandIn)
    }

    /// Scans one of the program's own files, and checks it against the limits.
    fn scan_own(&mut self, index: usize) -> Result<Findings> {
        let file = &mut self.files[index];
        let mut findings = scan(&file.text, true);
        let excess = if findings.depth > DEEPEST_BRACKET {
            format!("nests brackets more than {DEEPEST_BRACKET} deep; flatten the code")
        } else if findings.longest_chain > LONGEST_CHAIN {
            format!("has a statement of more than {LONGEST_CHAIN} operators; split it")
        } else {
            self.summary.longest_chain = self.summary.longest_chain.max(findings.longest_chain);
            if self.dialect != Dialect::Nvrtc {
                self.summary.vocabulary.add(&file.text);
            }
            if !findings.computed.is_empty() && self.computed.is_probing() {
                file.text =
                    self.computed.with_probes(&file.name, &file.text, &findings.computed).into();
                (file.in_memory, self.summary.has_probes) = (true, true);
                findings.mentions = scan(&file.text, false).mentions;
            }
            return Ok(findings);
        };
        Err(error!(InvalidArgument, "{} {excess}", file.name))
    }

    fn visit(&mut self, index: usize) -> Result<()> {
        let findings = match self.files[index].origin {
            Origin::Given | Origin::Disk => self.scan_own(index)?,
            Origin::StandIn | Origin::Cuda => scan(&self.files[index].text, false),
        };
        let file = &self.files[index];
        self.depth = file.depth + 1;
        // CUDA's macros name only CUDA's files, which are replaced together with those seen here.
        if (findings.hides_names || findings.tells_time) && file.origin != Origin::Cuda {
            self.inputs.note_unknown(&file.name);
        }
        if findings.hides_names {
            for (name, _) in standard::C_LIBRARY {
                self.search_folders(name)?;
            }
        }
        // Thrust's macros name files that are not followed here, but whose includes must be met.
        if self.dialect != Dialect::Nvrtc
            && !findings.computed.is_empty()
            && self.files[index].origin == Origin::Cuda
        {
            for name in standard::names() {
                self.search_folders(name)?;
            }
        }
        for mention in findings.mentions {
            // NVRTC 11's `__has_include` sees only the disk, so it is left to look there if it can.
            if let Some(target) = self.resolve(index, &mention)?
                && (mention.is_included || self.files[target].needs_alias())
            {
                let Mention { name: spelling, span, .. } = mention;
                self.files[index].includes.push(Include { spelling, span: Some(span), target });
            }
        }
        for (name, is_quoted) in self.computed.names_in(&self.files[index].name) {
            let mention = Mention { name, is_quoted, is_included: true, span: 0..0 };
            if let Some(target) = self.resolve(index, &mention)? {
                self.files[index].includes.push(Include {
                    spelling: mention.name,
                    span: None,
                    target,
                });
            }
        }
        Ok(())
    }

    /// It waits for all files, since any may define a macro for an attribute.
    fn move_attributes(&mut self) {
        let is_own = |file: &File<'_>| matches!(file.origin, Origin::Given | Origin::Disk);
        let mut macros = attributes::Macros::default();
        self.files.iter().rev().filter(|it| is_own(it)).for_each(|it| macros.learn(&it.text));
        for file in self.files.iter_mut().filter(|it| is_own(it)) {
            let mut found = macros.trailing(&file.text);
            if self.fallbacks.leaves_attributes {
                found.iter_mut().for_each(|it| it.moved = None);
            }
            if let Some(left) = found.iter().find(|it| it.moved.is_none()) {
                let line = 1 + memchr::memchr_iter(b'\n', &file.text[..left.span.start]).count();
                self.summary.attributes.ignored.get_or_insert((file.name.clone(), line));
            }
            if found.iter().any(|it| it.moved.is_some()) {
                for span in file.includes.iter_mut().filter_map(|it| it.span.as_mut()) {
                    let growth = attributes::growth_before(span.start, &found);
                    *span = span.start + growth..span.end + growth;
                }
                (file.text, file.in_memory) = (attributes::moved(&file.text, &found).into(), true);
                self.summary.attributes.are_moved = true;
            }
        }
    }

    /// `cuda/std` defines INT_MAX and the like without asking whether they are defined. The values
    /// are equal and the spellings are not, which would bury real warnings under dozens.
    fn give_way_to_cuda_std(&mut self) {
        let defines_them = |file: &File<'_>| {
            ["cuda/std/climits", "cuda/std/cstddef"]
                .iter()
                .any(|it| Path::new(&file.name).ends_with(it))
        };
        if self.files.iter().any(defines_them) {
            for name in ["limits.h", "math.h", "stddef.h", "stdint.h"] {
                if let Some(&index) = self.by_name.get(name) {
                    self.files[index].text.to_mut().extend(b"#pragma nv_diag_suppress 47\n");
                }
            }
        }
    }

    fn resolve(&mut self, includer: usize, mention: &Mention) -> Result<Option<usize>> {
        let File { folder, origin, .. } = &self.files[includer];
        let beside = mention.is_quoted.then(|| folder.join(&mention.name));
        let given = |name: &str| self.given.get(&*tidy(name)).copied();
        let given_beside = beside.as_ref().filter(|_| *origin == Origin::Given);
        let in_memory = given_beside.and_then(|path| given(path.to_str()?));
        if let Some(header) = in_memory.or_else(|| given(&mention.name)) {
            return Ok(Some(header));
        }
        let absolute = Some(PathBuf::from(&mention.name)).filter(|path| path.is_absolute());
        if let Some(path) = absolute.or(beside)
            && let Some(file) = self.try_path(path)?
        {
            return Ok(Some(file));
        }
        self.search_folders(&mention.name)
    }

    fn search_folders(&mut self, name: &str) -> Result<Option<usize>> {
        let replacement =
            self.fallbacks.replaced.get(name).and_then(|name| host_libraries::text(name));
        if replacement.is_none()
            && let Some(file) = self.search(&self.folders.given, name)?
        {
            return Ok(Some(file));
        }
        let replacement = replacement.map(|text| text.as_bytes().into());
        // Ahead of CUDA's folders, since a distribution's also holds the host's C library.
        if let Some(text) = replacement.or_else(|| standard::text(name, self.dialect)) {
            let known = self.by_name.get(name).or(self.given.get(name)).copied();
            return known.map_or_else(|| self.add_text(name, text, Origin::StandIn), Ok).map(Some);
        }
        self.search(&self.folders.cuda, name)
    }

    fn search(&mut self, folders: &[String], name: &str) -> Result<Option<usize>> {
        let mut attempts = folders.iter().map(|it| self.try_path(Path::new(it).join(name)));
        attempts.find_map(Result::transpose).transpose()
    }

    fn try_path(&mut self, path: PathBuf) -> Result<Option<usize>> {
        if let Some(&known) = self.by_path.get(&path) {
            return Ok(known);
        }
        let found = self.inputs.read(&path).map(|text| self.add_file(&path, text)).transpose()?;
        self.by_path.insert(path, found);
        Ok(found)
    }

    fn add_file(&mut self, path: &Path, text: std::io::Result<Vec<u8>>) -> Result<usize> {
        // A linked file stays in the link's folder, which is where its own includes are sought.
        let folder = path.parent().unwrap_or(path);
        let real_folder = dunce::canonicalize(Path::new(".").join(folder)).map_err(|fault| {
            error!(InvalidArgument, from fault, "cannot follow the path of {}: {fault}", path.display())
        })?;
        let real = real_folder.join(path.file_name().unwrap_or_default());
        let name = as_text(&real)?;
        let needs_memory = is_out_of_reach(name) || is_out_of_reach(as_text(path)?);
        if let Some(&known) = self.by_name.get(name) {
            self.files[known].in_memory |= needs_memory;
            return Ok(known);
        }

        // A fault is an error only if the preprocessor comes to the file.
        let is_special = text.is_err() && !path.is_file();
        let refusal = |fault: &str| format!("#error {fault:?}\n").into_bytes();
        let (text, is_replaced) = match text {
            Err(fault) => (refusal(&format!("cannot read this file: {fault}")), true),
            Ok(text) if text.contains(&0) => {
                (refusal("this file has NUL bytes, as UTF-16 does; save it as UTF-8"), true)
            }
            Ok(text) => mended(&text).map_or((text, false), |mended| (mended, true)),
        };
        let is_cudas = self.folders.is_cudas(path);
        self.add(File {
            name: name.into(),
            text: text.into(),
            in_memory: is_replaced || needs_memory,
            is_special,
            includes: Vec::new(),
            folder: folder.into(),
            origin: if is_cudas { Origin::Cuda } else { Origin::Disk },
            depth: self.depth,
        })
    }

    fn add_text(&mut self, name: &str, text: Cow<'a, [u8]>, origin: Origin) -> Result<usize> {
        check_size(text.len() as u64).map_err(
            |fault| error!(InvalidArgument, from fault, "cannot compile {name}: {fault}"),
        )?;
        self.add(File {
            name: name.into(),
            text: mended(&text).map_or(text, Cow::Owned),
            in_memory: true,
            is_special: false,
            includes: Vec::new(),
            folder: Path::new(name).parent().unwrap_or(Path::new("")).into(),
            origin,
            depth: self.depth,
        })
    }

    fn add(&mut self, mut file: File<'a>) -> Result<usize> {
        if self.dialect == Dialect::NvccWithLong
            && matches!(file.origin, Origin::StandIn | Origin::Cuda)
            && let Some(text) = prelude::with_long_int64(&file.text)
        {
            (file.text, file.in_memory) = (text.into(), true);
        }
        self.bytes += file.text.len();
        let excess = if self.files.len() >= MOST_FILES {
            format!("has more than {MOST_FILES} files")
        } else if self.bytes > MOST_BYTES {
            format!("has more than {} MiB of text", MOST_BYTES >> 20)
        } else if file.depth > DEEPEST_INCLUDE {
            format!("nests includes more than {DEEPEST_INCLUDE} deep")
        } else {
            if file.origin != Origin::Given {
                self.by_name.insert(file.name.clone(), self.files.len());
            }
            self.files.push(file);
            return Ok(self.files.len() - 1);
        };
        Err(error!(InvalidArgument, "with {}, the program {excess}; split it", file.name))
    }
}

/// `None` if NVRTC reads `text` as other compilers do. It takes a byte order mark for a stray token,
/// and lets a comment run on past a lone carriage return.
fn mended(text: &[u8]) -> Option<Vec<u8>> {
    let mut rest = text;
    while let Some(after) = rest.strip_prefix(BYTE_ORDER_MARK) {
        rest = after;
    }
    let mut mended = (rest.len() < text.len()).then(|| rest.to_vec());
    for at in memchr::memchr_iter(b'\r', rest).filter(|at| rest.get(at + 1) != Some(&b'\n')) {
        mended.get_or_insert_with(|| rest.to_vec())[at] = b'\n';
    }
    mended
}
