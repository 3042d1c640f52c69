//! Runs tests that need something which this machine may lack.

use std::{
    env,
    fmt::Debug,
    process::{Command, ExitCode},
};

use cutwater_core::{Device, Error, ErrorKind};
use cutwater_loader::{Library, Version};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

/// What a test returns. `?` works on any error.
pub type Outcome<T = ()> = Result<T, Failed>;

/// Something that a test cannot run without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// A GPU and its driver.
    Gpu,
    /// A GPU of compute capability 9.0 or later. An older one does not fail `CUTWATER_REQUIRE`.
    Hopper,
    /// This many free bytes on the GPU. A smaller one does not fail `CUTWATER_REQUIRE`.
    Memory(usize),
    /// A second GPU that the first can access. Its absence does not fail `CUTWATER_REQUIRE`.
    PeerGpu,
    /// Linux. Another system does not fail `CUTWATER_REQUIRE`.
    Linux,
    /// One of NVIDIA's libraries.
    Library(Library),
    /// At least this version of a library. An older one does not fail `CUTWATER_REQUIRE`.
    Recent(Library, Version),
    /// A `python3` that has PyTorch, on Linux. Its absence does not fail `CUTWATER_REQUIRE`.
    PyTorch,
    /// A program on `PATH` that answers `--version`. Its absence does not fail `CUTWATER_REQUIRE`.
    Program(&'static str),
}

impl Need {
    /// Why this machine cannot meet `needs`, if it cannot.
    pub fn unmet(needs: &[Self]) -> Option<String> {
        needs.iter().find_map(|need| match *need {
            Self::Gpu => Device::new(0).err().map(|error| format!("needs a GPU\n{error}")),
            Self::Hopper => Device::new(0)
                .is_ok_and(|gpu| gpu.properties().compute_capability.major < 9)
                .then(|| "needs compute capability 9.0".into()),
            Self::Memory(bytes) => Device::new(0)
                .and_then(|gpu| gpu.memory_stats())
                .is_ok_and(|stats| stats.free < bytes)
                .then(|| format!("needs {} GiB free on the GPU", bytes.div_ceil(1 << 30))),
            Self::PeerGpu => Device::new(0)
                .is_ok_and(|gpu| {
                    !Device::new(1).and_then(|peer| gpu.can_access_peer(&peer)).unwrap_or(false)
                })
                .then(|| "needs two GPUs with peer access".into()),
            Self::Linux => (!cfg!(target_os = "linux")).then(|| "needs Linux".into()),
            Self::Recent(library, least) => cutwater_loader::load(library)
                .is_ok_and(|it| it.version() < least)
                .then(|| format!("needs {library} {least}")),
            Self::PyTorch => {
                let find = "import importlib.util as it; assert it.find_spec('torch')";
                let found = Command::new("python3").args(["-c", find]).output();
                let is_there =
                    cfg!(target_os = "linux") && found.is_ok_and(|it| it.status.success());
                (!is_there).then(|| "needs PyTorch in python3".into())
            }
            Self::Program(name) => {
                let found = Command::new(name).arg("--version").output();
                (!found.is_ok_and(|it| it.status.success())).then(|| format!("needs {name}"))
            }
            Self::Library(library) => cutwater_loader::load(library)
                .err()
                .map(|error| format!("needs {library}\n{error}")),
        })
    }

    /// Whether `CUTWATER_REQUIRE` makes it a failure to lack any of `needs`.
    ///
    /// # Panics
    ///
    /// If the variable has an unknown value, since a typing error must not turn failures to skips.
    pub fn required(needs: &[Self]) -> bool {
        let setting = env::var_os("CUTWATER_REQUIRE").unwrap_or_default();
        let is_excused = || {
            let is_optional = |need: &&Self| !matches!(need, Self::Gpu | Self::Library(_));
            needs.iter().filter(is_optional).any(|&need| Self::unmet(&[need]).is_some())
        };
        match setting.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            "" => false,
            "libraries" => !needs.contains(&Self::Gpu) && !is_excused(),
            "gpu" => !is_excused(),
            _ => panic!(
                "CUTWATER_REQUIRE is {setting:?}; set it to `gpu` or `libraries`, or unset it"
            ),
        }
    }
}

/// The tests of a target with `harness = false`. A test whose needs are not met shows as ignored,
/// with the reason, or fails if `CUTWATER_REQUIRE` says that they must be met.
#[derive(Debug)]
#[must_use]
pub struct Suite {
    arguments: Arguments,
    trials: Vec<Trial>,
}

/// A named test, as [`tests!`](crate::tests) makes them.
type Test = (&'static str, fn() -> Outcome);

impl Suite {
    /// An empty suite that obeys the command line.
    pub fn from_args() -> Self {
        Self { arguments: Arguments::from_args(), trials: Vec::new() }
    }

    /// Adds tests that all have these needs.
    pub fn needing(self, needs: &[Need], tests: &[Test]) -> Self {
        self.needing_each(needs, tests.iter().copied())
    }

    /// The same for closures, each with its name.
    pub fn needing_each<'a>(
        mut self,
        needs: &[Need],
        tests: impl IntoIterator<Item = (&'a str, impl FnOnce() -> Outcome + Send + 'static)>,
    ) -> Self {
        let (unmet, required) = (Need::unmet(needs), Need::required(needs));
        // Runners that start one process per test learn what is ignored from the listing.
        let listed_as_ignored = self.arguments.list && unmet.is_some() && !required;
        for (name, test) in tests {
            let unmet = unmet.clone();
            let trial = Trial::ignorable_test(name.replace(' ', ""), move || match unmet {
                None => test().map(|()| Completion::Completed),
                Some(reason) if required => Err(reason.into()),
                Some(reason) => {
                    Ok(Completion::ignored_with(reason.lines().next().unwrap_or_default()))
                }
            });
            self.trials.push(trial.with_ignored_flag(listed_as_ignored));
        }
        self
    }

    /// Runs the tests.
    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&self.arguments, self.trials).exit_code()
    }
}

/// Lists test functions for [`Suite::needing`].
#[macro_export]
macro_rules! tests {
    ($($test:expr),* $(,)?) => { &[$((stringify!($test), $test as fn() -> $crate::Outcome)),*] };
}

/// Asserts that a call failed with this kind, and that its message holds all of `words`.
#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.expect_err("the call should have been refused");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
}
