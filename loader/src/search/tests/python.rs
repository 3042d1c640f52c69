//! Wheels that Python would find.

use super::{layout::Layout, outcome::ALL_FOUR};
use crate::Library::{Cudnn, Nvrtc};

const PYENV: &str = "/home/me/.pyenv";

fn site(prefix: &str) -> String {
    format!("{prefix}/lib/python3.12/site-packages")
}

impl Layout {
    /// A Python with all four libraries.
    pub(super) fn python(self, prefix: &str) -> Self {
        self.text(&format!("{prefix}/bin/python3"), "").wheels(&site(prefix), "12.4")
    }

    /// An active venv with no wheels of its own.
    fn venv(self, settings: &str) -> Self {
        let layout = self.text("/venv/pyvenv.cfg", settings).var("VIRTUAL_ENV", "/venv");
        layout.text(&format!("{}/six.py", site("/venv")), "")
    }
}

fn machine() -> Layout {
    Layout::linux("12.4")
}

#[test]
fn pythons_come_in_the_order_in_which_the_user_would_meet_them() {
    let mut layout = Layout { exe: Some("/tool/bin/run".into()), ..machine() }
        .var("PYTHONPATH", &format!("src::{}", site("/listed")))
        .var("UV_PROJECT_ENVIRONMENT", "/uv")
        .var("PYTHONHOME", "/home-of-python")
        .var("CONDA_PREFIX_1", "/stacked")
        .var("CONDA_STACKED_2", "true")
        .var("PATH", "/usr/sbin:/first/bin/:/second/bin")
        .var("EBPYTHONPREFIXES", "/bundle");
    let prefixes =
        ["/listed", "/uv", "/home-of-python", "/stacked", "/tool", "/first", "/second", "/bundle"];
    for prefix in prefixes.iter().rev() {
        layout = layout.python(prefix);
        let outcome = layout.run();
        outcome.takes(ALL_FOUR, prefix).holds_one_copy_of_each();
        assert!(outcome.explanation(Nvrtc).notes.is_empty());
    }
}

#[test]
fn a_link_on_path_leads_to_the_packages_of_its_own_python() {
    machine()
        .text("/uv/cpython/bin/python3.11", "")
        .wheels("/uv/cpython/lib/python3.11/site-packages", "12.1")
        .wheels(&site("/uv/cpython"), "12.4")
        .link("/links/python", "/uv/cpython/bin/python3.11")
        .var("PATH", "/links")
        .run()
        .takes(ALL_FOUR, "/uv/cpython/lib/python3.11");
}

#[test]
fn a_conda_environment_on_path_needs_no_python() {
    let layout = machine().toolkit("/env/lib", "12.4").cudnn("/env/lib", "9.8.0", "12");
    let layout = layout.var("PATH", "/env/bin");
    layout.run().fails(Nvrtc, &[]);
    layout.text("/env/conda-meta/history", "").run().takes(ALL_FOUR, "/env/lib");
}

#[test]
fn a_conda_environment_that_was_replaced_is_not_used() {
    let layout = machine().python("/base").python("/middle").var("CONDA_PREFIX", "/top");
    let layout = layout.var("CONDA_PREFIX_1", "/base").var("CONDA_PREFIX_2", "/middle");
    layout.run().fails(Nvrtc, &[]);
    let layout = layout.var("CONDA_STACKED_2", "true");
    layout.run().takes(ALL_FOUR, "/base");
    layout.var("CONDA_STACKED_3", "true").run().takes(ALL_FOUR, "/middle");
}

#[test]
fn a_venv_inherits_only_as_its_settings_say() {
    let with = |settings| {
        let layout = machine().python("/base").link("/links/python3", "/base/bin/python3");
        layout.venv(settings).run()
    };
    for settings in [
        "home = /base/bin\ninclude-system-site-packages = true\n",
        "\u{feff}home=/base/bin/\r\nInclude-System-Site-Packages = True \r\n",
        "home = /base/bin",
        "home = /links",
        "home = /gone\nbase-prefix = /base",
        "include-system-site-packages = false\nextends-environment = /base",
    ] {
        with(settings).takes(ALL_FOUR, "/base");
    }
    for settings in ["home = /base/bin\ninclude-system-site-packages = false", "home = base/bin"] {
        with(settings).fails(Nvrtc, &[]);
    }
}

#[test]
fn a_venv_inherits_the_packages_of_its_own_version() {
    let layout = machine().python("/base").wheels("/base/lib/python3.9/site-packages", "12.1");
    let layout = layout.venv("home = /base/bin\nversion = 3.9.18");
    layout.run().takes(ALL_FOUR, "/base/lib/python3.9");
}

#[test]
fn path_files_are_followed() {
    let with = |line| {
        let layout = machine().wheels("/shared packages", "12.4").venv("");
        layout.text(&format!("{}/shared.pth", site("/venv")), line).run()
    };
    for line in [
        "\u{feff}# shared\r\n\r\n/shared packages/ \r\n",
        "../../../../shared packages",
        "import site; site.addsitedir('/none'); site.addsitedir(r\"/shared packages\")",
    ] {
        with(line).takes(ALL_FOUR, "/shared packages");
    }
    for line in ["# /shared packages", "import site; site.addsitedir(", "import x; x('/')"] {
        with(line).fails(Nvrtc, &[]);
    }
}

#[test]
fn path_files_in_the_users_site_and_in_debians_local_one_are_followed() {
    let layout = machine().text("/usr/bin/python3.12", "").link("/usr/bin/python3", "python3.12");
    let layout = layout.var("PATH", "/usr/bin").var("HOME", "/me").wheels("/data", "12.4");
    let layout = layout.text("/me/.local/lib/python3.13/site-packages/a.pth", "/stale");
    let layout = layout.wheels("/stale", "12.1");
    let with = |site: &str| layout.clone().text(&format!("{site}/a.pth"), "/data");
    with(&site("/me/.local")).run().takes(ALL_FOUR, "/data");
    with(&site("/base")).var("PYTHONUSERBASE", "/base").run().takes(ALL_FOUR, "/data");
    let system_wide = with("/usr/local/lib/python3.12/dist-packages");
    system_wide.run().takes(ALL_FOUR, "/data");
    Layout { is_setuid: true, ..system_wide }.run().fails(Nvrtc, &[]);
}

#[test]
fn a_virtualenv_with_everything_below_local_is_found() {
    let layout = machine().text("/v/pyvenv.cfg", "").text("/v/local/bin/activate", "");
    let layout = layout.wheels("/v/local/lib/python3.10/dist-packages", "12.4");
    for (variable, value) in [("VIRTUAL_ENV", "/v"), ("PATH", "/v/local/bin")] {
        layout.clone().var(variable, value).run().takes(ALL_FOUR, "/v/local");
    }
}

#[test]
fn a_stacked_environment_prefers_the_site_of_its_own_python() {
    let layout = machine().text("/base/bin/python3.10", "").link("/base/bin/python3", "python3.10");
    let layout = layout.wheels("/base/lib/python3.10/site-packages", "12.4");
    let layout = layout.wheels(&site("/base"), "11.8").var("CONDA_PREFIX_1", "/base");
    layout.var("CONDA_STACKED_2", "true").run().takes(ALL_FOUR, "/base/lib/python3.10");
}

#[test]
fn circles_and_long_chains_of_environments_end() {
    let chain = |length: usize| {
        let link = |layout: Layout, index: usize| {
            let settings = format!("extends-environment = /env{}\nhome = /env0/bin", index + 1);
            layout.text(&format!("/env{index}/pyvenv.cfg"), &settings)
        };
        let layout = (0..length).fold(machine(), link).python(&format!("/env{length}"));
        layout.var("VIRTUAL_ENV", "/env0").run()
    };
    chain(16).takes(ALL_FOUR, "/env16");
    chain(17).fails(Nvrtc, &["followed only 16 deep"]);

    let lines: String = (0..3000).map(|index| format!("/{index}\n")).collect();
    let layout = machine().venv("").text(&format!("{}/all.pth", site("/venv")), &lines);
    layout.run().fails(Cudnn, &["2048 folders"]);
}

fn pyenv() -> Layout {
    let versions = ["3.9.1", "3.12.9", "3.12.10", "3.12.11t", "3.12.12rc1", "3.9.1/envs/ml"];
    let layout = machine().var("PATH", &format!("{PYENV}/shims:/usr/bin"));
    let install = |layout: Layout, name| layout.python(&format!("{PYENV}/versions/{name}"));
    let layout = versions.iter().fold(layout, install).python("/elsewhere");
    layout.link(&format!("{PYENV}/versions/ml"), "3.9.1/envs/ml")
}

#[test]
fn pyenvs_names_mean_what_they_mean_to_it() {
    let with = |selection| pyenv().text(&format!("{PYENV}/version"), selection).run();
    for (selection, version) in [
        ("3.12.9\n", "3.12.9"),
        ("\u{feff}# mine\r\n 3.12.9 \r\n", "3.12.9"),
        ("3.12", "3.12.10"),
        ("python-3.12", "3.12.10"),
        ("3.12t", "3.12.11t"),
        ("system\n2.7\n3.9\n3.12", "3.9.1"),
        ("ml", "3.9.1/envs/ml"),
    ] {
        with(selection).takes(ALL_FOUR, &format!("{PYENV}/versions/{version}/lib"));
    }
    for selection in ["", "system", "3.1", "/elsewhere", "../../../../elsewhere"] {
        with(selection).fails(Nvrtc, &[]);
    }
}

#[test]
fn pyenvs_variable_outranks_its_local_file_and_that_its_global_one() {
    let takes = |layout: &Layout, version: &str| {
        layout.run().takes(ALL_FOUR, &format!("{PYENV}/versions/{version}/lib"));
    };
    let layout = pyenv().text(&format!("{PYENV}/version"), "3.9.1");
    let layout = layout.text("/project/.python-version", "3.12.9").text("/project/src/main.rs", "");
    takes(&layout, "3.9.1");
    takes(&layout.clone().var("PATH", "/usr/bin").var("PYENV_ROOT", PYENV), "3.9.1");
    let layout = Layout { current_folder: Some("/project/src".into()), ..layout };
    takes(&layout, "3.12.9");
    takes(&layout.var("PYENV_VERSION", "2.7:3.12.10"), "3.12.10");
}

#[test]
fn windows_pythons_are_found() {
    let base = || {
        let layout = Layout::windows("13.0").text("D:/Python312/python.exe", "");
        layout.wheels("D:/Python312/Lib/site-packages", "13.0")
    };
    base().var("PATH", r"C:\Windows;D:\Python312\").run().takes(ALL_FOUR, "D:/Python312");
    let venv = base().text("C:/v/pyvenv.cfg", "home = D:\\Python312\r\n");
    venv.var("PATH", r"C:\v\Scripts").run().takes(ALL_FOUR, "D:/Python312");
}

#[test]
fn a_python_with_only_a_versioned_name_is_found() {
    let layout = machine().wheels(&site("/alt"), "12.4").text("/alt/bin/python3.12-config", "");
    let layout = layout.wheels("/alt/lib/python3.13/site-packages", "12.1").var("PATH", "/alt/bin");
    layout.run().fails(Nvrtc, &[]);
    let layout = layout.text("/alt/bin/python3.12", "");
    layout.run().takes(ALL_FOUR, &site("/alt"));
    let linked = layout.link("/uv/bin/python3.12", "/alt/bin/python3.12").var("PATH", "/uv/bin");
    linked.run().takes(ALL_FOUR, &site("/alt"));
}

#[test]
fn far_down_path_only_a_folder_named_for_python_is_listed() {
    let after = |count, prefix: &str| {
        let others: String = (0..count).map(|index| format!("/sw/{index}/bin:")).collect();
        let layout = machine().wheels(&site(prefix), "12.4");
        let layout = layout.text(&format!("{prefix}/bin/python3.12"), "");
        layout.var("PATH", &format!("{others}{prefix}/bin")).run()
    };
    after(15, "/alt").takes(ALL_FOUR, "/alt");
    after(16, "/alt").fails(Nvrtc, &[]);
    after(100, "/sw/Python/3.12").takes(ALL_FOUR, "/sw/Python/3.12");
}

#[test]
fn a_venv_of_pypy_is_found() {
    let site = "/pypy/lib/pypy3.10/site-packages";
    let layout = machine().text("/pypy/pyvenv.cfg", "").wheels(site, "12.4");
    layout.var("VIRTUAL_ENV", "/pypy").run().takes(ALL_FOUR, site);
}

#[test]
fn a_last_resort_does_not_outrank_a_fallback_that_is_older_than_the_gpu() {
    let layout = Layout::linux("12.8").gpus(&[(12, 0)]).wheels("/nix/site", "12.8");
    let layout = layout.var("NIX_PYTHONPATH", "/none:/nix/site");
    layout.run().takes(ALL_FOUR, "/nix/site");
    layout.python("/bundle").var("EBPYTHONPREFIXES", "/bundle").run().takes(ALL_FOUR, "/bundle");
}

/// An asdf or a mise with two Pythons, run in `/project/src`.
fn manager(root: &str) -> Layout {
    let install = |layout: Layout, name| layout.python(&format!("{root}/installs/python/{name}"));
    let layout = ["3.9.1", "3.12.9"].iter().fold(machine(), install).python("/elsewhere");
    let layout = layout.var("PATH", &format!("{root}/shims")).text("/project/src/main.rs", "");
    Layout { current_folder: Some("/project/src".into()), ..layout }
}

#[test]
fn asdfs_variable_outranks_its_local_file_and_that_its_global_one() {
    let takes = |layout: &Layout, version: &str| {
        layout.run().takes(ALL_FOUR, &format!("/home/me/.asdf/installs/python/{version}"));
    };
    let layout = manager("/home/me/.asdf").text("/home/me/.tool-versions", "python 3.9.1\n");
    let layout = layout.text("/project/src/.tool-versions", "nodejs 3.12.9\n# python 3.12.9");
    let layout = layout.text("/project/mise.toml", "[tools]\npython = '3.12'");
    takes(&layout, "3.9.1");
    let layout = layout.text("/project/.tool-versions", "python 2.7 3.12.9 3.9.1 # three\r\n");
    takes(&layout, "3.12.9");
    takes(&layout.var("ASDF_PYTHON_VERSION", "3.9.1"), "3.9.1");
}

#[test]
fn mises_files_only_choose_among_what_is_installed() {
    let layout = manager("/data/mise").var("HOME", "/home/me");
    let layout = layout.text("/home/me/.config/mise/config.toml", "[tools]\npython = \"3.9\"");
    layout.run().takes(ALL_FOUR, "/data/mise/installs/python/3.9.1");
    let with = |value| layout.clone().text("/project/mise.toml", &format!("python={value}")).run();
    for value in ["'3.12'", "[\"3.12.9\", \"3.9\"]", "{ version = '3.12' }"] {
        with(value).takes(ALL_FOUR, "/data/mise/installs/python/3.12.9");
    }
    for value in ["'path:/elsewhere'", "'/elsewhere'", "'../../../../elsewhere'", "'system'"] {
        with(value).fails(Nvrtc, &[]);
    }
}

#[test]
fn a_failure_notes_relative_entries() {
    let outcome = machine().var("PATH", "/usr/bin:.venv/bin").var("PYTHONPATH", "deps").run();
    outcome.fails(Nvrtc, &["relative paths, such as .venv/bin on PATH and deps on PYTHONPATH"]);
    assert_eq!(outcome.explanation(Nvrtc).notes.len(), 1);
}
