//! The trial runs of `cutwater doctor`, on NVIDIA's real libraries.

use std::process::ExitCode;

use cutwater::doctor::{Report, Trial};
use cutwater_testing::{Library, Need, Outcome, Suite, tests};

fn nvrtc_passes_with_or_without_a_gpu() -> Outcome {
    let report = Report::collect();
    let nvrtc =
        report.libraries.iter().find(|it| it.library == Library::Nvrtc).ok_or("no entry")?;
    assert!(matches!(nvrtc.trial, Trial::Passed(_)), "{}", nvrtc.trial);
    Ok(())
}

fn every_library_that_loads_passes_on_a_gpu() -> Outcome {
    let report = Report::collect();
    for part in &report.libraries {
        let has_passed = matches!(part.trial, Trial::Passed(_));
        assert_eq!(has_passed, part.loaded.is_ok(), "{}: {}", part.library, part.trial);
    }
    assert!(report.is_usable() && cutwater::is_available());
    Ok(())
}

fn main() -> ExitCode {
    Suite::from_args()
        .needing(&[Need::Library(Library::Nvrtc)], tests![nvrtc_passes_with_or_without_a_gpu])
        .needing(&[Need::Gpu], tests![every_library_that_loads_passes_on_a_gpu])
        .run()
}
