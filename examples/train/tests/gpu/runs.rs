//! Whole runs of the program, each in a folder of its own.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use cutwater_gpt2::{checkpoint::Checkpoint, shape::Shape};
use cutwater_testing::Outcome;
use tempfile::TempDir;

use crate::AS_PROGRAM;

const SHAPE: Shape = Shape { layers: 2, width: 128, heads: 2, vocabulary: 256, context: 256 };
const SENTENCE: &str = "Sphinx of black quartz, judge my vow. ";
const ENDLESS: &str = "--steps 1000000000";
const PATIENCE: Duration = Duration::from_secs(120);

struct Run(TempDir);

/// A failed test leaves no process behind.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Run {
    fn new() -> Outcome<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("text"), SENTENCE.repeat(100))?;
        Ok(Self(folder))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, options: &str) -> Outcome<Command> {
        let Shape { layers, width, heads, context, .. } = SHAPE;
        let line = format!(
            "text --checkpoint saved --layers {layers} --width {width} --heads {heads} \
             --context {context} {options}"
        );
        let mut command = Command::new(env::current_exe()?);
        command.env(AS_PROGRAM, "1").current_dir(&self.0).args(line.split(' '));
        Ok(command)
    }

    /// Returns what it printed.
    fn finish(&self, options: &str) -> Outcome<String> {
        let output = self.command(options)?.output()?;
        assert!(output.status.success(), "{options}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    fn saved(&self) -> Outcome<Option<Checkpoint>> {
        Ok(Checkpoint::open(&self.path("saved"), SHAPE)?)
    }

    fn assert_equals_unbroken(&self, options: &str) -> Outcome {
        let unbroken = Self::new()?;
        unbroken.finish(options)?;
        let is_equal = fs::read(self.path("saved"))? == fs::read(unbroken.path("saved"))?;
        assert!(is_equal, "the checkpoints differ after {options}");
        Ok(())
    }
}

fn losses(printed: &str) -> Vec<f32> {
    let loss = |line: &str| line.split_once(" loss ")?.1.split(' ').next()?.parse().ok();
    printed.lines().filter_map(loss).collect()
}

fn wait_for(what: &str, mut has_happened: impl FnMut() -> Outcome<bool>) -> Outcome {
    let start = Instant::now();
    while !has_happened()? {
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

/// The ID of a process that `parent` has started.
fn child_of(parent: &str) -> Outcome<String> {
    let line = format!("\nPPid:\t{parent}\n");
    let is_child = |process: &fs::DirEntry| {
        fs::read_to_string(process.path().join("status")).is_ok_and(|text| text.contains(&line))
    };
    let child = fs::read_dir("/proc")?.flatten().find(is_child).ok_or("a rank is missing")?;
    Ok(child.file_name().to_string_lossy().into())
}

pub(crate) fn it_learns_a_text() -> Outcome {
    let printed = Run::new()?.finish("--batch 4 --steps 300 --rate 0.003 --sample 200")?;
    let losses = losses(&printed);
    assert!(losses[0] > 5.0 && losses[losses.len() - 1] < 0.05, "{printed}");
    assert!(printed.contains(SENTENCE), "{printed}");
    Ok(())
}

pub(crate) fn a_resumed_run_has_the_bits_of_an_unbroken_one() -> Outcome {
    let (run, options) =
        (Run::new()?, |steps| format!("--batch 4 --repeatable --sample 0 --steps {steps}"));
    run.finish(&options(7))?;
    assert!(run.finish(&options(20))?.contains("7 steps taken"));
    run.assert_equals_unbroken(&options(20))
}

pub(crate) fn kills_during_saves_lose_nothing() -> Outcome {
    let (run, options, mut step) = (Run::new()?, "--batch 4 --repeatable --sample 0", 0);
    for delay in [0, 1000, 3000].map(Duration::from_micros) {
        let mut command = run.command(&format!("{options} {ENDLESS} --save-every 1"))?;
        let mut running = Running(command.stdout(Stdio::null()).spawn()?);
        // Each look reads the file too, which must be whole at all times.
        wait_for("a save", || {
            assert_eq!(running.0.try_wait()?, None);
            Ok(run.saved()?.is_some_and(|saved| saved.step > step))
        })?;
        wait_for("the next save", || Ok(run.path("saved.saving").exists()))?;
        thread::sleep(delay);
        drop(running);
        step = run.saved()?.ok_or("the checkpoint is gone")?.step;
    }
    let options = format!("{options} --steps {}", step + 2);
    run.finish(&options)?;
    assert_eq!(fs::read_dir(&run.0)?.count(), 2, "a killed save has left files");
    run.assert_equals_unbroken(&options)
}

pub(crate) fn two_ranks_match_a_doubled_batch() -> Outcome {
    let result = |options| {
        let run = Run::new()?;
        let printed =
            run.finish(&format!("{options} --repeatable --steps 10 --report-every 1 --sample 0"))?;
        Outcome::Ok((losses(&printed), run.saved()?.ok_or("no checkpoint")?))
    };
    let (one, two) = (result("--batch 8")?, result("--batch 4 --ranks 2")?);
    let are_near = one.0.iter().zip(&two.0).all(|(a, b)| (a - b).abs() < 2e-3);
    assert!(are_near && two.0.len() == 10, "the losses are {:?} and {:?}", one.0, two.0);
    // AdamW's first moment is a mean of the gradients, and so shows any that was not reduced.
    for (place, (name, _)) in SHAPE.parameters().iter().enumerate() {
        let [a, b] = [&one.1, &two.1].map(|saved| {
            saved.tensors[3 * place + 1]
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| f32::from_le_bytes(bytes))
        });
        let gaps: f32 = a.clone().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (gaps / a.map(|a| a * a).sum::<f32>()).sqrt();
        assert!(error < 0.01, "the mean gradient of {name} differs by {error}");
    }
    Ok(())
}

pub(crate) fn a_dead_rank_ends_the_run() -> Outcome {
    let run = Run::new()?;
    let mut command = run.command(&format!("--batch 4 --repeatable --ranks 2 {ENDLESS}"))?;
    let mut first = Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
    let mut lines = BufReader::new(first.0.stdout.take().ok_or("no pipe")?).lines();
    lines
        .find(|line| line.as_ref().is_ok_and(|line| line.starts_with("step")))
        .ok_or("no step")??;

    let rank_1 = child_of(&child_of(&first.0.id().to_string())?)?;
    Command::new("sh").args(["-c", "kill -9 $0", &rank_1]).status()?;
    wait_for("the run's end", || Ok(first.0.try_wait()?.is_some()))?;
    let errors = std::io::read_to_string(first.0.stderr.take().ok_or("no pipe")?)?;
    assert_eq!(first.0.wait()?.code(), Some(1), "{errors}");
    assert!(errors.contains("error: ") && errors.contains("rank"), "{errors}");
    Ok(())
}
