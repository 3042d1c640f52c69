//! Compiled code on a real GPU.
#![allow(unsafe_code)]

mod support;

use std::{f32, f64, fs, process::ExitCode};

use cutwater_core::{ComputeCapability, Device, ErrorKind, Grid, Module, Scalar};
use cutwater_nvrtc::{Cache, Target};
use cutwater_testing::{Library, Need, Outcome, assert_refused, tests};
use support::program;

const SOURCE: &str =
    "extern \"C\" __global__ void architecture(unsigned* x) { *x = __CUDA_ARCH__; }";

fn main() -> ExitCode {
    let tests = tests![
        a_program_is_compiled_for_the_device_at_hand,
        ptx_for_an_older_gpu_runs,
        a_cubin_of_another_generation_is_refused,
        a_template_runs_by_its_name_expression,
        the_stand_ins_have_the_hosts_values,
        bits_are_counted_as_on_the_host,
        a_cached_image_runs,
    ];
    support::run(
        &[Need::Gpu, Need::Library(Library::Nvrtc)],
        &[(&[], tests), (&["cuda_fp16.h"], tests![halves_round_as_halves])],
    )
}

/// Runs a kernel that, in one thread, writes at most `count` values through its one pointer.
fn results<T: Scalar>(
    module: &Module,
    kernel: &str,
    count: usize,
) -> cutwater_core::Result<Vec<T>> {
    let stream = module.device().stream()?;
    let mut x = stream.zeros::<T>(count)?;
    // SAFETY: every kernel in this file is such a one.
    unsafe { stream.launch(&module.kernel(kernel)?, Grid::new([1; 3], [1; 3]), (&mut x,)) }?;
    stream.download(&x)
}

fn architecture(module: &Module) -> cutwater_core::Result<ComputeCapability> {
    let number = results::<u32>(module, "architecture", 1)?[0];
    Ok(ComputeCapability::new(number / 100, number / 10 % 10))
}

fn a_program_is_compiled_for_the_device_at_hand() -> Outcome {
    let gpu = Device::new(0)?;
    let compiled_for = architecture(&program(SOURCE).load(&gpu)?)?;
    match Target::for_device(&gpu)? {
        Target::Ptx(generation) => assert_eq!(compiled_for, generation),
        _ => assert_eq!(compiled_for, gpu.properties().compute_capability),
    }
    Ok(())
}

fn ptx_for_an_older_gpu_runs() -> Outcome {
    let gpu = Device::new(0)?;
    let older = gpu.properties().compute_capability.min(ComputeCapability::new(7, 5));
    assert_eq!(architecture(&program(SOURCE).compile(Target::Ptx(older))?.load(&gpu)?)?, older);
    Ok(())
}

fn a_cubin_of_another_generation_is_refused() -> Outcome {
    let gpu = Device::new(0)?;
    let (major, minor) =
        if gpu.properties().compute_capability.major == 8 { (7, 5) } else { (8, 0) };
    let foreign = program(SOURCE).compile(Target::Cubin(ComputeCapability::new(major, minor)))?;
    assert_refused(foreign.load(&gpu), ErrorKind::Unsupported, &["compute capability"]);
    Ok(())
}

/// The counts have one form for constants, and this one for the GPU.
fn bits_are_counted_as_on_the_host() -> Outcome {
    const BITS: u64 = 0x0000_0b30_0005_1200;
    let source = format!(
        "extern \"C\" __global__ void counts(unsigned* x) {{
            const unsigned long long wide = {BITS}ull + x[0];
            const unsigned narrow = wide;
            x[0] = __builtin_clz(narrow), x[1] = __builtin_ctz(narrow), x[2] = __builtin_popcount(narrow);
            x[3] = __builtin_clzll(wide), x[4] = __builtin_ctzll(wide << 30), x[5] = __builtin_popcountll(wide);
        }}"
    );
    let counts = results::<u32>(&program(&source).load(&Device::new(0)?)?, "counts", 6)?;
    let (narrow, shifted) = (BITS as u32, BITS << 30);
    assert_eq!(counts[..3], [narrow.leading_zeros(), narrow.trailing_zeros(), narrow.count_ones()]);
    assert_eq!(counts[3..], [BITS.leading_zeros(), shifted.trailing_zeros(), BITS.count_ones()]);
    Ok(())
}

fn a_template_runs_by_its_name_expression() -> Outcome {
    let gpu = Device::new(0)?;
    let compiled =
        program("template <class T, int N> __global__ void half_of(T* x) { *x = T(N) / 2; }")
            .instantiate("half_of<float, 7>")
            .instantiate("half_of<int, 9>")
            .compile(Target::for_device(&gpu)?)?;
    let module = compiled.load(&gpu)?;
    assert_eq!(results::<f32>(&module, compiled.linker_name("half_of<float, 7>")?, 1)?, [3.5]);
    assert_eq!(results::<i32>(&module, compiled.linker_name("half_of<int, 9>")?, 1)?, [4]);
    Ok(())
}

fn the_stand_ins_have_the_hosts_values() -> Outcome {
    let cases = [
        ("FLT_MAX", f32::MAX.into()),
        ("FLT_MIN", f32::MIN_POSITIVE.into()),
        ("FLT_EPSILON", f32::EPSILON.into()),
        ("FLT_TRUE_MIN", f32::from_bits(1).into()),
        ("DBL_MAX", f64::MAX),
        ("DBL_MIN", f64::MIN_POSITIVE),
        ("DBL_EPSILON", f64::EPSILON),
        ("-INFINITY", f64::NEG_INFINITY),
        ("HUGE_VAL", f64::INFINITY),
        ("std::isnan(x[0] + NAN)", 1.0),
        ("M_PI", f64::consts::PI),
        ("M_2_SQRTPI", f64::consts::FRAC_2_SQRT_PI),
        ("std::sqrt(x[0] / FLT_MAX * 2)", f64::consts::SQRT_2),
        ("INT64_MIN", i64::MIN as f64),
        ("UINT32_MAX", u32::MAX.into()),
        ("LONG_MAX", std::ffi::c_long::MAX as f64),
        ("offsetof(float4, w)", 12.0),
    ];
    let stores: String =
        cases.iter().enumerate().map(|(at, (code, _))| format!("x[{at}] = {code};\n")).collect();
    let includes =
        ["cfloat", "climits", "cmath", "cstddef", "cstdint"].map(|it| format!("#include <{it}>\n"));
    let source = format!(
        "{}extern \"C\" __global__ void values(double* x) {{\n{stores}}}",
        includes.concat()
    );
    let values = results::<f64>(&program(source).load(&Device::new(0)?)?, "values", cases.len())?;
    for ((code, expected), value) in cases.into_iter().zip(values) {
        assert_eq!(value, expected, "{code}");
    }
    Ok(())
}

fn halves_round_as_halves() -> Outcome {
    let source = r#"
        #include <stdint.h>
        #include <cuda_fp16.h>
        extern "C" __global__ void halves(uint16_t* x) {
            x[0] = __half_as_ushort(__float2half(x[0] + 2049.0f));
            x[1] = __half_as_ushort(__hadd(__float2half(x[1] + 1.5f), __float2half(0.25f)));
        }"#;
    // 2048, which is the even neighbour of 2049, and 1.75.
    assert_eq!(
        results::<u16>(&program(source).load(&Device::new(0)?)?, "halves", 2)?,
        [0x6800, 0x3f00]
    );
    Ok(())
}

fn a_cached_image_runs() -> Outcome {
    let (gpu, folder) = (Device::new(0)?, tempfile::tempdir()?);
    let cached = program("template <int N> __global__ void set(int* x) { *x = N; }")
        .instantiate("set<41>")
        .cache(Cache::Folder(folder.path().into()));
    let mut written = Vec::new();
    for _ in 0..2 {
        let compiled = cached.compile(Target::for_device(&gpu)?)?;
        assert_eq!(
            results::<i32>(&compiled.load(&gpu)?, compiled.linker_name("set<41>")?, 1)?,
            [41]
        );
        let shelf = fs::read_dir(folder.path().join("jit"))?.next().ok_or("no shelf")??;
        let entry = fs::read_dir(shelf.path())?.next().ok_or("no entry")??;
        written.push(entry.metadata()?.modified()?);
    }
    assert_eq!(written[0], written[1], "the second compile wrote the entry again");
    Ok(())
}
