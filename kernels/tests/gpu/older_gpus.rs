//! The other tests again, as on GPUs that have no clusters and less shared memory.
//!
//! A child process supplies the real driver with two of its answers changed. It names a compute
//! capability that does not exist, just after a real one, so kernels are compiled to that one's PTX.
#![allow(unsafe_code)]

use std::{
    array, env,
    ffi::{CStr, c_int, c_void},
    process::{Command, Output},
    ptr::NonNull,
    sync::OnceLock,
    thread,
};

use cutwater_core::{
    ComputeCapability, Device,
    sys::{CUdevice, CUdevice_attribute as Attribute, CUresult},
};
use cutwater_loader::{Library, load, supply};
use cutwater_nvrtc::Target;
use cutwater_testing::Outcome;

/// Holds the child's generation, its shared memory in KiB, and the driver's version and path.
const DISGUISE: &str = "OLDER_GPU_DISGUISE";
/// The children that share the tests. Compiling PTX takes most of the time, and one process keeps
/// few cores busy with it.
const PROCESSES: usize = 5;
/// These take gigabytes, or only repeat another test with a second seed.
const LEFT_OUT: [&str; 4] = ["older_gpus::", "past_32_bit", "::<2>", "::<3>"];

/// It also lacks asynchronous copies, and instructions for bf16 and fp8.
pub(crate) fn kernels_agree_as_on_turing() -> Outcome {
    run_suite_as(75, 64)
}

/// With the shared memory of the consumer cards.
pub(crate) fn kernels_agree_as_on_ampere() -> Outcome {
    run_suite_as(80, 99)
}

fn run_suite_as(generation: u32, shared_kib: u32) -> Outcome {
    let driver = load(Library::Driver)?;
    let (version, path) = (driver.version(), driver.path().ok_or("the driver has no file")?);
    let numbers = format!("{generation} {shared_kib} {} {}", version.major, version.minor);
    let (program, disguise) = (env::current_exe()?, format!("{numbers} {}", path.display()));
    let listing = String::from_utf8(Command::new(&program).arg("--list").output()?.stdout)?;
    let names: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let run_share = |share| {
        let mut suite = Command::new(&program);
        suite.env(DISGUISE, &disguise).env("CUTWATER_REQUIRE", "gpu").arg("--exact");
        for (place, name) in names.iter().enumerate() {
            if place % PROCESSES != share || LEFT_OUT.iter().any(|part| name.contains(part)) {
                suite.args(["--skip", name]);
            }
        }
        suite.output()
    };
    let outputs = thread::scope(|scope| {
        let shares: [_; PROCESSES] = array::from_fn(|share| scope.spawn(move || run_share(share)));
        shares.map(|share| share.join().unwrap())
    });
    for output in outputs {
        let Output { status, stdout, stderr } = output?;
        let [out, errors] = [&stdout, &stderr].map(|text| String::from_utf8_lossy(text));
        assert!(status.success() && out.contains("... ok"), "{out}{errors}");
    }
    Ok(())
}

struct Disguise {
    driver: libloading::Library,
    generation: c_int,
    shared_bytes: c_int,
}

static WORN: OnceLock<Disguise> = OnceLock::new();

/// Does nothing unless this process is such a child.
pub(crate) fn disguise_the_gpu() -> Outcome {
    let Ok(setting) = env::var(DISGUISE) else { return Ok(()) };
    let mut fields = setting.splitn(5, ' ');
    let mut field = || fields.next().unwrap_or_default();
    let (generation, shared_kib): (c_int, c_int) = (field().parse()?, field().parse()?);
    let version = cutwater_loader::Version::new(field().parse()?, field().parse()?, 0);
    // SAFETY: it is the driver that the parent's search chose.
    let driver = unsafe { libloading::Library::new(field()) }?;
    WORN.get_or_init(|| Disguise { driver, generation, shared_bytes: shared_kib << 10 });
    // SAFETY: each function is the driver's, or has its signature and understates the GPU.
    unsafe { supply(Library::Driver, version, resolve) }?;

    let expected = ComputeCapability::new(generation as u32 / 10, generation as u32 % 10);
    assert_eq!(Target::for_device(&Device::new(0)?)?, Target::Ptx(expected));
    Ok(())
}

type GetAttribute = unsafe extern "C" fn(*mut c_int, Attribute, CUdevice) -> CUresult;

fn resolve(name: &CStr) -> Option<NonNull<c_void>> {
    if name == c"cuDeviceGetAttribute" {
        return NonNull::new(get_attribute as GetAttribute as *mut c_void);
    }
    // SAFETY: the export is taken as a bare address, which is right for any symbol.
    NonNull::new(*unsafe { WORN.wait().driver.get::<*mut c_void>(name) }.ok()?)
}

unsafe extern "C" fn get_attribute(value: *mut c_int, which: Attribute, gpu: CUdevice) -> CUresult {
    let Disguise { driver, generation, shared_bytes } = WORN.wait();
    let answer = match which {
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => generation / 10,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => generation % 10 + 1,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => *shared_bytes,
        // SAFETY: every driver has the function, with this signature, and the arguments are the caller's.
        _ => unsafe {
            return driver.get::<GetAttribute>(c"cuDeviceGetAttribute").unwrap()(value, which, gpu);
        },
    };
    // SAFETY: the caller passes room for one `int`.
    unsafe { value.write(answer) };
    CUresult::CUDA_SUCCESS
}
