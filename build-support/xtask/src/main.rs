//! Development tasks, run as `cargo xtask TASK`.

mod bindgen;
mod generated;
mod process;
mod wheels;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks of cutwater")]
enum Task {
    /// Generate the sys crates from NVIDIA's pinned headers (needs libclang and pip)
    Bindgen(generated::Output),
    /// Install one generation of NVIDIA's wheels and print its folder (needs pip)
    Wheels { generation: wheels::Generation },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bindgen(output) => bindgen::run(&output),
        Task::Wheels { generation } => {
            println!("{}", generation.install()?.display());
            Ok(())
        }
    }
}
