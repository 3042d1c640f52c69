//! The installs that a cluster's loaded modules point to. Lmod, Environment Modules, EasyBuild and
//! Spack all work by setting variables, and many sites keep `LD_LIBRARY_PATH` out of those.

use std::path::{Path, PathBuf};

use super::{glob, layouts, system, values};
use crate::{Library, machine::Machine};

/// What a toolkit is called in the names of variables.
const TOOLKITS: &[&str] = &["CUDA", "CUDACORE", "CUDATOOLKIT", "NVHPC"];

/// The words that may follow a product's name in a variable that says where it is installed. The
/// list keeps out others, such as `CUDA_CACHE_PATH`, whose folder anyone may be able to write to.
const PLACE_WORDS: &[&str] = &[
    "BASE", "DIR", "HOME", "INC", "INCLUDE", "INSTALL", "LIB", "LIBDIR", "LIBRARY", "PATH",
    "PREFIX", "ROOT", "TOOLKIT",
];

/// The variables in which modules list folders for build tools, each with the ways from an entry to
/// its libraries.
const BUILD_PATHS: &[(&str, &[&str])] = &[
    ("LIBRARY_PATH", &[""]),
    ("LD_RUN_PATH", &[""]),
    ("CRAY_LD_LIBRARY_PATH", &[""]),
    ("CMAKE_LIBRARY_PATH", &[""]),
    ("CMAKE_PREFIX_PATH", &["lib64", "lib"]),
    ("CPATH", &[]),
    ("C_INCLUDE_PATH", &[]),
    ("CPLUS_INCLUDE_PATH", &[]),
];

/// How many entries of such a list are looked into whatever their names. With a hundred modules
/// loaded, looking into all would take too long.
const MOST_UNNAMED: usize = 16;

/// The paths at or inside the installs that may hold `library`, each with the variable that gave it.
pub(super) fn installs(machine: &dyn Machine, library: Library) -> Vec<(String, PathBuf)> {
    let mut found = Vec::new();
    for variable in product_variables(machine, library) {
        let paths = values::absolute_paths(machine, &variable);
        found.extend(paths.into_iter().map(|path| (variable.clone(), path)));
    }
    for &(variable, insides) in BUILD_PATHS {
        let holds_library = |entry: &Path| {
            let files = library.spec().linux_files.iter();
            let mut folders = insides.iter().map(|inside| entry.join(inside));
            folders.any(|folder| {
                machine.is_folder(&folder)
                    && files.clone().any(|file| machine.exists(&folder.join(file)))
            })
        };
        for (index, entry) in values::absolute_paths(machine, variable).into_iter().enumerate() {
            if is_named_for(&entry, library) || (index < MOST_UNNAMED && holds_library(&entry)) {
                found.push((variable.to_owned(), entry));
            }
        }
    }
    let compilers = system::program_folders(machine).into_iter().map(|folder| folder.join("nvcc"));
    let compilers = compilers.filter(|nvcc| machine.exists(nvcc));
    found.extend(compilers.filter_map(|nvcc| Some(("PATH".into(), machine.real_path(&nvcc)?))));
    found.retain(|(_, path)| machine.exists(path));
    found.extend(sdk_releases(machine, &found));
    found
}

/// The HPC SDK's modules name its compilers, or the folder of all its releases. The compilers show
/// which release is loaded, so theirs comes first.
fn sdk_releases(machine: &dyn Machine, found: &[(String, PathBuf)]) -> Vec<(String, PathBuf)> {
    let of_compilers = found.iter().filter_map(|(variable, path)| {
        let compilers = path.ancestors().take(3).find(|folder| folder.ends_with("compilers"))?;
        let release = compilers.parent()?;
        machine.is_folder(&release.join("math_libs")).then(|| (variable.clone(), release.into()))
    });
    let below = found.iter().flat_map(|(variable, path)| {
        let releases = glob::folders(machine, path, &["Linux_{arch}/#"]);
        releases.into_iter().map(|release| (variable.clone(), release))
    });
    of_compilers.chain(below).collect()
}

/// The variables that are named for the library, then those for a toolkit, then those for cuDNN,
/// which may lie among other wheels.
fn product_variables(machine: &dyn Machine, library: Library) -> Vec<String> {
    let own = library.spec().variable.trim_start_matches("CUTWATER_");
    let products = [&[own], TOOLKITS, &["CUDNN"]].concat();
    let names = machine.var_names().into_iter().filter_map(|name| name.into_string().ok());
    let mut ranked: Vec<_> = names
        .filter_map(|name| {
            let upper = name.to_ascii_uppercase();
            Some((products.iter().position(|product| says_where(&upper, product))?, name))
        })
        .collect();
    ranked.sort();
    ranked.into_iter().map(|(_, name)| name).collect()
}

/// Whether `variable` is like EasyBuild's `EBROOTCUDNN`, like `NVHPC`, `CUDNN_DIR` or `CUDNNDIR`, or
/// like the last two after a site's name, as in `TACC_CUDNN_DIR`.
fn says_where(variable: &str, product: &str) -> bool {
    let is_plain = |name: &str| {
        let rest = name.strip_prefix(product).map(|rest| rest.trim_start_matches('_'));
        rest.is_some_and(|rest| rest.split('_').all(|word| PLACE_WORDS.contains(&word)))
    };
    variable.trim_start_matches("EBROOT") == product
        || is_plain(variable)
        || variable.split_once('_').is_some_and(|(_site, rest)| is_plain(rest))
}

/// Whether the install that `path` is in, or the folder above it, is named for the library or a
/// toolkit, as `cuDNN/9.2` and `cuda-12.4.1-hash` are. Packages that only use CUDA have it further
/// up or as a suffix: `CUDA/gcc12/OpenMPI/4.1`, `OpenMPI/4.1-CUDA-12.1`.
fn is_named_for(path: &Path, library: Library) -> bool {
    let root = layouts::install_root(path).to_string_lossy().to_lowercase();
    let own = library.name().to_lowercase();
    let starts = [own.as_str(), "cuda", "nvhpc", "hpc_sdk", "math_libs"];
    let mut names = root.rsplit(['/', '\\']).take(2);
    names.any(|name| starts.iter().any(|start| name.starts_with(start)))
}
