//! Makes NVRTC read the files that the search found, and no others in their place.
//!
//! NVRTC matches a header in memory by its exact spelling, before it looks at any folder. So an
//! `#include` is respelled where it must reach such a header by another name, or a file that one
//! would hide. The file that holds it then goes to memory too. All others are left to NVRTC. A name
//! that a macro gives cannot be respelled, so a header of that name is made, which includes the right one.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
};

use cutwater_core::{Result, error};

use super::{
    blame::Suspects,
    graph::{Attributes, File, Include, Summary},
    prelude::Vocabulary,
};
use crate::{compiler::Text, files};

/// What NVRTC takes from memory.
pub(crate) struct Sources {
    pub(crate) main: Text,
    pub(crate) headers: Vec<Text>,
    /// Each with the name that it stands for.
    aliases: Vec<(String, String)>,
    /// Empty in NVRTC's own dialect.
    pub(crate) vocabulary: Vocabulary,
    /// The most operators in one statement.
    pub(crate) longest_chain: usize,
    /// Whether these only serve to learn the names of computed includes.
    pub(crate) is_probe: bool,
    pub(crate) suspects: Suspects,
    pub(crate) attributes: Attributes,
}

impl Sources {
    /// Puts the files' own names into NVRTC's log.
    pub(crate) fn with_true_names(&self, log: String) -> String {
        self.aliases.iter().fold(log, |log, (alias, name)| log.replace(alias, name))
    }

    /// The text of the file that the log calls `name`.
    pub(crate) fn text(&self, name: &str) -> Option<Vec<u8>> {
        let mut texts = self.headers.iter().chain([&self.main]);
        let in_memory = texts.find_map(|text| text.contents_if_named(name)).map(Vec::from);
        in_memory.or_else(|| files::read(name.as_ref()).ok())
    }
}

fn alias(name: &str) -> String {
    name.bytes()
        .map(|it| if it.is_ascii() { char::from(it).into() } else { format!("%{it:X}") })
        .collect()
}

pub(super) fn prepare(mut files: Vec<File<'_>>, summary: Summary) -> Result<Sources> {
    let suspects = Suspects::among(&files);
    let mut aliases = Vec::new();
    for file in files.iter_mut().filter(|file| file.needs_alias()) {
        let alias = alias(&file.name) + if file.is_special { "%special" } else { "" };
        aliases.push((alias.clone(), mem::replace(&mut file.name, alias)));
    }
    let headers = files[1..].iter().filter(|file| file.in_memory);
    let mut names: HashSet<_> = headers.map(|file| file.name.clone()).collect();
    // The header that a computed name leads to, by that name.
    let mut forwarded = BTreeMap::new();
    let mut is_settled = false;
    while !is_settled {
        is_settled = true;
        // Backwards, since files mostly come after those that include them.
        for index in (0..files.len()).rev() {
            let mut must_move = false;
            for include in &files[index].includes {
                if goes_astray(include, &files, &names) {
                    must_move |= include.span.is_some();
                    if include.span.is_none() && names.insert(include.spelling.clone()) {
                        forwarded.insert(include.spelling.clone(), include.target);
                        is_settled = false;
                    }
                }
            }
            if must_move && !files[index].in_memory {
                names.insert(files[index].name.clone());
                files[index].in_memory = true;
                is_settled = false;
            }
        }
    }
    let text = |file: &File<'_>| Text::new(&file.name, respelled(file, &files, &names)?);
    let forwarder = |(name, &target): (&String, &usize)| {
        Text::new(name, format!("#include {}\n", quoted(&files[target].name, name)?).into_bytes())
    };
    let headers = files[1..].iter().filter(|file| file.in_memory).map(text);
    let headers = headers.chain(forwarded.iter().map(forwarder)).collect::<Result<_>>()?;
    let Summary { vocabulary, longest_chain, has_probes: is_probe, attributes } = summary;
    let main = text(&files[0])?;
    Ok(Sources {
        main,
        headers,
        aliases,
        vocabulary,
        longest_chain,
        is_probe,
        suspects,
        attributes,
    })
}

fn goes_astray(include: &Include, files: &[File<'_>], in_memory: &HashSet<String>) -> bool {
    let target = &files[include.target];
    if target.in_memory {
        target.name != include.spelling
    } else {
        in_memory.contains(&include.spelling)
    }
}

/// Lines keep their numbers.
fn respelled(file: &File<'_>, files: &[File<'_>], in_memory: &HashSet<String>) -> Result<Vec<u8>> {
    let (mut text, mut copied) = (Vec::with_capacity(file.text.len() + 1), 0);
    for include in file.includes.iter().filter(|it| goes_astray(it, files, in_memory)) {
        let Some(span) = &include.span else { continue };
        text.extend(&file.text[copied..span.start]);
        text.extend(quoted(&files[include.target].name, &file.name)?.bytes());
        copied = span.end;
    }
    text.extend(&file.text[copied..]);
    Ok(text)
}

fn quoted(name: &str, includer: &str) -> Result<String> {
    if name.contains(['"', '\n', '\r']) {
        return Err(error!(
            InvalidArgument,
            "{includer} needs {name:?}, whose quote or line break no #include can spell; rename it"
        ));
    }
    Ok(format!("\"{name}\""))
}
