//! Peer access: one GPU's kernels and copies reach straight into another's memory.
//!
//! The driver grants it in three places: to a context for plain allocations, to each pool, and to
//! each chunk of a growable buffer.
#![allow(unsafe_code)]

use crate::{
    Device, Error, Result, Stream,
    driver::{call, call_relaxed, has_status, log_failure},
    error,
    locks::{Mutex, rank},
    memory::{Allocator, Chunks},
    properties::device_at,
    sys::CUresult,
};

const TRIAL_BYTES: usize = 4096;

#[derive(Default)]
struct Peers {
    trial: Mutex<rank::PeerTrial, ()>,
    /// The devices whose memory this context's kernels may use.
    enabled: Mutex<rank::Peers, Vec<Device>>,
    /// The devices with which copies were still lost after a failed trial had been undone.
    lossy: Mutex<rank::Peers, Vec<Device>>,
}

impl Device {
    /// Whether the hardware lets this GPU reach the memory of `peer`. A device can reach its own.
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Device) -> Result<bool> {
        if self.ordinal() == peer.ordinal() {
            return Ok(self == peer);
        }
        let (own, peer, mut can) = (device_at(self.ordinal())?, device_at(peer.ordinal())?, 0);
        // SAFETY: the pointer is valid for one `int`.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, own, peer)) }?;
        Ok(can != 0)
    }

    /// Lets this GPU reach all the buffers that `peer` has allocated or will allocate, until the
    /// process ends. A [copy](Stream::copy) then need not pass through the host, and a kernel can
    /// take such a buffer as a [`Peer`](crate::Peer). The other direction takes a call of its own.
    ///
    /// Some machines grant the access and then lose the data. So the first call tries a copy each
    /// way and waits for it. If one does not arrive, the access is withdrawn and the call fails.
    /// If copies are still lost after that, later ones between the two are refused. Call it before
    /// other threads copy between them.
    #[doc(alias = "cuCtxEnablePeerAccess", alias = "cuMemPoolSetAccess", alias = "P2P")]
    pub fn enable_peer_access(&self, peer: &Device) -> Result<()> {
        if self.has_peer_access(*peer) {
            return Ok(());
        }
        if !self.can_access_peer(peer)? {
            return Err(error!(
                Unsupported,
                "{self} cannot access the memory of {peer}; `Stream::copy` works without that"
            ));
        }
        let (here, there) = (self.stream()?, peer.stream()?);
        here.require_eager("enabling peer access")?;
        let Peers { trial, enabled, lossy } = self.0.locals.get();
        // One trial at a time, or a failed one could withdraw what another has just proved.
        let _trial = trial.lock();
        if !self.has_peer_access(*peer) {
            if let Err(error) = grant_and_try(&here, &there) {
                // An earlier grant stays, and a withdrawal may fail or not help.
                if copies_arrive(&here, &there).is_ok_and(|arrive| !arrive) {
                    lossy.lock().push(*peer);
                }
                return Err(error);
            }
            enabled.lock().push(*peer);
        }
        Ok(())
    }

    /// Checks that this device's kernels may use memory of `owner`.
    pub(crate) fn check_peer_access(&self, owner: Device) -> Result<()> {
        if self.has_peer_access(owner) {
            return Ok(());
        }
        Err(error!(
            InvalidArgument,
            "a kernel on {self} was given memory of {owner}; call `enable_peer_access` on the \
             kernel's device first"
        ))
    }

    /// Refuses a pair of devices between which a trial has shown that copies are lost.
    pub(crate) fn check_copies_arrive(&self, other: Device) -> Result<()> {
        let loses = |one: Device, other| one.0.locals.get::<Peers>().lossy.lock().contains(&other);
        match loses(*self, other) || loses(other, *self) {
            true => Err(lost_copy(*self, other)),
            false => Ok(()),
        }
    }

    fn has_peer_access(&self, peer: Device) -> bool {
        *self == peer || self.0.locals.get::<Peers>().enabled.lock().contains(&peer)
    }
}

/// Gives the device of `here` access to that of `there`, and withdraws it unless copies then work.
fn grant_and_try(here: &Stream, there: &Stream) -> Result<()> {
    let (user, owner) = (here.device(), there.device());
    let was_open = Chunks::of(owner).is_open_to(device_at(user.ordinal())?);
    let _current = user.0.enter()?;
    // SAFETY: both contexts are live.
    let was_enabled = match unsafe { call_relaxed!(cuCtxEnablePeerAccess(owner.as_raw(), 0)) } {
        Err(error) if has_status(&error, CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => true,
        outcome => outcome.map(|()| false)?,
    };
    let tried = set_access(owner, user, true).and_then(|()| {
        copies_arrive(here, there)?.then_some(()).ok_or_else(|| lost_copy(user, owner))
    });
    // What was granted before this call stays, since other code may be relying on it.
    if tried.is_err() && !was_open {
        log_failure("closing memory to a peer", set_access(owner, user, false));
    }
    if tried.is_err() && !was_enabled {
        // SAFETY: both contexts are live.
        let disabled = unsafe { call_relaxed!(cuCtxDisablePeerAccess(owner.as_raw())) };
        log_failure("disabling peer access", disabled);
    }
    tried
}

/// Whether `here` can copy memory to the device of `there`, and from it. On one system a pool's grant
/// made such copies write nothing: <https://github.com/JuliaGPU/CUDA.jl/pull/3112>.
fn copies_arrive(here: &Stream, there: &Stream) -> Result<bool> {
    let arrives = |from: &Stream, to: &Stream| -> Result<bool> {
        let (mut sent, mut received) = (from.alloc(TRIAL_BYTES)?, to.zeros(TRIAL_BYTES)?);
        from.fill(&mut sent, 0x5a_u8)?;
        here.copy(&sent, &mut received)?;
        Ok(from.download(&sent)? == to.download(&received)?)
    };
    Ok(arrives(there, here)? && arrives(here, there)?)
}

fn lost_copy(one: Device, other: Device) -> Error {
    error!(
        Unsupported,
        "with peer access, a copy between {one} and {other} did not arrive; download and upload \
         instead, or check the machine's IOMMU and PCIe ACS settings"
    )
}

/// Opens or closes the pools and the growable buffers of `owner` to the GPU of `user`.
fn set_access(owner: Device, user: Device, is_open: bool) -> Result<()> {
    let (_current, user) = (owner.0.enter()?, device_at(user.ordinal())?);
    Allocator::of(owner.0)?.supply.set_access(user, is_open)?;
    Chunks::of(owner).set_access(user, is_open)
}

/// Lets the kernels of `peer` read and write all that `owner` allocates or has allocated, for good,
/// once their contexts have peer access. It does nothing where the two GPUs cannot reach each other.
pub fn allow_peer_access(owner: &Device, peer: &Device) -> Result<()> {
    // Asked first, since a pool can accept an impossible grant and fail at its next allocation.
    match owner != peer && peer.can_access_peer(owner)? {
        true => set_access(*owner, *peer, true),
        false => Ok(()),
    }
}
