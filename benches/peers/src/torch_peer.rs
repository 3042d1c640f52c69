//! Drives `torch_peer.py`: one line of JSON out, one line back.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Map, Value, json};

use crate::{
    cases::Case,
    report::{Outcome, Side},
};

pub(crate) struct Torch {
    process: RefCell<(Child, BufReader<ChildStdout>)>,
    versions: Map<String, Value>,
}

impl Torch {
    pub(crate) fn start(python: &Path, script: &Path) -> Outcome<Self> {
        let mut child = Command::new(python)
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| {
                format!("cannot start {}: {error}; name a Python with --python", python.display())
            })?;
        let answers = BufReader::new(child.stdout.take().ok_or("no pipe from Python")?);
        let mut torch = Self { process: RefCell::new((child, answers)), versions: Map::new() };
        torch.versions = serde_json::from_value(torch.ask(&json!({"do": "versions"}))?)?;
        Ok(torch)
    }

    pub(crate) fn versions(&self) -> Map<String, Value> {
        self.versions.clone()
    }

    /// Has PyTorch prepare and check `case`, in place of the last one.
    pub(crate) fn sides(&self, case: Case, replays: u64) -> Outcome<Vec<Side<'_>>> {
        let sizes = match case {
            Case::VecAdd { len } => vec![len],
            Case::Gemm { m, n, k } => vec![m, n, k],
            Case::Conv { batch, channels, side, features, taps, stride } => {
                vec![batch, channels, side, features, taps, stride]
            }
        };
        let request =
            json!({"do": "prepare", "row": case.row(), "sizes": sizes, "repeats": case.repeats()});
        let modes: Vec<String> = serde_json::from_value(self.ask(&request)?)?;
        let side = |mode: String| {
            let request = json!({"do": "time", "mode": mode, "replays": replays});
            Side::new(&mode, move || Ok(serde_json::from_value(self.ask(&request)?)?))
        };
        Ok(modes.into_iter().map(side).collect())
    }

    fn ask(&self, request: &Value) -> Outcome<Value> {
        let (child, answers) = &mut *self.process.borrow_mut();
        writeln!(child.stdin.as_mut().ok_or("no pipe to Python")?, "{request}")?;
        let mut answer = String::new();
        if answers.read_line(&mut answer)? == 0 {
            return Err(
                "PyTorch's side stopped with the message above; it needs a CUDA build of torch"
                    .into(),
            );
        }
        Ok(serde_json::from_str(&answer)?)
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.get_mut().0.wait();
    }
}
