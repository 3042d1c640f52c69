//! The kinds of launch that need more of a kernel than its arguments.

use cutwater::{
    DType, Device, ErrorKind::InvalidArgument, Grid, Layout, Module, Result, Stream, Swizzle,
    Tensor, TensorMap, nvrtc::Program, sys::CUfunction_attribute,
};
use cutwater_testing::{Outcome, assert_refused};

const ONE_THREAD: Grid = Grid::new([1; 3], [1; 3]);

fn load() -> Result<(Stream, Module)> {
    let gpu = Device::new(0)?;
    Ok((gpu.stream()?, Program::new(include_str!("launches.cu")).load(&gpu)?))
}

pub(crate) fn all_of_shared_memory_can_be_used() -> Outcome {
    let (stream, module) = load()?;
    let (kernel, mut out) = (module.kernel("through_shared")?, stream.zeros::<u32>(4)?);
    let fixed = kernel.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u32;
    let most = stream.device().properties().max_shared_memory_per_block as u32 - fixed;
    let grid = |bytes: u32| Grid::new([1; 3], [4, 1, 1]).shared_memory(bytes as usize);
    // SAFETY: four threads write four elements, and the kernel is told the size of shared memory.
    let mut launch = |bytes| unsafe { stream.launch(&kernel, grid(bytes), (&mut out, bytes / 4)) };
    assert_refused(launch(most + 4), InvalidArgument, &["shared memory"]);
    launch(most)?;
    assert_eq!(
        (stream.download(&out)?, kernel.occupancy(grid(most))?),
        (vec![103, 102, 101, 100], 1)
    );
    Ok(())
}

pub(crate) fn a_cooperative_launch_fills_the_gpu_and_no_more() -> Outcome {
    let (stream, module) = load()?;
    let (meet, mut arrived) = (module.kernel("meet")?, stream.zeros::<u32>(1)?);
    let grid = |blocks| Grid::new([blocks, 1, 1], [1024, 1, 1]).cooperative(true);
    let most = meet.occupancy(grid(1))? * stream.device().properties().multiprocessors;
    // SAFETY: the kernel only adds to one element, atomically.
    let mut launch = |blocks| unsafe { stream.launch(&meet, grid(blocks), (&mut arrived,)) };
    assert_refused(launch(most + 1), InvalidArgument, &["occupancy"]);
    launch(most)?;
    assert_eq!(stream.download(&arrived)?, [most]);
    Ok(())
}

pub(crate) fn globals_are_read_and_written() -> Outcome {
    let (stream, module) = load()?;
    let other = stream.device().stream()?;
    let (mut weights, total) = (module.global::<f32>("weights")?, module.global::<f32>("total")?);
    other.upload_into(&[2.0, 3.0], &mut weights)?;
    // SAFETY: one thread touches only the module's globals.
    unsafe { stream.launch(&module.kernel("accumulate")?, ONE_THREAD, ()) }?;
    drop(module);
    assert_eq!(other.download(&total)?, [7.0]);
    Ok(())
}

pub(crate) fn clusters_and_dependent_launches_run() -> Outcome {
    let (stream, module) = load()?;
    let (add_rank, mut out) = (module.kernel("add_rank")?, stream.zeros::<u32>(8)?);
    let grid = Grid::new([8, 1, 1], [1; 3]);
    // SAFETY: each block writes its own element, after waiting for the kernel before.
    let mut launch = |grid| unsafe { stream.launch(&add_rank, grid, (&mut out,)) };
    assert_refused(launch(grid.cluster([3, 1, 1])), InvalidArgument, &["divide the grid"]);
    launch(grid.cluster([4, 1, 1]))?;
    let (graph, ()) = stream
        .capture(|| (0..5).try_for_each(|_| launch(grid.cluster([2, 1, 1]).dependent(true))))?;
    stream.replay(&graph).and(launch(grid.dependent(true)))?;
    assert_eq!(stream.download(&out)?, [0, 6, 2, 8, 0, 6, 2, 8]);
    Ok(())
}

pub(crate) fn a_tensor_map_loads_tiles() -> Outcome {
    let (stream, module) = load()?;
    let (load_tile, mut out) = (module.kernel("load_tile")?, stream.zeros::<f32>(8)?);
    let layout = Layout::strided(DType::F32, &[3, 6], &[8, 1])?;
    let tensor =
        stream.device().stream()?.upload(&(0..24).map(|n| n as f32).collect::<Vec<_>>())?;
    let map = |tile| TensorMap::reading(&Tensor::new(&tensor, layout)?, tile, Swizzle::None);
    assert_refused(map(&[2, 3]), InvalidArgument, &["16 bytes"]);
    let map = map(&[2, 4])?;
    drop(tensor);
    // SAFETY: one thread writes eight elements, and the map has the kernel's tile.
    unsafe { stream.launch(&load_tile, ONE_THREAD, (&mut out, &map, 1, 4)) }?;
    assert_eq!(stream.download(&out)?, [12.0, 13.0, 0.0, 0.0, 20.0, 21.0, 0.0, 0.0]);
    Ok(())
}
