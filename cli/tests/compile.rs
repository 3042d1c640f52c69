//! `cutwater compile` with the real NVRTC, and the cache as several processes share it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    thread,
    time::Instant,
};

use cutwater::loader::Version;
use cutwater_testing::{Library, Need, Outcome, tests};
use libtest_mimic::{Arguments, Trial};

const PROGRAM: &str = env!("CARGO_BIN_EXE_cutwater");
const SOURCE: &str = "#include <stdint.h>\n#include \"near.h\"\n#include <far.h>\n\
                      extern \"C\" __global__ void set(CELL* x) { *x = NEAR + FAR; int spare; }\n";

fn main() -> ExitCode {
    let tests = tests![
        the_ending_chooses_the_kind_and_warnings_are_shown,
        a_failed_run_names_the_cause_and_leaves_the_output_whole,
        the_variable_moves_the_cache_or_turns_it_off,
        processes_that_race_or_are_killed_leave_the_cache_sound,
        an_nvrtc_with_no_headers_takes_those_of_another_install,
    ];
    let needs = [Need::Library(Library::Nvrtc)];
    // It does not start under an emulator, or where only the tests were copied to.
    let runs = Command::new(PROGRAM).arg("--version").output().is_ok_and(|it| it.status.success());
    let is_ignored = !runs || Need::unmet(&needs).is_some() && !Need::required(&needs);
    let trials = tests.map(|(name, test)| Trial::test(name, test).with_ignored_flag(is_ignored));
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

struct Project(tempfile::TempDir);

impl Project {
    fn new() -> std::io::Result<Self> {
        let project = Self(tempfile::Builder::new().prefix("cutwater's test ").tempdir()?);
        let files = [
            ("src/set.cu", SOURCE),
            ("src/near.h", "\u{feff}#define NEAR 7000\r\n"),
            ("my headers/far.h", "#define FAR 42\n"),
        ];
        for (name, text) in files {
            fs::create_dir_all(project.path(name).with_file_name(""))?;
            fs::write(project.path(name), text)?;
        }
        Ok(project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn compile(&self, file: &str, arch: &str, output: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.current_dir(self.0.path()).env("CUTWATER_CACHE", self.path("cache"));
        command.args(["compile", file, "--arch", arch, "-o", output]);
        command.args(["-Imy headers/", "-D", "CELL=unsigned int"]);
        command
    }

    fn good(&self, output: &str) -> Command {
        self.compile("src/set.cu", "sm_80", output)
    }
}

#[track_caller]
fn assert_says(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && said.contains(words),
        "{}: {said}",
        output.status
    );
}

fn the_ending_chooses_the_kind_and_warnings_are_shown() -> Outcome {
    let project = Project::new()?;
    assert_says(&mut project.good("set.cubin"), 0, "set.cu(4): warning");
    assert!(fs::read(project.path("set.cubin"))?.starts_with(b"\x7fELF"));
    assert_says(project.good("set.PTX").args(["--", "-lineinfo"]), 0, "spare");
    let ptx = fs::read_to_string(project.path("set.PTX"))?;
    assert!([".target sm_80", "7042", ".loc"].iter().all(|it| ptx.contains(it)), "{ptx}");
    Ok(())
}

fn a_failed_run_names_the_cause_and_leaves_the_output_whole() -> Outcome {
    let project = Project::new()?;
    fs::write(project.path("old.ptx"), "old")?;
    fs::write(project.path("bad.cu"), "\n__device__ int x = y;")?;
    fs::write(project.path("wide.cu"), b"\xff\xfe/\0/\0")?;
    for (file, arch, code, words) in [
        ("bad.cu", "sm_80", 1, "bad.cu(2): error"),
        ("wide.cu", "sm_80", 1, "UTF-8"),
        ("none.cu", "sm_80", 1, "cannot read none.cu"),
        ("src", "sm_80", 1, "not a regular file"),
        ("src/set.cu", "sm_13", 1, "8.0"),
        ("src/set.cu", "hopper", 2, "sm_90"),
    ] {
        assert_says(&mut project.compile(file, arch, "old.ptx"), code, words);
    }
    assert_says(&mut project.good("src/set.cu"), 1, ".cubin or .ptx");
    assert_says(&mut project.good("none/set.ptx"), 1, "folder does not exist");
    assert_eq!(fs::read_to_string(project.path("old.ptx"))?, "old");
    assert_eq!(fs::read_to_string(project.path("src/set.cu"))?, SOURCE);
    Ok(())
}

fn the_variable_moves_the_cache_or_turns_it_off() -> Outcome {
    let project = Project::new()?;
    let run = |value: &Path, code, words| {
        let home = ["XDG_CACHE_HOME", "LOCALAPPDATA"].map(|name| (name, project.path("home")));
        assert_says(project.good("set.ptx").envs(home).env("CUTWATER_CACHE", value), code, words);
        ["moved/jit", "home/cutwater/jit"].map(|folder| project.path(folder).exists())
    };
    assert_eq!(run("off".as_ref(), 0, ""), [false, false]);
    assert_eq!(run("moved".as_ref(), 1, "CUTWATER_CACHE"), [false, false]);
    assert_eq!(run(&project.path("moved"), 0, ""), [true, false]);
    assert_eq!(run("".as_ref(), 0, ""), [true, true]);
    Ok(())
}

fn processes_that_race_or_are_killed_leave_the_cache_sound() -> Outcome {
    let (project, start) = (Project::new()?, Instant::now());
    assert_says(project.good("expected.cubin").env("CUTWATER_CACHE", "off"), 0, "");
    let (one_run, expected) = (start.elapsed(), fs::read(project.path("expected.cubin"))?);
    for eighths in 4..12 {
        let _ = fs::remove_dir_all(project.path("cache"));
        let spawn = |output| project.good(output).stderr(Stdio::null()).spawn();
        let (mut victim, rivals) = (spawn("a.cubin")?, [spawn("a.cubin")?, spawn("b.cubin")?]);
        thread::sleep(one_run * eighths / 8);
        victim.kill()?;
        victim.wait()?;
        for mut rival in rivals {
            assert!(rival.wait()?.success());
        }
        assert_says(&mut project.good("c.cubin"), 0, "spare");
        for output in ["a.cubin", "b.cubin", "c.cubin"] {
            assert!(fs::read(project.path(output))? == expected, "{output} differs");
        }
    }
    Ok(())
}

fn an_nvrtc_with_no_headers_takes_those_of_another_install() -> Outcome {
    let (project, nvrtc) = (Project::new()?, cutwater::loader::load(Library::Nvrtc)?);
    // As in a runtime image: the library and its builtins, and nothing around them.
    let bare = project.path("image/cuda/lib");
    fs::create_dir_all(&bare)?;
    for entry in fs::read_dir(nvrtc.path().and_then(Path::parent).ok_or("no folder")?)? {
        let (name, file) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if ["nvrtc", "libnvrtc"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            let (file, copy) = (fs::canonicalize(file)?, bare.join(name));
            fs::hard_link(&file, &copy).or_else(|_| fs::copy(&file, &copy).map(drop))?;
        }
    }
    let Version { major, minor, .. } = nvrtc.version();
    for (install, major, number) in
        [("older", major - 1, 7001), ("one", major, 7002), ("two", major, 7003)]
    {
        let include = project.path(install).join("include");
        fs::create_dir_all(&include)?;
        fs::write(
            include.join("cuda_runtime_api.h"),
            format!("#define CUDART_VERSION {}", major * 1000 + minor * 10),
        )?;
        fs::write(include.join("cuda_fp16.h"), format!("#define NUMBER {number}"))?;
    }
    fs::write(project.path("half.cu"), "#include <cuda_fp16.h>\n__device__ int number = NUMBER;")?;
    let with = |mut command: Command, install: &str| {
        command.env("CUTWATER_NVRTC", &bare).env("CUDA_HOME", project.path("older"));
        command.env("CUDA_PATH", project.path(install));
        command
    };
    // The second must not get the first's result from the cache.
    for (install, number) in [("one", "7002"), ("two", "7003")] {
        assert_says(&mut with(project.compile("half.cu", "sm_80", "half.ptx"), install), 0, "");
        assert!(fs::read_to_string(project.path("half.ptx"))?.contains(number), "{install}");
    }

    let doctor = || -> std::io::Result<String> {
        let mut doctor = with(Command::new(PROGRAM), "one");
        doctor
            .arg("doctor")
            .envs(["CUTWATER_CUBLAS", "CUTWATER_CUDNN", "CUTWATER_NCCL"].map(|name| (name, &bare)));
        Ok(String::from_utf8_lossy(&doctor.output()?.stdout).into())
    };
    // These made-up headers have no `__half`, and then lack a file.
    let broken = doctor()?;
    fs::write(project.path("one/include/cuda_fp16.h"), "#include <cuda_fp16_more.h>")?;
    for (report, cause) in [(broken, "__half"), (doctor()?, "install")] {
        let (_, note) = report.split_once("cannot include CUDA's headers").ok_or(report.clone())?;
        assert!(note.contains(cause) && !report.contains("trial FAILED"), "{report}");
    }
    Ok(())
}
