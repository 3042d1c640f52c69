//! What to do about a failed compile, where the compiler's own words do not say. The last line of a
//! remedy can stand alone.

use std::collections::BTreeSet;

use cutwater_loader::Version;

use crate::{
    diagnostics::{self, Diagnostic},
    headers::{Folders, Package, Sources, has_stand_in, is_of_host_library},
    syntax,
};

const HIDE_HOST_CODE: &str = "Put host code, and the #include lines that only it needs, between \
                              `#ifndef __CUDACC_RTC__` and `#endif`.";

/// Parts of messages that host code leads to.
const SIGNS_OF_HOST_CODE: &[&str] = &[
    "exception handling",
    "dynamic initialization",
    "identifier \"cuda",
    "identifier \"FILE\"",
    "identifier \"fopen\"",
    "identifier \"time",
    "a __device__ function call cannot be configured",
];

pub(crate) fn for_log(
    log: &str,
    nvrtc: Version,
    folders: &Folders,
    sources: &Sources,
) -> Option<String> {
    if let Some(header) = diagnostics::missing_header(log) {
        return Some(for_missing(header, log, nvrtc, folders));
    }
    // The first releases ask for it by a name that the copy which the loader opened does not have.
    if log.contains("failed to open libnvrtc-builtins.so.\n") {
        return Some(format!(
            "NVRTC {nvrtc} finds that file only on the system's library path. Add its folder to \
             LD_LIBRARY_PATH, or run `cutwater setup` and take the NVRTC that it installs."
        ));
    }
    let Some(first) = diagnostics::errors(log).next() else {
        let mut undefined = log.lines().filter(|line| line.contains("Unresolved extern function"));
        return undefined.find_map(for_undefined_function);
    };
    if first.file == "__nv_nvrtc_builtin_header.h" {
        return Some(
            "A -D option also reaches NVRTC's own declarations, which use names such as T. Give the \
             macro a longer name, or #define it in the source."
                .into(),
        );
    }
    let text = sources.text(first.file).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let line = first.line.checked_sub(1).and_then(|it| text.lines().nth(it)).unwrap_or_default();
    if first.message == "unrecognized token" {
        return for_stray_character(line, first.line);
    }
    let for_syntax = || syntax::remedy(first.message, line, &text).map(String::from);
    for_host_code(first, line, folders).or_else(for_syntax)
}

/// The `log` of a compile that succeeded, with a warning if a struct may lack nvcc's layout.
pub(crate) fn with_layout_warning(log: String, sources: &Sources) -> String {
    let signs = ["attribute does not apply to any entity", "\"packed\" does not apply here"];
    let place = match &sources.attributes.ignored {
        Some((file, line)) => format!("{file}({line}): "),
        None if signs.iter().any(|sign| log.contains(sign)) => String::new(),
        None => return log,
    };
    let warning = format!(
        "{place}warning: NVRTC ignores `packed` or an alignment after a closing brace, so a struct's \
         size may differ from nvcc's. Move an alignment to just after the word `struct`, or drop it \
         if the members need more. Write `packed` after each member instead, but for classes such as \
         `half`, which nvcc does not pack."
    );
    if log.is_empty() { warning } else { format!("{log}\n{warning}") }
}

/// For a program that uses more of a host library than the stand-ins for `replaced` have.
pub(crate) fn for_replaced_headers(log: &str, replaced: &BTreeSet<String>) -> Option<String> {
    if replaced.is_empty() || diagnostics::missing_header(log).is_some() {
        return None;
    }
    // The compiler stumbles over an unknown type in many ways, but names it in one of them.
    let mut unknown = diagnostics::errors(log)
        .filter_map(|error| error.message.strip_prefix("identifier \"")?.split('"').next());
    let name = unknown.find(|name| is_of_host_library(name))?;
    let verb = if replaced.len() == 1 { "is" } else { "are" };
    Some(format!(
        "{} {verb} not installed or cannot be compiled as device code, so only the number types \
         are declared.\nIf a kernel needs `{name}`, define it in the source. {HIDE_HOST_CODE}",
        Vec::from_iter(replaced.iter().map(String::as_str)).join(", "),
    ))
}

/// `line` names a function that the output calls and does not define.
pub(crate) fn for_undefined_function(line: &str) -> Option<String> {
    if line.contains("cudaLaunchDevice") || line.contains("cudaGetParameterBuffer") {
        return Some(format!(
            "A kernel cannot launch another with <<<...>>>; launch both from Rust. The option -G \
             keeps host code too. {HIDE_HOST_CODE}"
        ));
    }
    // A mangled name is its length and then its letters.
    let (_, mangled) = line.split_once("__cutwater_host")?;
    let rest = mangled.trim_start_matches(|it: char| it.is_ascii_digit());
    let name = rest.get(..mangled[..mangled.len() - rest.len()].parse().ok()?)?;
    Some(format!(
        "Device code calls `{name}`, which exists only on the host; remove the call. The option -G \
         keeps host code too. {HIDE_HOST_CODE}"
    ))
}

fn for_stray_character(line: &str, number: usize) -> Option<String> {
    let mut strangers = line.chars().filter(|it| !it.is_ascii());
    let stray = strangers.clone().find(|it| !it.is_alphanumeric()).or_else(|| strangers.next())?;
    let what = match stray {
        '\u{feff}' => "a byte order mark. Remove it, or save the file as UTF-8 without the mark",
        '\u{a0}' | '\u{2007}' | '\u{202f}' => {
            "a non-breaking space, as text pasted from a web page has. Replace it with a plain space"
        }
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' => "an invisible character. Delete it",
        char::REPLACEMENT_CHARACTER => {
            return Some(format!("Line {number} has a byte that is not ASCII. Retype the line."));
        }
        _ if stray.is_whitespace() => "an unusual space. Replace it with a plain one",
        _ => &format!("the character {stray}, which is not ASCII. Replace it with one that is"),
    };
    Some(format!("Line {number} has U+{:04X}, {what}.", u32::from(stray)))
}

/// `line` is the source that `error` is about.
fn for_host_code(error: Diagnostic<'_>, line: &str, folders: &Folders) -> Option<String> {
    let is_in_library = folders.is_cudas(error.file.as_ref())
        && error.file.split(['/', '\\']).any(|folder| ["thrust", "cub"].contains(&folder));
    let cause = if is_in_library || line.contains("cub::Device") {
        "Kernels can use CUB's block, warp and thread parts, and <thrust/complex.h>. The containers \
         and the device-wide algorithms of Thrust and CUB are host code."
    } else if error.message.starts_with("namespace \"std\" has no member") {
        "If a kernel needs this name, include its header, or take it from `cuda::std`. Containers, \
         strings and streams are only for host code."
    } else if SIGNS_OF_HOST_CODE.iter().any(|sign| error.message.contains(sign)) {
        "This looks like host code, of which only plain launches can be compiled."
    } else {
        return None;
    };
    Some(format!("{cause} {HIDE_HOST_CODE}"))
}

fn for_missing(header: &str, log: &str, nvrtc: Version, folders: &Folders) -> String {
    let searched = match folders.all().collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "No include folder is known.".into(),
        list => format!("The include folders are {list}."),
    };
    let package = package(header);
    let from_library = || for_host_code(diagnostics::errors(log).last()?, "", folders);
    let remedy = if let Some(package) = package.filter(|&package| !folders.has(package)) {
        let wheels: Vec<_> = wheels_to_install(package, folders)
            .map(|it| format!("\"{}\"", wheel(it, nvrtc)))
            .collect();
        let environment = folders.wheels().map_or("an active venv".into(), |folder| {
            format!("the environment of {}", folder.display())
        });
        format!(
            "{header} is one of CUDA's headers, and no install of CUDA {major} here has it. Run \
             `cutwater setup --cuda {major}`, or `pip install {}` in {environment}, or add its folder \
             with `Program::include_folder` or `-I`.",
            wheels.join(" "),
            major = nvrtc.major,
        )
    } else if let Some(name) = header.strip_prefix("cuda/std/").filter(|name| has_stand_in(name)) {
        format!("The installed CUDA has no <{header}>. Include <{name}> and write `std::` instead.")
    } else if let Some(remedy) = from_library() {
        remedy
    } else if folders
        .all()
        .any(|it| std::path::Path::new(it).join("cuda/std").join(header).is_file())
    {
        format!(
            "For a kernel, include <cuda/std/{header}> and write `cuda::std::`. {HIDE_HOST_CODE}"
        )
    } else {
        let start = match package {
            Some(_) => format!(
                "The installed CUDA has no {header}; check its name. If it is your own, add"
            ),
            None => format!("If kernels need {header}, add"),
        };
        format!(
            "{start} its folder with `Program::include_folder` or `-I`, or its text with \
             `Program::header`. {HIDE_HOST_CODE}"
        )
    };
    format!("{searched}\n{remedy}")
}

/// The package that would have `header`, if it is one of CUDA's.
fn package(header: &str) -> Option<Package> {
    let is_any = |starts: &[&str]| starts.iter().any(|start| header.starts_with(start));
    let runtime = [
        "cuda.h",
        "cuda_awbarrier",
        "cuda_bf16",
        "cuda_device_runtime_api.h",
        "cuda_fp",
        "cuda_pipeline",
        "cuda_runtime",
        "cudaTypedefs.h",
        "cooperative_groups",
        "mma.h",
        "vector_functions.h",
        "vector_types.h",
        "cuComplex.h",
        "math_constants.h",
        "device_launch_parameters.h",
        "device_functions.h",
        "device_atomic_functions.h",
        "builtin_types.h",
        "driver_types.h",
        "library_types.h",
        "sm_",
    ];
    [
        (Package::Cccl, &["cuda/", "nv/", "cub/", "thrust/"][..]),
        (Package::Crt, &["crt/"]),
        (Package::Curand, &["curand"]),
        (Package::Runtime, &runtime),
    ]
    .into_iter()
    .find_map(|(package, starts)| is_any(starts).then_some(package))
}

/// `wanted`, and the missing packages that its headers include in turn.
fn wheels_to_install(wanted: Package, folders: &Folders) -> impl Iterator<Item = Package> {
    Package::ALL.into_iter().filter(move |&package| match package {
        // Wheels are recognised by the runtime's among them, so a toolkit's will not do.
        Package::Runtime => folders.wheels().is_none(),
        Package::Curand => package == wanted,
        Package::Crt | Package::Cccl => !folders.has(package),
    })
}

/// The requirement that makes pip install `package` for this NVRTC.
fn wheel(package: Package, Version { major, minor, .. }: Version) -> String {
    let suffix = if major >= 13 { String::new() } else { format!("-cu{major}") };
    let name = match package {
        // It has version numbers of its own.
        Package::Curand => return format!("nvidia-curand{suffix}"),
        Package::Runtime => "runtime",
        Package::Crt if major >= 13 => "crt",
        Package::Crt => "nvcc",
        Package::Cccl => "cccl",
    };
    // CUDA 11 has wheels only for its last releases.
    let minor = if major == 11 { 8 } else { minor };
    format!("nvidia-cuda-{name}{suffix}=={major}.{minor}.*")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_header_is_traced_to_the_wheel_of_its_generation() {
        let (old, new) = (Version::new(12, 9, 0), Version::new(13, 0, 0));
        let wheel = |header, nvrtc| wheel(package(header).unwrap(), nvrtc);
        assert_eq!(wheel("crt/mma.h", old), "nvidia-cuda-nvcc-cu12==12.9.*");
        assert_eq!(wheel("crt/mma.h", new), "nvidia-cuda-crt==13.0.*");
        assert_eq!(wheel("cuda/std/limits", old), "nvidia-cuda-cccl-cu12==12.9.*");
        assert_eq!(wheel("cuda_fp16.h", new), "nvidia-cuda-runtime==13.0.*");
        assert_eq!(wheel("curand_kernel.h", old), "nvidia-curand-cu12");
        assert_eq!(package("cuda_helpers.h"), None);
    }
}
