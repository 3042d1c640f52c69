//! Attention over caches.

mod scene;

use cutwater_core::{DType::*, ErrorKind::*, Layout, TensorBuf, bf16};
use cutwater_kernels::{CachedAttention, Expr, Generator, Rotary, map};
use cutwater_testing::{
    Outcome, assert_refused,
    sample::{Cases, tensor},
};
use scene::{Keys::*, Scene, Tokens::*, USUAL};

pub(crate) fn decoding_agrees_however_the_keys_are_split() -> Outcome {
    let (mut cases, scene) = (Cases::new(0)?, Scene { rotary: Some((32, false)), ..USUAL });
    // One block, clusters of each size, and a second kernel.
    scene.check(&mut cases, Each(1), &[1, 2, 16, 17, 63, 64], 64)?;
    scene.check(&mut cases, Each(1), &[65, 128], 128)?;
    scene.check(&mut cases, Each(1), &[1, 200, 256], 256)?;
    scene.check(&mut cases, Each(1), &[1025, 130], 1100)?;
    Scene { key_heads: 1, ..scene }.check(&mut cases, Each(1), &[8300], 8400)?;
    // A cluster takes several heads of a short sequence, and some of its blocks may get none.
    Scene { key_heads: 3, ..scene }.check(&mut cases, Each(1), &[9, 200, 300, 900], 900)?;
    // So many heads that each block takes all its keys, and goes round its buffers.
    Scene { key_heads: 70, group: 1, widths: [16; 2], ..USUAL }.check(
        &mut cases,
        Each(1),
        &[400, 333],
        400,
    )
}

pub(crate) fn decoding_agrees_for_any_group_width_and_page() -> Outcome {
    let mut cases = Cases::new(1)?;
    for (dtype, group, widths, page, rotary) in [
        (BF16, 4, [128; 2], 16, None),
        (F16, 7, [80; 2], 1, Some((16, false))),
        (F16, 1, [256; 2], 48, Some((128, true))),
        (BF16, 24, [192, 128], 7, Some((32, true))),
        (F32, 3, [96; 2], 256, Some((48, false))),
    ] {
        let scene = Scene { dtype, group, widths, keys: Paged(page), rotary, ..USUAL };
        scene.check(&mut cases, Each(1), &[300, 1, 97], 300)?;
    }
    Ok(())
}

pub(crate) fn a_few_tokens_agree() -> Outcome {
    let (mut cases, scene) =
        (Cases::new(2)?, Scene { keys: Paged(16), rotary: Some((32, false)), ..USUAL });
    scene.check(&mut cases, Each(3), &[3, 66, 500], 512)?;
    Scene { window: Some(70), ..scene }.check(&mut cases, Each(7), &[7, 66, 500], 512)?;
    scene.check(&mut cases, Packed(&[0, 1, 1, 14, 16], 20), &[300, 9, 13, 65], 300)
}

pub(crate) fn prefill_agrees_in_chunks<const WIDTH: usize>() -> Outcome {
    let mut cases = Cases::new(3)?;
    let rotary = (WIDTH != 128).then_some((WIDTH / 2, false));
    let scene = Scene { widths: [WIDTH; 2], group: 3, keys: Paged(16), rotary, ..USUAL };
    let starts = [0, 150, 151, 151, 194, 260];
    scene.check(&mut cases, Packed(&starts, 260), &[150, 200, 5, 171, 66], 208)?;
    Scene { window: Some(40), ..scene }.check(
        &mut cases,
        Packed(&starts, 270),
        &[150, 200, 5, 171, 66],
        208,
    )?;
    // A short chunk late in a long prompt is split over its keys.
    Scene { dtype: F16, key_heads: 1, keys: Dense, ..scene }.check(
        &mut cases,
        Each(50),
        &[1100],
        1100,
    )
}

pub(crate) fn masks_caps_and_windows_agree<const TOKENS: usize>() -> Outcome {
    let mut cases = Cases::new(4)?;
    for scene in [
        Scene { mask: Some(U8), is_causal: false, window: Some(33), ..USUAL },
        Scene { mask: Some(F16), soft_cap: Some(2.0), dtype: F16, keys: Paged(8), ..USUAL },
        Scene {
            mask: Some(F32),
            dtype: F32,
            widths: [32, 48],
            appends: false,
            is_causal: false,
            ..USUAL
        },
        Scene { soft_cap: Some(50.0), window: Some(1), ..USUAL },
    ] {
        scene.check(&mut cases, Each(TOKENS), &[150, 77], 160)?;
    }
    Ok(())
}

pub(crate) fn keys_need_no_cache() -> Outcome {
    let (mut cases, scene) =
        (Cases::new(5)?, Scene { keys: Uncached, appends: false, is_causal: false, ..USUAL });
    scene.check(&mut cases, Each(40), &[0; 2], 130)?;
    scene.check(&mut cases, Each(40), &[0; 2], 0)?;
    scene.check(&mut cases, Packed(&[2, 70, 71, 200], 205), &[0; 3], 205)
}

pub(crate) fn any_layout_agrees() -> Outcome {
    let mut cases = Cases::new(6)?;
    for (dtype, widths, tokens, rotary) in [
        (F16, [20, 7], 1, Some((5, false))),
        (BF16, [64, 64], 1, Some((32, true))),
        (F32, [1, 1], 30, None),
        (BF16, [40, 72], 30, Some((6, true))),
        (F32, [256, 256], 1, None),
    ] {
        let scene = Scene { dtype, widths, rotary, keys: Paged(5), is_awkward: true, ..USUAL };
        scene.check(&mut cases, Each(tokens), &[90, 31], 90)?;
    }
    Ok(())
}

pub(crate) fn indices_out_of_range_do_as_documented() -> Outcome {
    let mut cases = Cases::new(7)?;
    let lengths = [0, -1, 2, 97, 110, 1 << 32, i64::MIN, i64::MAX];
    for keys in [Dense, Paged(16)] {
        let scene =
            Scene { index: I64, keys, has_bad_pages: keys != Dense, widths: [32; 2], ..USUAL };
        scene.check(&mut cases, Each(1), &lengths, 96)?;
        scene.check(&mut cases, Each(20), &lengths, 96)?;
        scene.check(
            &mut cases,
            Packed(&[-5, 3, 9, 40, 60, 80, 90, 1 << 32, i64::MAX], 100),
            &lengths,
            96,
        )?;
    }
    Ok(())
}

/// Their results are unspecified, so only the memory around the tensors is checked.
pub(crate) fn starts_that_decrease_stay_in_bounds() -> Outcome {
    let mut cases = Cases::new(8)?;
    for tokens in [9, 300] {
        let starts = cases.of(I32, &[6], &[7.0, 2e9, 0.0, 250.0, -2e9, 5.0])?;
        let lengths = cases.of(I32, &[5], &[2e9, 40.0, 3.0])?;
        let (input, mut output) =
            (cases.any(F16, &[1, 2, tokens, 16])?, cases.any(F16, &[1, 2, tokens, 16])?);
        let (mut keys, mut values) =
            (cases.any(F16, &[5, 2, 40, 16])?, cases.any(F16, &[5, 2, 40, 16])?);
        CachedAttention::new(tensor!(lengths)).packed(tensor!(starts)).append_and_run(
            &cases.stream,
            [tensor!(input); 3],
            (tensor!(mut keys), tensor!(mut values)),
            tensor!(mut output),
        )?;
        for written in [keys, values, output] {
            let found = written.read(&cases.stream)?;
            assert!(
                found.iter().all(|it| it.abs() <= 4.1),
                "{written} has a number from elsewhere"
            );
        }
    }
    Ok(())
}

/// Replays of one step, each of which counts itself, against the same tokens as one prompt.
pub(crate) fn one_graph_serves_every_step() -> Outcome {
    const STEPS: usize = 150;
    let stream = Cases::new(0)?.stream;
    let mut generator = Generator::new(&stream, 9)?;
    let mut random = |shape: &[usize]| -> Outcome<TensorBuf> {
        let mut tensor = TensorBuf::alloc(&stream, Layout::contiguous(BF16, shape)?)?;
        generator.normal(&stream, &mut tensor.as_tensor_mut()?)?;
        Ok(tensor)
    };
    let (prompt, mut token) = (random(&[1, 12, STEPS, 64])?, random(&[1, 12, 1, 64])?);
    let (mut stepped, mut whole) = (random(&[2, 2, 512, 64])?, random(&[2, 2, 512, 64])?);
    let frequencies: Vec<_> = (0..32).map(|pair| 0.8f32.powi(pair)).collect();
    let frequencies = stream.upload_tensor(&frequencies, &[32])?;
    let step = |length: &TensorBuf, tokens: &TensorBuf, cache: &mut TensorBuf| {
        let [q, k, v] = tokens.split(1, [8, 2, 2])?;
        let [mut keys, mut values] = cache.as_tensor_mut()?.chunk(0)?;
        let (length, frequencies) = (length.as_tensor(), frequencies.as_tensor());
        let attention =
            CachedAttention::new(&length).causal(true).rotary(Rotary::new(&frequencies));
        attention.append_and_eval(&stream, [&q, &k, &v], (&mut keys, &mut values))
    };
    let expected = step(&stream.upload_tensor(&[STEPS as u32], &[1])?, &prompt, &mut whole)?;

    let mut length = stream.upload_tensor(&[0u32], &[1])?;
    let (graph, output) = stream.capture(|| {
        map(&stream, Expr::<u32>::previous() + 1, &mut length.as_tensor_mut()?)?;
        step(&length, &token, &mut stepped)
    })?;
    for position in 0..STEPS {
        cutwater_kernels::copy(
            &stream,
            &prompt.narrow(2, position, 1)?,
            &mut token.as_tensor_mut()?,
        )?;
        stream.replay(&graph)?;
        let found: Vec<bf16> = stream.download_tensor(&output)?;
        let expected: Vec<bf16> = stream.download_tensor(&expected.narrow(2, position, 1)?)?;
        let is_near = |(a, b): (&bf16, &bf16)| (a.to_f32() - b.to_f32()).abs() < 0.04;
        assert!(
            found.iter().zip(&expected).all(is_near),
            "step {position}: {found:?}, not {expected:?}"
        );
    }
    let [stepped, whole] =
        [&stepped, &whole].map(|cache| stream.download_tensor::<bf16>(&cache.narrow(2, 0, STEPS)?));
    assert!(stepped? == whole?, "the steps and the prompt left different caches");
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let of =
        |dtype, shape: &[usize]| TensorBuf::alloc(&cases.stream, Layout::contiguous(dtype, shape)?);
    let (queries, cache) = (of(F16, &[2, 6, 1, 8])?, of(F16, &[2, 3, 9, 8])?);
    let others = [of(I32, &[2])?, of(I32, &[3])?, of(F32, &[2])?, of(I32, &[3, 4])?];
    let [two, three, floats, table] = others.each_ref().map(TensorBuf::as_tensor);
    let usual = CachedAttention::new(&two);
    for (attention, kind, word) in [
        (CachedAttention::new(&three), InvalidArgument, "[2]"),
        (CachedAttention::new(&floats), Unsupported, "i32"),
        (CachedAttention::without_cache().page_table(&table), InvalidArgument, "length"),
        (usual.page_table(&table), InvalidArgument, "[2, pages per sequence]"),
        (usual.packed(&three), InvalidArgument, "a batch axis of 1"),
        (usual.mask(&floats), InvalidArgument, "[2, 6, 1, 9]"),
        (usual.mask(&two), Unsupported, "u8"),
        (usual.window(0), InvalidArgument, "window"),
        (usual.scale(f32::NAN), InvalidArgument, "scale"),
        (usual.soft_cap(0.0), InvalidArgument, "soft cap"),
    ] {
        assert_refused(attention.eval(&cases.stream, [&queries, &cache, &cache]), kind, &[word]);
    }
    for (keys, values, kind, word) in [
        (of(F16, &[2, 4, 9, 8])?, of(F16, &[2, 4, 9, 8])?, InvalidArgument, "divides"),
        (of(F16, &[2, 3, 9, 8])?, of(F16, &[2, 3, 8, 8])?, InvalidArgument, "[2, 3, 9, 8]"),
        (of(F16, &[1, 3, 9, 8])?, of(F16, &[1, 3, 9, 8])?, InvalidArgument, "[2, 3, 9, 8]"),
        (of(F16, &[2, 3, 9, 8])?, of(F16, &[2, 3, 9, 264])?, Unsupported, "256"),
        (of(BF16, &[2, 3, 9, 8])?, of(F16, &[2, 3, 9, 8])?, Unsupported, "bf16"),
    ] {
        assert_refused(usual.eval(&cases.stream, [&queries, &keys, &values]), kind, &[word]);
    }
    let (mut keys, mut values) = (of(F16, &[2, 3, 9, 8])?, of(F16, &[2, 3, 9, 8])?);
    let caches = (&mut keys.as_tensor_mut()?, &mut values.as_tensor_mut()?);
    assert_refused(
        usual.append(&cases.stream, [&queries.as_tensor(); 2], caches),
        InvalidArgument,
        &["[2, 3, 1, 8]"],
    );
    let one = of(F16, &[1])?;
    let endless = one.broadcast(&[1, 1, 1 << 27, 1])?;
    let outcome =
        CachedAttention::without_cache().eval(&cases.stream, [&endless; 3].map(|it| it as _));
    assert_refused(outcome, Unsupported, &["2^52"]);
    Ok(())
}
