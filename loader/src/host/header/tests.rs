//! The check of file headers, on the smallest libraries that have all it reads.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{Version, machine::NcclBuild};

const LINUX: Platform = Platform { os: Os::Linux, arch: "x86_64" };
const WINDOWS: Platform = Platform { os: Os::Windows, arch: "x86_64" };

/// A file of 1024 bytes with these little-endian `(offset, width, value)` fields and texts.
fn image(fields: &[(usize, usize, u64)], texts: &[(usize, &str)]) -> Vec<u8> {
    let mut bytes = vec![0; 1024];
    for &(offset, width, value) in fields {
        bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    for &(offset, text) in texts {
        bytes[offset..][..text.len()].copy_from_slice(text.as_bytes());
    }
    bytes
}

/// Its one segment is mapped at 0x1000, so that addresses differ from offsets.
fn elf(machine: u64, constant: &str) -> Vec<u8> {
    let header = [(16, 2, 3), (18, 2, machine), (32, 8, 64), (54, 2, 56), (56, 2, 2)];
    let load = [(64, 4, 1), (80, 8, 0x1000), (96, 8, 1024)];
    let dynamic = [(120, 4, 2), (128, 8, 256), (152, 8, 80)];
    let tags = [(5, 0x1200), (14, 1), (1, 32), (29, 64)].into_iter().zip((256..).step_by(16));
    let entries: Vec<_> =
        tags.flat_map(|((tag, value), at)| [(at, 8, tag), (at + 8, 8, value)]).collect();
    let texts = [
        (0, "\x7fELF\x02\x01\x01"),
        (513, "libcublas.so.12"),
        (544, "libcublasLt.so.12"),
        (576, "$ORIGIN:/opt/lib"),
        (700, constant),
    ];
    image(&[&header[..], &load, &dynamic, &entries].concat(), &texts)
}

/// With two sections after the empty first: the names of sections, and `constants`.
fn nccl(constants: &str) -> Vec<u8> {
    let table = [(40, 8, 832), (58, 2, 64), (60, 2, 3), (62, 2, 1)];
    let names = [(900, 4, 3), (920, 8, 600), (928, 8, 16)];
    let rodata = [(960, 4, 1), (964, 4, 1), (984, 8, 700), (992, 8, 128)];
    let sections = image(&[&table[..], &names, &rodata].concat(), &[(601, ".rodata")]);
    let mut bytes: Vec<_> = elf(62, constants).iter().zip(sections).map(|(a, b)| a | b).collect();
    bytes[513..][..13].copy_from_slice(b"libnccl.so.2\0");
    bytes
}

fn dll(machine: u64, magic: u64) -> Vec<u8> {
    let headers = [(60, 4, 64), (68, 2, machine), (70, 2, 1), (84, 2, 240), (88, 2, magic)];
    let directories = [(196, 4, 16), (208, 4, 0x1000), (212, 4, 40)];
    let section = [(336, 4, 512), (340, 4, 0x1000), (344, 4, 512), (348, 4, 512)];
    let import = [(524, 4, 0x1100)];
    let texts = [(0, "MZ"), (64, "PE"), (768, "cublasLt64_12.dll")];
    image(&[&headers[..], &directories, &section, &import].concat(), &texts)
}

fn both() -> [(Vec<u8>, Platform); 2] {
    [(elf(62, ""), LINUX), (dll(0x8664, 0x20b), WINDOWS)]
}

fn check(bytes: &[u8], platform: Platform) -> Result<Header, Refusal> {
    read(&object::ReadCache::new(std::io::Cursor::new(bytes)), platform)
}

#[test]
fn names_and_needs_are_read() {
    let [linux, windows] = both().map(|(bytes, platform)| check(&bytes, platform).unwrap());
    assert_eq!(linux.soname.as_deref(), Some("libcublas.so.12"));
    assert_eq!(linux.needs, ["libcublasLt.so.12"]);
    assert_eq!(linux.run_path, ["$ORIGIN", "/opt/lib"]);
    assert_eq!(windows.needs, ["cublasLt64_12.dll"]);
}

#[test]
fn a_file_cut_at_any_byte_is_truncated() {
    for (bytes, platform) in both() {
        assert_eq!(check(&[], platform), Err(Refusal::Empty));
        for length in 2..bytes.len() {
            assert_eq!(check(&bytes[..length], platform), Err(Refusal::Truncated(length as u64)));
        }
    }
}

#[test]
fn other_processors_are_named() {
    let mut elf32 = elf(3, "");
    elf32[4] = 1;
    let foreign = [
        (elf(183, ""), LINUX, "aarch64"),
        (elf(21, ""), LINUX, "another processor"),
        (elf32, LINUX, "32-bit"),
        (dll(0xaa64, 0x20b), WINDOWS, "aarch64"),
        (dll(0x14c, 0x10b), WINDOWS, "32-bit"),
    ];
    for (bytes, platform, name) in foreign {
        let expected = Refusal::ForeignArchitecture(format!("{name}; this program is x86_64"));
        assert_eq!(check(&bytes, platform), Err(expected));
    }
    assert!(check(&elf(183, ""), Platform { arch: "aarch64", ..LINUX }).is_ok());
}

#[test]
fn text_and_half_written_files_are_not_libraries() {
    let mut zeroed = elf(62, "");
    zeroed[200..].fill(0);
    for bytes in [b"INPUT(libcuda.so.1)".to_vec(), dll(0x8664, 0x20b), zeroed] {
        assert_eq!(check(&bytes, LINUX), Err(Refusal::NotALibrary));
    }
    assert_eq!(check(&elf(62, ""), WINDOWS), Err(Refusal::NotALibrary));
}

#[test]
fn a_stub_that_would_print_is_known_without_being_called() {
    assert_eq!(check(&elf(62, STUB_NOTICE), LINUX), Err(Refusal::Stub));
}

#[test]
fn the_banner_of_nccl_gives_its_version_and_its_cuda() {
    let build = |constants| check(&nccl(constants), LINUX).unwrap().nccl;
    let expected = NcclBuild { version: Version::new(2, 28, 9), cuda: Version::new(13, 0, 0) };
    for banner in [
        "NCCL version 2.28.9+cuda13.0",
        "NCCL version %s\0NCCL version 2.28.9 compiled\0%sNCCL version 2.28.9a1+cuda13.0\n",
    ] {
        assert_eq!(build(banner), Some(expected), "{banner}");
    }
    for other in ["", "NCCL version +cuda", "NCCL version 2.28.9+cuda99999999999.0"] {
        assert_eq!(build(other), None, "{other}");
    }
}

#[test]
fn damage_to_the_sections_of_nccl_loses_its_banner_at_worst() {
    let mut random = StdRng::seed_from_u64(6);
    let mut lost = 0;
    for _ in 0..2000 {
        let mut bytes = nccl("NCCL version 2.28.9+cuda13.0");
        let (start, width) = (random.random_range(600..1016), random.random_range(1..9));
        bytes[start..][..width].fill(random.random());
        lost += usize::from(check(&bytes, LINUX).unwrap().nccl.is_none());
    }
    assert!((100..1900).contains(&lost), "{lost}");
}

#[test]
fn random_damage_gives_a_verdict_and_never_a_panic() {
    let mut random = StdRng::seed_from_u64(5);
    for (original, platform) in both() {
        let mut refused = 0;
        for _ in 0..2000 {
            let mut bytes = original.clone();
            for _ in 0..4 {
                let (start, width) = (random.random_range(0..600), random.random_range(1..9));
                bytes[start..][..width].fill(if random.random() { 0xff } else { random.random() });
            }
            refused += usize::from(check(&bytes, platform).is_err());
        }
        assert!((100..1900).contains(&refused), "{refused}");
    }
}
