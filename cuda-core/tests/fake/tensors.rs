//! Views against a model that lists the address of every element, and what they refuse.

use cutwater_core::{
    DType,
    ErrorKind::*,
    Layout, Tensor, TensorBuf,
    dlpack::{self, Versioned},
};
use cutwater_testing::assert_refused;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::{exchange::given_back, *};

/// Every index of `shape`, in row-major order.
fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |heads, &size| {
        heads.iter().flat_map(|head| (0..size).map(move |i| [head, &[i][..]].concat())).collect()
    })
}

#[derive(Debug, PartialEq)]
struct Elements {
    shape: Vec<usize>,
    /// In row-major order.
    addresses: Vec<u64>,
}

impl Elements {
    /// Also checks that each lies in the tensor's memory.
    fn of(tensor: &Tensor<'_>) -> Self {
        let (layout, memory) = (tensor.layout(), tensor.memory());
        let address = |index: &Vec<usize>| {
            let offset: usize = index.iter().zip(layout.strides()).map(|(i, step)| i * step).sum();
            assert!((offset + 1) * layout.dtype().size() <= memory.len());
            memory.as_raw() + (offset * layout.dtype().size()) as u64
        };
        let addresses = positions(layout.shape()).iter().map(address).collect();
        Self { shape: layout.shape().into(), addresses }
    }

    /// The elements of `shape`, where `source` turns each index into one of this.
    fn remapped(&self, shape: Vec<usize>, source: impl Fn(Vec<usize>) -> Vec<usize>) -> Self {
        let number = |index: Vec<usize>| {
            index.iter().zip(&self.shape).fold(0, |number, (i, size)| number * size + i)
        };
        let addresses =
            positions(&shape).into_iter().map(|index| self.addresses[number(source(index))]);
        Self { addresses: addresses.collect(), shape }
    }

    fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = len;
        self.remapped(shape, |mut index| {
            index[axis] += start;
            index
        })
    }

    fn permute(&self, axes: &[usize]) -> Self {
        self.remapped(axes.iter().map(|&axis| self.shape[axis]).collect(), |index| {
            let mut source = index.clone();
            axes.iter().zip(index).for_each(|(&axis, i)| source[axis] = i);
            source
        })
    }

    /// Whether each step along an axis goes forward by the same distance.
    fn has_strides(&self) -> bool {
        (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1).all(|axis| {
            let [from, to] = [0, 1].map(|start| self.narrow(axis, start, self.shape[axis] - 1));
            let steps: Vec<_> = to
                .addresses
                .iter()
                .zip(from.addresses)
                .map(|(to, at)| to.checked_sub(at))
                .collect();
            steps.iter().all(|step| step.is_some() && *step == steps[0])
        })
    }
}

fn shape_of_count(rng: &mut StdRng, mut count: usize) -> Vec<usize> {
    let mut shape = Vec::new();
    for _ in 0..rng.random_range(0..4) {
        let size = rng.random_range(1..7);
        if count.is_multiple_of(size) {
            shape.push(size);
            count /= size;
        }
    }
    shape.insert(rng.random_range(0..=shape.len()), count);
    shape
}

/// Takes one random view of a `Tensor` or a `TensorMut`. It gives the view, or an error where the
/// model has no strides, and the elements that the view should have.
macro_rules! random_view {
    ($rng:ident, $tensor:expr, $model:ident) => {{
        let (tensor, mut shape) = ($tensor, $model.shape.clone());
        let mut axes: Vec<_> = (0..shape.len()).collect();
        let axis = $rng.random_range(0..shape.len().max(1));
        let size = shape.get(axis).copied().unwrap_or(0);
        match $rng.random_range(0..6) {
            0 if size > 0 => {
                let start = $rng.random_range(0..size);
                let len = $rng.random_range((size - start) / 2..=size - start);
                (tensor.narrow(axis, start, len), $model.narrow(axis, start, len))
            }
            1 if size > 0 => {
                let index = $rng.random_range(0..size);
                shape.remove(axis);
                (tensor.select(axis, index), Elements { shape, ..$model.narrow(axis, index, 1) })
            }
            2 if shape.len() > 1 => {
                axes.swap(0, axis);
                (tensor.transpose(0, axis), $model.permute(&axes))
            }
            3 => {
                axes.shuffle(&mut $rng);
                (tensor.permute(&axes), $model.permute(&axes))
            }
            4 if shape.len() < 7 => {
                let axis = $rng.random_range(0..=shape.len());
                shape.insert(axis, 1);
                (tensor.unsqueeze(axis), Elements { shape, addresses: $model.addresses })
            }
            _ => {
                let shape = shape_of_count(&mut $rng, $model.addresses.len());
                (tensor.reshape(&shape), Elements { shape, addresses: $model.addresses })
            }
        }
    }};
}

fn random_tensor(rng: &mut StdRng, stream: &Stream) -> Result<TensorBuf> {
    let shape: Vec<_> = (0..rng.random_range(0..4)).map(|_| rng.random_range(1..7)).collect();
    TensorBuf::alloc(stream, Layout::contiguous(DType::I16, &shape)?)
}

#[test]
fn views_to_read_have_the_elements_of_the_model() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let (stream, mut rng, mut refused) = (gpu.stream()?, StdRng::seed_from_u64(1), 0);
    for _ in 0..400 {
        let owner = random_tensor(&mut rng, &stream)?;
        let (mut tensor, mut model) = (owner.as_tensor(), Elements::of(&owner.as_tensor()));
        if rng.random_bool(0.3) {
            let shape = [&[2], &model.shape[..]].concat();
            tensor = owner.broadcast(&shape)?;
            model = model.remapped(shape, |index| index[1..].into());
        }
        for _ in 0..6 {
            let (view, expected) = random_view!(rng, tensor, model);
            if !expected.has_strides() {
                assert_refused(view, InvalidArgument, &["cannot reshape", "eval_copy"]);
                refused += 1;
                break;
            }
            (tensor, model) = (view?, expected);
            assert_eq!(Elements::of(&tensor), model);
            if let Some(&size) = model.shape.last() {
                let (axis, cut) = (model.shape.len() - 1, rng.random_range(0..=size));
                let parts = tensor.split(axis, [cut, size - cut])?.each_ref().map(Elements::of);
                assert_eq!(
                    parts,
                    [model.narrow(axis, 0, cut), model.narrow(axis, cut, size - cut)]
                );
            }
        }
    }
    assert!(refused > 20, "only {refused} reshapes were impossible");
    Ok(())
}

#[test]
fn views_to_write_have_them_too_and_their_parts_share_no_memory() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let (stream, mut rng, mut refused) = (gpu.stream()?, StdRng::seed_from_u64(2), 0);
    for _ in 0..400 {
        let mut owner = random_tensor(&mut rng, &stream)?;
        let mut model = Elements::of(&owner.as_tensor());
        let mut tensor = owner.as_tensor_mut()?;
        for _ in 0..6 {
            let (view, expected) = random_view!(rng, tensor, model);
            if !expected.has_strides() {
                assert_refused(view, InvalidArgument, &["cannot reshape"]);
                break;
            }
            (tensor, model) = (view?, expected);
            assert_eq!(Elements::of(&tensor.as_tensor()), model);
            let Some(&size) = model.shape.first() else { continue };
            let cut = rng.random_range(0..=size);
            let [front, back] = [model.narrow(0, 0, cut), model.narrow(0, cut, size - cut)];
            let parts = tensor.reborrow().split(0, [cut, 0, size - cut]);
            let ends = front.addresses.iter().max().zip(back.addresses.iter().min());
            if ends.is_some_and(|(last, first)| last > first) {
                assert_refused(parts, InvalidArgument, &["interleave", "in turn"]);
                refused += 1;
                continue;
            }
            let [first, _, last] = parts?;
            assert!(
                first.memory().as_raw() + first.memory().len() as u64 <= last.memory().as_raw()
            );
            assert_eq!([first, last].map(|part| Elements::of(&part.as_tensor())), [front, back]);
        }
    }
    assert!(refused > 20, "only {refused} splits interleaved");
    Ok(())
}

#[test]
fn two_threads_may_write_the_parts_of_one_tensor() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let mut owner = TensorBuf::alloc(&stream, Layout::contiguous(DType::F32, &[2, 64])?)?;
    let parts = owner.as_tensor_mut()?.chunk::<2>(0)?;
    thread::scope(|scope| {
        for (mut part, stream) in parts.into_iter().zip(streams::<2>(&gpu)) {
            scope.spawn(move || (0..50).for_each(|_| stream.zero(part.memory_mut()).unwrap()));
        }
    });
    assert_eq!(stream.download_tensor::<f32>(&owner)?.len(), 128);
    Ok(())
}

#[test]
fn impossible_views_and_copies_are_refused_with_their_numbers() -> Result<()> {
    const MAX: usize = usize::MAX;
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let x = stream.upload_tensor(&[0f32; 6], &[2, 3])?;
    for (view, words) in [
        (x.narrow(2, 0, 1), "no axis 2"),
        (x.narrow(1, 2, 2), "size of 3"),
        (x.narrow(1, MAX, 2), "size of 3"),
        (x.narrow(1, 1, MAX), "size of 3"),
        (x.select(0, 2), "size of 2"),
        (x.transpose(0, MAX), "its 2 axes"),
        (x.select(0, 0)?.t(), "fewer than two axes"),
        (x.unsqueeze(3), "from 0 to 2"),
        (x.reshape(&[1, 1, 1, 1, 1, 1, 2, 3])?.unsqueeze(0), "at most 8 axes"),
        (x.reshape(&[4]), "a shape of 6"),
        (x.reshape(&[MAX, MAX]), "more bytes"),
        (x.t()?.reshape(&[6]), "[3, 2] with strides [1, 3] to [6]"),
        (x.broadcast(&[MAX, 2, 3]), "more bytes"),
    ] {
        assert_refused(view, InvalidArgument, &[words]);
    }
    assert_refused(x.split(1, [MAX, 4]), InvalidArgument, &["sum is 3"]);
    assert_refused(x.chunk::<2>(1), InvalidArgument, &["2 equal parts"]);
    assert_refused(x.chunk::<0>(1), InvalidArgument, &["0 equal parts"]);
    assert_refused(stream.upload_tensor(&[0f32; 5], &[2, 3]), InvalidArgument, &["6", "has 5"]);
    assert_refused(stream.download_tensor::<i32>(&x), InvalidArgument, &["f32 [2, 3]", "not i32"]);
    let vast = x.broadcast(&[1 << 57, 2, 3])?;
    assert_refused(stream.download_tensor::<f32>(&vast), OutOfMemory, &["in parts"]);
    assert_refused(stream.arange(0..u64::MAX), OutOfMemory, &["in parts"]);
    assert_refused(stream.capture(|| stream.format_tensor(&x)), NotCapturable, &["download"]);
    Ok(())
}

#[test]
fn strides_that_are_never_taken_may_be_anything() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let empty = Layout::strided(DType::F64, &[0, 4], &[usize::MAX, 1 << 50])?;
    let mut empty = TensorBuf::alloc(&stream, empty)?;
    assert_eq!(empty.select(1, 3)?.reshape(&[1 << 40, 0])?.layout().extent(), 0);
    let [_, mut right] = empty.as_tensor_mut()?.chunk(1)?;
    stream.upload_tensor_into::<f64>(&[], &mut right)?;
    assert_eq!(stream.download_tensor::<f64>(&right)?, []);
    assert_eq!(stream.format_tensor(&right)?, "f64 [0, 2]\n[]");

    let row = TensorBuf::alloc(&stream, Layout::strided(DType::F64, &[1, 4], &[usize::MAX, 1])?)?;
    assert_eq!(row.narrow(0, 1, 0)?.layout().shape(), [0, 4]);
    assert_eq!(row.reshape(&[2, 2])?.layout().strides(), [2, 1]);
    assert_eq!(stream.download_tensor::<f64>(&row)?.len(), 4);
    Ok(())
}

#[test]
fn a_buffer_comes_back_unless_it_is_only_for_reading() -> Result<()> {
    let (_fake, gpu) = open(Model::default());
    let stream = gpu.stream()?;
    let tensor = stream.upload_tensor(&[0f32; 6], &[2, 3])?;
    let address = tensor.as_tensor().memory().as_raw();
    let tensor = given_back(tensor.into_shape(&[5]), InvalidArgument, "a shape of 6");
    let tensor = given_back(tensor.into_buffer::<u32>(), InvalidArgument, "not u32");
    let mut buffer = tensor.into_shape(&[6])?.into_buffer::<f32>()?;
    assert_eq!((buffer.as_raw(), buffer.len(), buffer.is_sole_holder()), (address, 6, true));

    let tensor = TensorBuf::new(buffer, Layout::contiguous(DType::F32, &[6])?)?;
    let exported = dlpack::export::<Versioned>(&stream, tensor)?;
    // SAFETY: the flags are the fourth word of the structure, and 1 means read-only. The export is
    // for this stream, and is given away once.
    let lent = unsafe {
        exported.cast::<u64>().add(3).write(1);
        dlpack::import(&stream, exported)
    }?;
    let mut lent =
        given_back(lent.into_shape(&[3, 2])?.into_buffer::<u8>(), InvalidArgument, "reading");
    assert_refused(lent.as_tensor_mut(), InvalidArgument, &["reading"]);
    assert_eq!(lent.t()?.layout().shape(), [2, 3]);
    Ok(())
}

#[test]
fn a_glob_import_hides_no_method() -> Result<()> {
    use cutwater_core::*;

    let (_fake, gpu) = open(Model::default());
    let layout = Layout::contiguous(DType::F32, &[2, 3])?;
    let mut all = [TensorBuf::alloc(&gpu.stream()?, layout)?];
    let tensors: Vec<_> = all.iter_mut().map(|each| each.as_tensor()).collect();
    assert_eq!(tensors[0].as_input().layout(), &layout);
    Ok(())
}
