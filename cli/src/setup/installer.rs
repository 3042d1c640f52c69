//! Downloads and unpacks wheels with the user's own uv or pip, so that their index, proxy and
//! certificate settings apply.

use std::{
    fmt,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

use super::store::Work;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Tool {
    Uv,
    Pip,
}

#[derive(Clone, Copy)]
pub(super) struct Installer {
    tool: Tool,
    program: &'static str,
    /// The arguments that come before the tool's own.
    prefix: &'static [&'static str],
}

const INSTALLERS: &[Installer] = &[
    Installer { tool: Tool::Uv, program: "uv", prefix: &[] },
    Installer { tool: Tool::Pip, program: "python3", prefix: &["-m", "pip"] },
    Installer { tool: Tool::Pip, program: "python", prefix: &["-m", "pip"] },
    Installer { tool: Tool::Pip, program: "py", prefix: &["-m", "pip"] },
    Installer { tool: Tool::Pip, program: "pip3", prefix: &[] },
];

impl Installer {
    /// The first one that runs.
    pub(super) fn find(wanted: Option<Tool>, work: &Work<'_>) -> anyhow::Result<Self> {
        let runs = |installer: &&Self| {
            let mut command = installer.command(work);
            command.arg("--version").stdin(Stdio::null());
            command.output().is_ok_and(|output| output.status.success())
        };
        let mut allowed = INSTALLERS.iter().filter(|it| wanted.is_none_or(|tool| tool == it.tool));
        allowed.find(runs).copied().context(match wanted {
            Some(Tool::Uv) => "uv is not on PATH; install it, or leave out --installer",
            Some(Tool::Pip) => {
                "no Python with pip is on PATH; install one, or leave out --installer"
            }
            None => {
                "neither uv nor a Python with pip is on PATH. Install either; uv needs no root \
                 (https://docs.astral.sh/uv/getting-started/installation/)"
            }
        })
    }

    /// It runs in an empty folder, where no `pip.py` or project settings can be picked up.
    fn command(&self, work: &Work<'_>) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.prefix).current_dir(&work.scratch);
        command
    }

    pub(super) fn install(&self, wheels: &[&str], work: &Work<'_>) -> anyhow::Result<()> {
        let mut command = self.command(work);
        match self.tool {
            Tool::Uv => command.args(["pip", "install"]),
            Tool::Pip => command
                .args(["install", "--no-compile", "--no-input", "--disable-pip-version-check"])
                // These guard Python's own packages, which a separate folder does not touch.
                .envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0")])
                .env("PIP_ROOT_USER_ACTION", "ignore"),
        };
        // With wheels alone, nothing that is downloaded is run.
        command
            .args(["--no-deps", "--only-binary", ":all:", "--target"])
            .arg(&work.target)
            .args(wheels);
        // `/tmp` is often too small, and an interrupted run would leave gigabytes there.
        command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, &work.scratch)));
        // An installer that outlives this process then still holds the lock.
        command.stdin(work.lock.try_clone()?);
        let status = command.status().with_context(|| format!("cannot start {self}"))?;
        ensure!(
            status.success(),
            "{self} failed ({status}), and its message above says why. Nothing was changed"
        );
        Ok(())
    }
}

impl fmt::Display for Installer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", [&[self.program], self.prefix].concat().join(" "))
    }
}
