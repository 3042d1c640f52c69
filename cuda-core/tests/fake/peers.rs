//! Peer access.

use cutwater_core::{
    ArgumentList,
    ErrorKind::{InvalidArgument, NotCapturable, Unsupported},
    Peer,
    sys::CUresult,
};
use cutwater_testing::assert_refused;

use super::*;

fn pair() -> Result<(FakeGpu, Device, Device)> {
    let (fake, gpu) = open(Model::default());
    let peer = Device::new(fake.add_peer())?;
    Ok((fake, gpu, peer))
}

fn read_peer(stream: &Stream, reader: &Kernel, memory: &Slice<u8>) -> Result<()> {
    // SAFETY: the kernel reads as many bytes as it is told.
    unsafe { stream.launch(reader, GRID, (Peer(memory), memory.byte_len())) }
}

#[test]
fn access_covers_earlier_and_later_memory_in_one_direction() -> Result<()> {
    let (fake, gpu, peer) = pair()?;
    let there = peer.stream()?;
    let mut growable = there.alloc_growable::<u8>(4 * MIB)?;
    growable.grow(1)?;
    let (earlier, own) = (there.alloc::<u8>(9)?, gpu.stream()?.alloc::<u8>(9)?);
    assert!(gpu.can_access_peer(&peer)?);
    fake.begin_global_capture();
    gpu.enable_peer_access(&peer)?;
    growable.grow(4 * MIB)?;
    let (later, start) = (there.alloc::<u8>(9 * MIB)?, growable.as_raw());
    for address in [earlier.as_raw(), later.as_raw(), start, start + 2 * MIB as u64] {
        assert_eq!(fake.peers_of(address), [gpu.ordinal()]);
    }
    assert_eq!(fake.peers_of(own.as_raw()), [0; 0]);
    assert_eq!(fake.peer_contexts(), [(gpu.ordinal(), peer.ordinal())]);
    assert_eq!(fake.calls_during(|| gpu.enable_peer_access(&peer).unwrap()), [""; 0]);
    Ok(())
}

#[test]
fn a_kernel_on_peer_memory_is_ordered_and_keeps_it_alive() -> Result<()> {
    with_and_without_pools(|fake, gpu| {
        let peer = Device::new(fake.add_peer())?;
        let (here, there) = (gpu.stream()?, peer.stream()?);
        let (reader, writer) = (kernel(&gpu, "r")?, kernel(&gpu, "w")?);
        let mut remote = there.zeros::<u8>(9)?;
        let refused = read_peer(&here, &reader, &remote);
        assert_refused(refused, InvalidArgument, &["`enable_peer_access`"]);
        gpu.enable_peer_access(&peer)?;
        assert_refused(read(&here, &reader, &remote), InvalidArgument, &["own device"]);

        there.zero(&mut remote)?;
        read_peer(&here, &reader, &remote)?;
        there.zero(&mut remote)?;
        let (graph, ()) = here.capture(|| {
            let mut arguments = ArgumentList::new();
            arguments.push(Peer(&mut remote)).push(9usize);
            // SAFETY: the kernel writes as many bytes as it is told.
            unsafe { here.launch(&writer, GRID, arguments) }
        })?;
        here.replay(&graph)?;
        there.zero(&mut remote)?;
        here.replay(&graph)?;
        drop((remote, graph));
        there.zeros::<u8>(9).map(drop)
    })
}

#[test]
fn access_that_another_library_enabled_is_completed() -> Result<()> {
    let (fake, gpu, peer) = pair()?;
    // SAFETY: the context is live.
    let status = gpu.stream()?.submit([], |_, []| unsafe {
        cutwater_core::sys::cuCtxEnablePeerAccess(peer.as_raw(), 0)
    })??;
    assert_eq!(status, CUresult::CUDA_SUCCESS);
    gpu.enable_peer_access(&peer)?;
    assert_eq!(fake.peers_of(peer.stream()?.alloc::<u8>(9)?.as_raw()), [gpu.ordinal()]);
    Ok(())
}

#[test]
fn access_that_loses_copies_is_withdrawn() -> Result<()> {
    let (fake, gpu, peer) = pair()?;
    let there = peer.stream()?;
    let (buffer, mut growable) = (there.zeros::<u8>(9)?, there.alloc_growable::<u8>(9)?);
    growable.grow(9)?;
    fake.lose_peer_copies();
    assert_refused(gpu.enable_peer_access(&peer), Unsupported, &["did not arrive", "IOMMU"]);
    assert_eq!([fake.peers_of(buffer.as_raw()), fake.peers_of(growable.as_raw())], [[0; 0]; 2]);
    assert_eq!(fake.peer_contexts(), []);
    let launched = read_peer(&gpu.stream()?, &kernel(&gpu, "r")?, &buffer);
    assert_refused(launched, InvalidArgument, &["`enable_peer_access`"]);
    // This fake loses copies even now.
    let mut own = gpu.stream()?.zeros::<u8>(9)?;
    assert_refused(there.copy(&buffer, &mut own), Unsupported, &["download and upload"]);
    Ok(())
}

#[test]
fn a_failure_at_any_call_leaves_no_untried_access() -> Result<()> {
    for skipped in 0.. {
        let (fake, gpu, peer) = pair()?;
        let buffer = peer.stream()?.alloc::<u8>(9)?;
        fake.fail_call(skipped, CUresult::CUDA_ERROR_UNKNOWN);
        let enabled = gpu.enable_peer_access(&peer);
        let Some(failed) = fake.failed_call() else { break };
        // A failed wait has lost the context.
        if !failed.ends_with("Synchronize") {
            let grants = [fake.peer_contexts().len(), fake.peers_of(buffer.as_raw()).len()];
            assert_eq!(grants, [usize::from(enabled.is_ok()); 2], "{failed}");
            gpu.enable_peer_access(&peer)?;
        }
    }
    Ok(())
}

#[test]
fn only_a_reachable_gpu_is_opened_and_not_in_a_capture() -> Result<()> {
    let ((_fake, gpu, peer), (_other, stranger)) = (pair()?, open(Model::default()));
    assert!(gpu.can_access_peer(&gpu)? && !gpu.can_access_peer(&stranger)?);
    gpu.enable_peer_access(&gpu)?;
    assert_refused(gpu.enable_peer_access(&stranger), Unsupported, &["`Stream::copy`"]);
    let captured = gpu.stream()?.capture(|| gpu.enable_peer_access(&peer));
    assert_refused(captured, NotCapturable, &["peer access"]);
    Ok(())
}
