//! Copies of plain slices, by the wall clock until the data has arrived.

use std::{cell::RefCell, time::Instant};

use cudarc::driver::CudaContext;
use cutwater::Stream;

use crate::{
    Timings,
    report::{Outcome, Side, in_many_turns, in_turns},
};

pub(crate) const LARGE: usize = 1 << 30;
const SMALL: usize = 1 << 10;

fn timed<'a>(
    name: &str,
    copies: usize,
    mut copy: impl FnMut() -> Outcome + 'a,
    wait: impl Fn() -> Outcome + 'a,
) -> Side<'a> {
    Side::new(name, move || {
        let start = Instant::now();
        (0..copies).try_for_each(|_| copy())?;
        wait()?;
        Ok(start.elapsed().as_secs_f64() / copies as f64)
    })
}

pub(crate) fn upload(stream: &Stream) -> Outcome<Timings> {
    compare(stream, LARGE, true)
}

pub(crate) fn download(stream: &Stream) -> Outcome<Timings> {
    compare(stream, LARGE, false)
}

pub(crate) fn small_upload(stream: &Stream) -> Outcome<Timings> {
    compare(stream, SMALL, true)
}

pub(crate) fn small_download(stream: &Stream) -> Outcome<Timings> {
    compare(stream, SMALL, false)
}

fn compare(stream: &Stream, bytes: usize, is_upload: bool) -> Outcome<Timings> {
    let context = CudaContext::new(0)?;
    // SAFETY: its one buffer is used on one stream.
    unsafe { context.disable_event_tracking() };
    let peer = context.new_stream()?;
    let host: Vec<u32> =
        (0..bytes as u32 / 4).map(|index| index.wrapping_mul(0x9e37_79b9)).collect();
    let (ours, mut theirs) = (RefCell::new(stream.upload(&host)?), peer.clone_htod(&host)?);
    assert!(stream.download(&ours.borrow())? == host && peer.clone_dtoh(&theirs)? == host);
    let mut pinned = stream.device().pinned(host.len())?;
    pinned.as_mut_slice()?.copy_from_slice(&host);

    let (host, copies) = (RefCell::new(host), if bytes == SMALL { 200 } else { 1 });
    let plain = || match is_upload {
        true => stream.upload_into(&host.borrow(), &mut ours.borrow_mut()),
        false => stream.download_into(&ours.borrow(), &mut host.borrow_mut()),
    };
    let mut cudarc = || match is_upload {
        true => peer.memcpy_htod(&*host.borrow(), &mut theirs),
        false => peer.memcpy_dtoh(&theirs, &mut *host.borrow_mut()),
    };
    let mut direct = || match is_upload {
        true => stream.upload_pinned(&pinned, .., &mut ours.borrow_mut()),
        false => stream.download_pinned(&ours.borrow(), &mut pinned, ..),
    };
    let wait = || Ok(stream.synchronize()?);
    let measure = if bytes == SMALL { in_many_turns } else { in_turns };
    measure(vec![
        timed("cutwater", copies, || Ok(plain()?), wait),
        timed("cudarc", copies, || Ok(cudarc()?), || Ok(peer.synchronize()?)),
        timed("cutwater, pinned", copies, || Ok(direct()?), wait).for_comparison(),
    ])
}
