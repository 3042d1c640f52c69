//! The state of one fake GPU, and the rules that it checks.

pub(crate) mod graphs;
pub(crate) mod mappings;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use cutwater_cuda_sys::CUresult;

use crate::{
    Live, Model,
    clock::{Clock, Moment},
    host::{HostCopy, PinnedMemory},
    pool::Pool,
};

pub(crate) type Outcome<T = ()> = Result<T, CUresult>;

pub(crate) const GLOBAL_BYTES: usize = 16;

/// Handles and addresses carry their GPU's number above this bit, and are never reused.
const GPU_SHIFT: u32 = 48;

/// The GPU that a handle or an address belongs to.
pub(crate) fn owner(handle: usize) -> Option<usize> {
    (handle >> GPU_SHIFT).checked_sub(1)
}

pub(crate) fn context_of(ordinal: usize) -> usize {
    (ordinal + 1) << GPU_SHIFT
}

struct Stream {
    number: usize,
    clock: Clock,
    /// The stream that began the capture that this one is in.
    origin: Option<usize>,
}

/// One piece of queued work.
#[derive(Clone, Default)]
pub(crate) struct Work {
    /// An address, a size, and whether it is written.
    pub(crate) touches: Vec<(u64, u64, bool)>,
    pub(crate) module: Option<usize>,
}

struct Touch {
    bytes: Range<u64>,
    writes: bool,
    moment: Moment,
}

struct Allocation {
    bytes: Range<u64>,
    touches: Vec<Touch>,
    pool: Option<usize>,
}

pub(crate) struct Gpu {
    pub(crate) model: Model,
    /// The GPU whose state stands for this one: itself, or its peer.
    pub(crate) checked_by: usize,
    pub(crate) pinned: PinnedMemory,
    graphs: graphs::Graphs,
    pub(crate) violations: Vec<String>,
    pub(crate) trace: Option<Vec<&'static str>>,
    pub(crate) planned_failure: Option<(usize, CUresult)>,
    pub(crate) failed_call: Option<&'static str>,
    pub(crate) lost: bool,
    pub(crate) waits_must_sleep: bool,
    pub(crate) has_global_capture: bool,
    /// Whether a wait that sleeps for unfinished work is kept from returning.
    pub(crate) is_stalled: bool,
    pub(crate) sleeping_events: BTreeSet<usize>,
    /// The pairs of GPUs in which the context of the first may access that of the second.
    pub(crate) peer_contexts: BTreeSet<(usize, usize)>,
    /// Where copies between GPUs were sent in vain. `None` while they arrive.
    pub(crate) lost_copies: Option<BTreeSet<u64>>,
    mappings: mappings::Mappings,
    pub(crate) used_memory: usize,
    pools: HashMap<usize, Pool>,
    /// The most that the pools have held together. `None` unless a test asked for their sizes.
    pub(crate) most_reserved: Option<usize>,
    last_handle: usize,
    streams_made: usize,
    /// The work that the host has waited for.
    finished: Clock,
    host_copies: Vec<HostCopy>,
    streams: HashMap<usize, Stream>,
    events: HashMap<usize, Clock>,
    allocations: BTreeMap<u64, Allocation>,
    /// The launches of each module.
    modules: HashMap<usize, Vec<Moment>>,
    /// The module and the signature of each kernel.
    kernels: HashMap<usize, (usize, String)>,
}

impl Gpu {
    pub(crate) fn new(ordinal: usize, model: Model) -> Self {
        Self {
            model,
            checked_by: ordinal,
            pinned: PinnedMemory::default(),
            graphs: graphs::Graphs::default(),
            violations: Vec::new(),
            trace: None,
            planned_failure: None,
            failed_call: None,
            lost: false,
            waits_must_sleep: false,
            has_global_capture: false,
            is_stalled: false,
            sleeping_events: BTreeSet::new(),
            peer_contexts: BTreeSet::new(),
            lost_copies: None,
            mappings: mappings::Mappings::default(),
            used_memory: 0,
            pools: HashMap::new(),
            most_reserved: None,
            last_handle: context_of(ordinal),
            streams_made: 0,
            finished: Clock::default(),
            host_copies: Vec::new(),
            streams: HashMap::new(),
            events: HashMap::new(),
            allocations: BTreeMap::new(),
            modules: HashMap::new(),
            kernels: HashMap::new(),
        }
    }

    pub(crate) fn live(&self) -> Live {
        Live {
            allocations: self.allocations.len() - self.modules.len(),
            streams: self.streams.len(),
            events: self.events.len(),
            modules: self.modules.len(),
            graphs: self.graphs.count(),
            mappings: self.mappings.count(),
            pinned_bytes: self.pinned.bytes(),
        }
    }

    /// Notes a call, and fails it if a test asked for that.
    pub(crate) fn begin(&mut self, function: &'static str) -> Outcome {
        self.trace.iter_mut().for_each(|trace| trace.push(function));
        match &mut self.planned_failure {
            _ if self.lost => return Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
            &mut Some((0, status)) => {
                (self.planned_failure, self.failed_call) = (None, Some(function));
                // A real wait fails only by reporting a fault of the work that it waited for.
                self.lost = function.ends_with("Synchronize");
                return Err(status);
            }
            Some((skipped, _)) => *skipped -= 1,
            None => {}
        }
        Ok(())
    }

    fn misuse<T>(&mut self, violation: String) -> Outcome<T> {
        self.violations.push(violation);
        Err(CUresult::CUDA_ERROR_INVALID_VALUE)
    }

    fn dead<T>(&mut self, what: &str, handle: usize) -> Outcome<T> {
        self.misuse(format!("{what} {handle:#x} is destroyed, or is not of the current context"))
    }

    pub(crate) fn new_handle(&mut self) -> usize {
        self.last_handle += 256;
        self.last_handle
    }

    pub(crate) fn create_stream(&mut self) -> usize {
        let handle = self.new_handle();
        self.streams.insert(
            handle,
            Stream { number: self.streams_made, clock: Clock::default(), origin: None },
        );
        self.streams_made += 1;
        handle
    }

    pub(crate) fn destroy_stream(&mut self, stream: usize) -> Outcome {
        self.streams.remove(&stream).map_or_else(|| self.dead("stream", stream), |_| Ok(()))
    }

    /// All that comes before the next work on `stream`.
    pub(crate) fn stream_clock(&mut self, stream: usize) -> Outcome<Clock> {
        let Some(state) = self.streams.get_mut(&stream) else { return self.dead("stream", stream) };
        if state.origin.is_some() {
            return self.misuse("a capturing stream is used as an ordinary one".into());
        }
        state.clock.join(&self.finished);
        Ok(state.clock.clone())
    }

    pub(crate) fn create_event(&mut self) -> usize {
        let handle = self.new_handle();
        self.events.insert(handle, Clock::default());
        handle
    }

    pub(crate) fn destroy_event(&mut self, event: usize) -> Outcome {
        self.events.remove(&event).map_or_else(|| self.dead("event", event), |_| Ok(()))
    }

    pub(crate) fn event_clock(&mut self, event: usize) -> Outcome<Clock> {
        self.events.get(&event).cloned().map_or_else(|| self.dead("event", event), Ok)
    }

    pub(crate) fn stalls(&self, event: usize) -> bool {
        let is_unfinished = self.events.get(&event).is_some_and(|work| self.query(work).is_err());
        self.is_stalled && self.sleeping_events.contains(&event) && is_unfinished
    }

    pub(crate) fn record(&mut self, event: usize, stream: usize) -> Outcome {
        self.event_clock(event)?;
        if self.capture_record(event, stream) {
            return Ok(());
        }
        let clock = self.stream_clock(stream)?;
        self.events.insert(event, clock);
        Ok(())
    }

    pub(crate) fn wait(&mut self, stream: usize, event: usize) -> Outcome {
        if self.capture_wait(stream, event)? {
            return Ok(());
        }
        let mut clock = self.stream_clock(stream)?;
        clock.join(&self.event_clock(event)?);
        self.streams.entry(stream).and_modify(|state| state.clock = clock);
        Ok(())
    }

    /// Waits for every stream, which the driver does not allow while one is capturing: it spoils
    /// the captures.
    pub(crate) fn finish_all(&mut self) -> Outcome {
        if self.graphs.spoil_captures() {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        let clocks: Vec<_> = self.streams.values().map(|stream| stream.clock.clone()).collect();
        clocks.iter().for_each(|work| self.finish(work));
        Ok(())
    }

    pub(crate) fn finish(&mut self, work: &Clock) {
        self.finished.join(work);
        for copy in self.host_copies.extract_if(.., |copy| self.finished.covers(copy.moment)) {
            if !copy.finish() {
                self.violations.push("host memory changed before its upload had finished".into());
            }
        }
    }

    pub(crate) fn query(&self, work: &Clock) -> Outcome {
        if self.finished.covers_all(work) { Ok(()) } else { Err(CUresult::CUDA_ERROR_NOT_READY) }
    }

    /// Queues work that is no kernel.
    pub(crate) fn touch(&mut self, stream: usize, touches: &[(u64, u64, bool)]) -> Outcome {
        self.queue(stream, Work { touches: touches.into(), module: None })
    }

    /// Runs `work`, or adds it to the stream's capture.
    pub(crate) fn queue(&mut self, stream: usize, work: Work) -> Outcome {
        if let Some(capture) = self.capture_of(stream) {
            capture.add(stream, graphs::Node::Work(work));
            return Ok(());
        }
        let moment = self.run(stream, &work.touches)?;
        let Some(module) = work.module else { return Ok(()) };
        self.modules
            .get_mut(&module)
            .map(|launches| launches.push(moment))
            .map_or_else(|| self.dead("module", module), Ok)
    }

    pub(crate) fn run(&mut self, stream: usize, touches: &[(u64, u64, bool)]) -> Outcome<Moment> {
        let before = self.stream_clock(stream)?;
        let state = self.streams.get_mut(&stream).expect("checked above");
        let moment = state.clock.tick(state.number);
        for &(address, size, writes) in touches.iter().filter(|touch| touch.1 > 0) {
            let bytes = address..address + size;
            let home = self.allocations.range_mut(..=address).next_back();
            let Some((_, home)) = home.filter(|(_, home)| bytes.end <= home.bytes.end) else {
                return self.misuse(format!("{bytes:#x?} is freed or out of bounds"));
            };
            let race = home.touches.iter().find(|earlier| {
                let overlaps = earlier.bytes.start < bytes.end && bytes.start < earlier.bytes.end;
                overlaps && (writes || earlier.writes) && !before.covers(earlier.moment)
            });
            if let Some(earlier) = race {
                self.violations
                    .push(format!("race on {bytes:x?}: {:?} and {moment:?}", earlier.moment));
            }
            // Whatever would race with a touch that this one follows and hides races with this one.
            home.touches.retain(|earlier| {
                let hidden = bytes.start <= earlier.bytes.start && earlier.bytes.end <= bytes.end;
                !(hidden && (writes || !earlier.writes) && before.covers(earlier.moment))
            });
            home.touches.push(Touch { bytes, writes, moment });
        }
        Ok(moment)
    }

    pub(crate) fn note_host_copy(&mut self, copy: HostCopy) {
        // Its source is not there yet, so there is nothing to compare it with later.
        if !self.host_copies.iter().any(|earlier| earlier.feeds(&copy)) {
            self.host_copies.push(copy);
        }
    }

    /// Whether a copy may be using memory that its caller has moved on from.
    pub(crate) fn has_unfinished_host_copy(&self) -> bool {
        let may_be_a_slot =
            |copy: &HostCopy| copy.is_short_upload() || self.pinned.block_of(copy).is_some();
        !self.lost && !self.host_copies.iter().all(may_be_a_slot)
    }

    pub(crate) fn free_pinned(&mut self, memory: *mut u8) -> Outcome {
        if self.host_copies.iter().any(|copy| self.pinned.block_of(copy) == Some(memory.addr())) {
            return self.misuse("pinned memory is freed during a copy".into());
        }
        self.pinned.free(memory);
        Ok(())
    }

    /// Allocates in the order of `stream`, or at once.
    pub(crate) fn allocate(&mut self, size: usize, stream: Option<usize>) -> Outcome<u64> {
        if size == 0 {
            return self.misuse("an allocation of no bytes".into());
        }
        if size > self.model.memory - self.used_memory {
            return Err(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        }
        let address = self.new_handle() as u64;
        self.last_handle += size.next_multiple_of(256);
        self.used_memory += size;
        let bytes = address..address + size as u64;
        self.allocations.insert(address, Allocation { bytes, touches: Vec::new(), pool: None });
        stream.map(|stream| self.run(stream, &[(address, size as u64, true)])).transpose()?;
        Ok(address)
    }

    pub(crate) fn pool(&mut self, pool: usize) -> &mut Pool {
        self.pools.entry(pool).or_default()
    }

    pub(crate) fn allocate_from(
        &mut self,
        pool: usize,
        size: usize,
        stream: usize,
    ) -> Outcome<u64> {
        let address = self.allocate(size, Some(stream))?;
        self.allocations.entry(address).and_modify(|allocation| allocation.pool = Some(pool));
        if let Some(most) = self.most_reserved {
            let before = self.stream_clock(stream)?;
            self.pool(pool).take(size, &before);
            self.most_reserved =
                Some(most.max(self.pools.values().map(|pool| pool.reserved).sum()));
        }
        Ok(address)
    }

    pub(crate) fn trim_pool(&mut self, pool: usize, kept: usize) {
        self.pools.entry(pool).or_default().trim(kept, &self.finished);
    }

    /// The other GPUs that the chunk at `address`, or the pool of the allocation there, is open to.
    pub(crate) fn peers_of(&self, address: u64) -> Vec<usize> {
        if let Some(peers) = self.mappings.peers_of(address) {
            return peers;
        }
        let pool = self.allocations[&address].pool.and_then(|pool| self.pools.get(&pool));
        pool.map_or(Vec::new(), |pool| pool.peers.clone())
    }

    /// Frees in the order of `stream`, or at once.
    pub(crate) fn free(&mut self, address: u64, stream: Option<usize>) -> Outcome {
        let before =
            stream.map_or(Ok(self.finished.clone()), |stream| self.stream_clock(stream))?;
        if self.mappings.is_opened(address) {
            return self.misuse(format!("{address:#x} is freed while another process has it open"));
        }
        let Some(allocation) = self.allocations.remove(&address) else {
            return self.misuse(format!("{address:#x} is freed twice or was never allocated"));
        };
        let size = (allocation.bytes.end - address) as usize;
        self.used_memory -= size;
        if let (Some(pool), Some(_)) = (allocation.pool, self.most_reserved) {
            self.pool(pool).put(size, before.clone());
        }
        if !allocation.touches.iter().all(|touch| before.covers(touch.moment)) {
            self.violations.push(format!("{address:#x} is freed while in use"));
        }
        Ok(())
    }

    /// A module's handle is the address of its global.
    pub(crate) fn load_module(&mut self) -> Outcome<usize> {
        let handle = self.allocate(GLOBAL_BYTES, None)? as usize;
        self.modules.insert(handle, Vec::new());
        Ok(handle)
    }

    pub(crate) fn unload_module(&mut self, module: usize) -> Outcome {
        let Some(launches) = self.modules.remove(&module) else {
            return self.dead("module", module);
        };
        if !launches.iter().all(|&launch| self.finished.covers(launch)) {
            self.violations.push("a module is unloaded while its kernel runs".into());
        }
        self.free(module as u64, None)
    }

    pub(crate) fn find_kernel(&mut self, module: usize, signature: String) -> Outcome<usize> {
        if signature != crate::OPAQUE
            && !signature.chars().all(|parameter| "rwg4".contains(parameter))
        {
            return Err(CUresult::CUDA_ERROR_NOT_FOUND);
        }
        let handle = self.new_handle();
        self.kernels.insert(handle, (module, signature));
        Ok(handle)
    }

    /// The module and the signature of `kernel`.
    pub(crate) fn kernel(&mut self, kernel: usize) -> Outcome<(usize, String)> {
        let found =
            self.kernels.get(&kernel).filter(|(module, _)| self.modules.contains_key(module));
        found.cloned().map_or_else(|| self.dead("kernel", kernel), Ok)
    }
}
