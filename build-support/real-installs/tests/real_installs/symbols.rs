//! The functions that the shipped code calls, against what the real files export.

use std::{collections::BTreeSet, ffi::CString, fs, path::Path};

use cutwater_loader::Library;
use object::{Endianness, Object, ObjectSymbol, ReadCache, read::elf::ElfFile64};

use crate::{installs::Installs, sources};

/// The functions that an old release may lack, each with the test of its fallback or its error.
const ALLOWED_ABSENCES: &[(&str, &str, &str)] = &[
    ("cuFuncGetParamInfo", OLD_DRIVER_TESTS, "memory_and_launches_fall_back"),
    ("cuLaunchKernelEx", OLD_DRIVER_TESTS, "clusters_and_dependent_launches_name_what_they_lack"),
    ("cuTensorMapEncodeTiled", OLD_DRIVER_TESTS, "tensor_maps_name_what_they_lack"),
    (
        "cudnnGetLastErrorString",
        "cudnn/src/status.rs",
        "cudnn_8_gives_no_reason_so_the_error_says_how_to_get_one",
    ),
];
/// These run on the fake driver, as one of CUDA 11.0.
const OLD_DRIVER_TESTS: &str = "cuda-core/tests/old_driver.rs";

fn exports(file: &Path) -> BTreeSet<String> {
    let bytes = ReadCache::new(fs::File::open(file).unwrap());
    let library = ElfFile64::<Endianness, _>::parse(&bytes).unwrap();
    let defined = library.dynamic_symbols().filter(|symbol| symbol.is_definition());
    defined.map(|symbol| symbol.name().unwrap().to_owned()).collect()
}

/// Each function that is called and that a real release of its library lacks, with the evidence.
fn absences(installs: &Installs) -> Vec<(String, String)> {
    let mut absences = Vec::new();
    for &library in Library::ALL {
        let called = sources::called(library);
        let files = match library {
            Library::Driver => [470, 535, 595].map(|release| installs.driver(release)),
            _ => [11, 12, 13].map(|major| installs.library(major, library.name())),
        };
        let oldest_nccl = (library == Library::Nccl).then(|| installs.old_nccl(14));
        for file in files.into_iter().chain(oldest_nccl) {
            let exports = exports(&file);
            for (name, caller) in called.iter().filter(|(name, _)| !exports.contains(*name)) {
                let evidence =
                    format!("{} calls {name}, which {} lacks", caller.display(), file.display());
                absences.push((name.clone(), evidence));
            }
        }
    }
    absences
}

pub(crate) fn every_release_has_each_function_or_a_test_does_without_it(installs: &Installs) {
    let is_allowed = |name: &str| ALLOWED_ABSENCES.iter().any(|(allowed, ..)| *allowed == name);
    let unexcused = absences(installs).into_iter().filter(|(name, _)| !is_allowed(name));
    let faults: Vec<_> = unexcused.map(|(_, evidence)| evidence).collect();
    assert!(
        faults.is_empty(),
        "{}\nCall an older variant; or test the fallback or the error (for the driver, in \
         {OLD_DRIVER_TESTS}), and add a row to ALLOWED_ABSENCES in {}",
        faults.join("\n"),
        file!(),
    );
}

pub(crate) fn each_allowed_absence_is_real_and_tested(installs: &Installs) {
    let absences = absences(installs);
    cutwater_fake_driver::install(11, 0);
    let fake = cutwater_loader::load(Library::Driver).unwrap();
    for &(name, file, test) in ALLOWED_ABSENCES {
        let is_real = absences.iter().any(|(absent, _)| absent == name);
        assert!(is_real, "nothing calls {name}, or every release has it; remove its row");
        let tests = fs::read_to_string(sources::root().join(file)).unwrap();
        assert!(tests.contains(&format!("fn {test}(")), "{file} has no test {test}");
        let in_fake = fake.symbol(&CString::new(name).unwrap());
        assert!(in_fake.is_none(), "{test} shows nothing, since its fake driver has {name}");
    }
}
