//! Captures, and the graphs that they give.
//!
//! A graph is the list of its capture's calls. A launch makes them again, with a new stream for each
//! branch, so that a missing edge shows as a race.

use std::collections::HashMap;

use cutwater_cuda_sys::CUresult;

use super::{Gpu, Outcome, Work};

#[derive(Clone)]
pub(super) enum Node {
    Work(Work),
    Record,
    /// Waits for the record at this place in the list.
    Wait(usize),
}

#[derive(Clone, Default)]
pub(super) struct Graph {
    origin: usize,
    /// Each with the stream that it was captured from.
    nodes: Vec<(usize, Node)>,
    /// Whether its capture will fail at its end.
    is_spoilt: bool,
}

impl Graph {
    pub(super) fn add(&mut self, stream: usize, node: Node) {
        self.nodes.push((stream, node));
    }
}

#[derive(Default)]
pub(super) struct Graphs {
    /// By the stream that began each.
    open: HashMap<usize, Graph>,
    /// The events last recorded in an open capture, with its origin and the record's place.
    events: HashMap<usize, (usize, usize)>,
    ended: HashMap<usize, Graph>,
}

impl Graphs {
    pub(super) fn count(&self) -> usize {
        self.ended.len()
    }

    /// Makes every open capture fail, and tells whether there was one.
    pub(super) fn spoil_captures(&mut self) -> bool {
        self.open.values_mut().for_each(|capture| capture.is_spoilt = true);
        !self.open.is_empty()
    }
}

impl Gpu {
    pub(super) fn capture_of(&mut self, stream: usize) -> Option<&mut Graph> {
        self.graphs.open.get_mut(&self.streams.get(&stream)?.origin?)
    }

    pub(crate) fn is_capturing(&mut self, stream: usize) -> bool {
        self.capture_of(stream).is_some()
    }

    fn enter_capture(&mut self, stream: usize, origin: usize) -> Outcome {
        self.stream_clock(stream)?;
        self.streams.entry(stream).and_modify(|state| state.origin = Some(origin));
        Ok(())
    }

    pub(crate) fn begin_capture(&mut self, origin: usize) -> Outcome {
        self.enter_capture(origin, origin)?;
        self.graphs.open.insert(origin, Graph { origin, ..Graph::default() });
        Ok(())
    }

    /// Adds a record to the stream's capture, and tells whether it has one.
    pub(super) fn capture_record(&mut self, event: usize, stream: usize) -> bool {
        self.graphs.events.remove(&event);
        let Some(capture) = self.capture_of(stream) else { return false };
        let place = (capture.origin, capture.nodes.len());
        capture.add(stream, Node::Record);
        self.graphs.events.insert(event, place);
        true
    }

    /// Adds a wait to the event's capture, which the stream joins, and tells whether it has one.
    pub(super) fn capture_wait(&mut self, stream: usize, event: usize) -> Outcome<bool> {
        let Some(&(origin, place)) = self.graphs.events.get(&event) else { return Ok(false) };
        if self.capture_of(stream).is_none_or(|capture| capture.origin != origin) {
            self.enter_capture(stream, origin)?;
        }
        self.graphs.open.entry(origin).and_modify(|capture| capture.add(stream, Node::Wait(place)));
        Ok(true)
    }

    pub(crate) fn end_capture(&mut self, origin: usize) -> Outcome<usize> {
        let Some(graph) = self.graphs.open.remove(&origin) else {
            return self.dead("capture", origin);
        };
        self.graphs.events.retain(|_, (capture, _)| *capture != origin);
        for state in self.streams.values_mut() {
            state.origin.take_if(|capture| *capture == origin);
        }
        match graph.is_spoilt {
            true => Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED),
            false => Ok(self.add_graph(graph)),
        }
    }

    fn add_graph(&mut self, graph: Graph) -> usize {
        let handle = self.new_handle();
        self.graphs.ended.insert(handle, graph);
        handle
    }

    fn graph(&mut self, graph: usize) -> Outcome<Graph> {
        self.graphs.ended.get(&graph).cloned().map_or_else(|| self.dead("graph", graph), Ok)
    }

    pub(crate) fn instantiate(&mut self, graph: usize) -> Outcome<usize> {
        self.graph(graph).map(|graph| self.add_graph(graph))
    }

    pub(crate) fn launch_graph(&mut self, graph: usize, on: usize) -> Outcome {
        let Graph { origin, nodes, .. } = self.graph(graph)?;
        let (mut branches, mut records) = (HashMap::new(), HashMap::new());
        for (place, (captured, node)) in nodes.into_iter().enumerate() {
            let stream = match captured == origin {
                true => on,
                false => *branches.entry(captured).or_insert_with(|| self.create_stream()),
            };
            match node {
                Node::Work(work) => self.queue(stream, work)?,
                Node::Record => drop(records.insert(place, self.stream_clock(stream)?)),
                Node::Wait(record) => {
                    self.streams.entry(stream).and_modify(|own| own.clock.join(&records[&record]));
                }
            }
        }
        branches.into_values().try_for_each(|stream| self.destroy_stream(stream))
    }

    pub(crate) fn destroy_graph(&mut self, graph: usize) -> Outcome {
        self.graphs.ended.remove(&graph).map_or_else(|| self.dead("graph", graph), |_| Ok(()))
    }
}
