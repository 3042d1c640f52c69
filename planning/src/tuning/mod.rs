//! Autotuning, which picks the fastest of a request's plans whose result is right. Timing the plans
//! against each other is a *race*, and the name of its *winner* is stored on disk.

mod race;
mod results;
mod scratch;

use std::sync::Mutex;

use cutwater_core::{
    ErrorKind, Result, Stream, error,
    internal::{device_local, lock, refuse_inside_submit},
};
use cutwater_kernels::internal::require_kernels;
use results::{Results, Winner};
use scratch::Scratch;

use crate::{
    operation::{Candidate, Operation, candidates},
    request::Request,
    search::Goal,
};

/// If a race fails with one of these, the library's first choice runs untuned. They keep a race
/// from being held, but are no sign that this plan is wrong.
const NO_RACE: [ErrorKind; 3] =
    [ErrorKind::OutOfMemory, ErrorKind::LibraryMissing, ErrorKind::Unsupported];

/// Held during a race, so that two races do not spoil each other's timings. Only a thread that
/// would race waits for it, and its holder waits only for the work of its own race.
#[derive(Default)]
struct Racing(Mutex<()>);

/// The best plan for `request`: the stored winner if it is still usable, or else that of a new
/// race.
///
/// `None` if the stream is capturing, and either the stored winner's result has never been checked, or
/// there is no NVRTC with which to check any. This call should then run untuned.
pub(crate) fn winner<O: Operation>(
    request: &Request<O>,
    stream: &Stream,
) -> Result<Option<Candidate<O>>> {
    let device = stream.device();
    refuse_inside_submit()?;
    let (results, problem) = (Results::of(&device, O::LIBRARY)?, request.stored_name());
    let stored = results.winner(&problem);
    if stream.is_capturing() && stored.as_ref().is_some_and(|stored| !stored.is_checked) {
        return Ok(None);
    }
    // A stored name only picks among the plans that are offered now. So a winner that has left the
    // envelope, or that meets a known defect, is not found.
    if let Some(Winner { name, is_checked }) = stored
        && let Ok(found) = candidates(request, &device, Goal::Named(name.clone()))
        && let Some(winner) = found.into_iter().find(|candidate| candidate.0 == name)
    {
        let check = || -> Result<()> {
            Scratch::new(request, &device.stream()?)?.check(&winner.1)?;
            results.keep(&problem, &name);
            Ok(())
        };
        match if is_checked { Ok(()) } else { check() } {
            Ok(()) => return Ok(Some(winner)),
            Err(error) if error.kind() == ErrorKind::ContextLost => return Err(error),
            Err(error) => log::warn!("{request}: passing over the stored {name}: {error}"),
        }
    }

    let mut entrants = candidates(request, &device, Goal::Many)?;
    if entrants.len() == 1 {
        return Ok(entrants.pop());
    } else if stream.is_capturing() && require_kernels().is_err() {
        return Ok(None);
    } else if stream.is_capturing() {
        return Err(error!(
            NotCapturable,
            "autotuning cannot be part of a capture; make the same call once before it"
        ));
    }
    // The caller's earlier work would spoil the timings too.
    stream.synchronize()?;
    let alone = lock(&device_local::<Racing>(&device).0);
    // Another thread may have raced for the same problem meanwhile.
    let known = results.winner(&problem).filter(|winner| winner.is_checked);
    let known = known.and_then(|known| entrants.iter().position(|entrant| entrant.0 == known.name));
    let race = || -> Result<usize> {
        let place = race::fastest(request, &device.stream()?, &entrants)?;
        results.keep(&problem, &entrants[place].0);
        Ok(place)
    };
    let outcome = known.map_or_else(race, Ok);
    drop(alone);
    match outcome {
        Err(error) if NO_RACE.contains(&error.kind()) => {
            log::warn!("{request} is not autotuned: {error}");
            Ok(candidates(request, &device, Goal::First)?.pop())
        }
        place => Ok(Some(entrants.swap_remove(place?))),
    }
}
