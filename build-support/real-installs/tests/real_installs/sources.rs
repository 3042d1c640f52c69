//! Which of NVIDIA's functions the shipped code calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use cutwater_loader::Library;
use proc_macro2::{TokenStream, TokenTree};
use walkdir::{DirEntry, WalkDir};

/// Folders whose code is not shipped, or declares functions and calls none.
const NOT_CALLERS: [&str; 7] =
    ["target", "build-support", "benches", "examples", "tests", "generated", "sys"];

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Each function of `library` that the shipped code names, with a file that does.
pub(crate) fn called(library: Library) -> BTreeMap<String, PathBuf> {
    let declared = declared(library);
    let may_call = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || NOT_CALLERS.contains(&&*name))
    };
    let mut called = BTreeMap::new();
    for entry in WalkDir::new(root()).sort_by_file_name().into_iter().filter_entry(may_call) {
        let file = entry.unwrap().into_path();
        if file.extension().is_some_and(|it| it == "rs") {
            let names = names(&fs::read_to_string(&file).unwrap());
            called.extend(names.intersection(&declared).map(|name| (name.clone(), file.clone())));
        }
    }
    assert!(!called.is_empty(), "no call of {library} was found");
    called
}

/// The names in the `functions!` block of the bindings that starts with `library`.
fn declared(library: Library) -> BTreeSet<String> {
    let folder = match library {
        Library::Driver => "cuda-sys".to_owned(),
        Library::CublasLt => "cublas/sys".to_owned(),
        other => format!("{}/sys", other.name()),
    };
    let text = fs::read_to_string(root().join(folder).join("src/generated/functions.rs")).unwrap();
    let heading = format!("{library:?};");
    let block = text.lines().map(str::trim).skip_while(|line| *line != heading).skip(1);
    block.map_while(|line| Some(line.strip_prefix("fn ")?.split_once('(')?.0.to_owned())).collect()
}

/// The identifiers and C strings of Rust code.
fn names(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut pending: Vec<TokenStream> = vec![code.parse().unwrap()];
    while let Some(tokens) = pending.pop() {
        for token in tokens {
            match token {
                TokenTree::Group(group) => pending.push(group.stream()),
                TokenTree::Ident(name) => names.extend([name.to_string()]),
                TokenTree::Literal(literal) => {
                    let text = literal.to_string();
                    names
                        .extend(text.strip_prefix("c\"").map(|it| it.trim_end_matches('"').into()));
                }
                TokenTree::Punct(_) => {}
            }
        }
    }
    names
}

pub(crate) fn every_way_of_naming_a_function_counts_but_prose_does_not() {
    let code = r#"
        use sys::{cuImported as other};
        /// Unlike [`cuDocumented`].
        #[doc(alias = "cuAlias")]
        fn f() {
            // cuCommented()
            call!(cuInMacro(sys::cuByPath(), describe(sys::cuAsValue), find(c"cuByName")));
        }"#;
    let found: Vec<_> = names(code).into_iter().filter(|name| name.starts_with("cu")).collect();
    assert_eq!(found, ["cuAsValue", "cuByName", "cuByPath", "cuImported", "cuInMacro"]);
}
