//! Graphs and communicators end in any order. This runs on the fake driver, and a stand-in for NCCL
//! whose abort, like the real one, does not return while a graph lives.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_void},
    ptr::NonNull,
    sync::{LazyLock, Mutex},
    thread,
    time::Duration,
};

use cutwater_core::{Device, ErrorKind::*, Graph, Result, Stream, sys::CUstream};
use cutwater_fake_driver::{FakeGpu, Model};
use cutwater_loader::{Library, Version};
use cutwater_nccl::{
    Communicator, Id, Operation,
    sys::{ncclComm_t, ncclConfig_t, ncclDataType_t, ncclResult_t as Status, ncclUniqueId},
};
use cutwater_testing::assert_refused;

static FAKE: LazyLock<FakeGpu> = LazyLock::new(|| FakeGpu::new(Model::default()));
/// Each call that ended a communicator, with the number of graphs that were left.
static ENDS: Mutex<Vec<(&str, usize)>> = Mutex::new(Vec::new());

fn end(how: &'static str) -> Status {
    ENDS.lock().unwrap().push((how, FAKE.live().graphs));
    Status::ncclSuccess
}

extern "C" fn finalize(_: ncclComm_t) -> Status {
    end("finalize")
}

extern "C" fn abort(_: ncclComm_t) -> Status {
    while FAKE.live().graphs > 0 {
        thread::sleep(Duration::from_millis(1));
    }
    end("abort")
}

/// Defines functions that succeed and leave their arguments alone, and finds them by name.
macro_rules! stand_ins {
    ($($($name:literal)|+ => ($($argument:ty),*),)*) => {
        fn resolve(name: &CStr) -> Option<NonNull<c_void>> {
            NonNull::new(match name.to_str().ok()? {
                "ncclCommFinalize" => finalize as *mut c_void,
                "ncclCommAbort" => abort as *mut c_void,
                $($($name)|+ => {
                    extern "C" fn succeed($(_: $argument),*) -> Status {
                        Status::ncclSuccess
                    }
                    succeed as *mut c_void
                })*
                _ => return None,
            })
        }
    };
}

stand_ins! {
    "ncclCommInitRankConfig" => (*mut ncclComm_t, i32, ncclUniqueId, i32, *mut ncclConfig_t),
    "ncclCommGetAsyncError" | "ncclCommCount" => (ncclComm_t, *mut c_void),
    "ncclGroupStart" | "ncclGroupEnd" => (),
    "ncclSend" => (*const c_void, usize, ncclDataType_t, i32, ncclComm_t, CUstream),
    "ncclCommDestroy" => (ncclComm_t),
}

fn join(stream: &Stream) -> Result<Communicator> {
    let id = Id::from_bytes([0; 128]);
    let mut world = Communicator::new(&stream.device(), &id, 0, 2, Duration::MAX)?;
    // SAFETY: the stand-in touches no memory.
    unsafe { world.assume_agreement() };
    Ok(world)
}

fn capture(world: &Communicator, stream: &Stream) -> Result<Graph> {
    let send = || world.run(stream, [Operation::send(&stream.zeros::<u8>(9)?, 1)]);
    stream.capture(send).map(|(graph, ())| graph)
}

#[test]
fn a_communicator_is_closed_after_its_graphs() -> Result<()> {
    // SAFETY: each function has the signature of its name, and touches no memory.
    unsafe { cutwater_loader::supply(Library::Nccl, Version::new(2, 28, 9), resolve) }?;
    let stream = Device::new(FAKE.ordinal)?.stream()?;
    let ends = || std::mem::take(&mut *ENDS.lock().unwrap());

    let world = join(&stream)?;
    let graph = capture(&world, &stream)?;
    drop(world);
    (0..9).try_for_each(|_| stream.replay(&graph))?;
    assert_eq!(ends(), []);
    drop(graph);
    assert_eq!(ends(), [("finalize", 0)]);

    let (world, open) = (join(&stream)?, stream.begin_capture()?);
    world.run(&stream, [])?;
    drop((world, open));
    assert_eq!(ends(), [("finalize", 0)]);

    let world = join(&stream)?;
    let graph = capture(&world, &stream)?;
    // A replay that is refused at once is no reason to abort.
    assert_refused(stream.capture(|| stream.replay(&graph)), NotCapturable, &["a replay"]);
    stream.replay(&graph)?;
    world.abort();
    assert_refused(stream.replay(&graph), CommunicatorLost, &["aborted"]);
    assert_refused(capture(&world, &stream), CommunicatorLost, &["aborted"]);
    drop((world, graph));
    assert_eq!(ends(), [("abort", 0)]);
    assert_eq!(FAKE.take_violations(), [""; 0]);
    Ok(())
}
