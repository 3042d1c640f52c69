//! Sizes, alignments and byte order. The expected values are those of nvcc 13.

use cutwater_nvrtc::Target;
use cutwater_testing::{Outcome, tests};

use crate::{
    AMPERE, Folder, SHOW_VALUE,
    support::{Group, program},
    value,
};

pub(crate) const TESTS: Group<'_> = (
    &[],
    tests![
        an_attribute_after_the_closing_brace_counts,
        a_header_keeps_its_includes_and_lines_when_attributes_move,
        an_attribute_that_cannot_be_moved_gets_a_warning,
        the_byte_order_is_little_endian,
    ],
);

/// The size of `S` in hundreds, plus its alignment, and the log.
#[track_caller]
fn layout(definition: &str) -> (u32, String) {
    let source = format!("{definition}\n#define VALUE sizeof(S) * 100 + alignof(S){SHOW_VALUE}");
    (value(&program(&source)), program(source).compile(Target::Ptx(AMPERE)).unwrap().log().into())
}

fn an_attribute_after_the_closing_brace_counts() -> Outcome {
    for (definition, expected) in [
        ("typedef struct { unsigned char a; uint16_t b; } __attribute__((packed)) S;", 301),
        ("struct S { float x, y, z; } __attribute__((aligned(16)));", 1616),
        ("typedef struct { short x, y, z; } __align__(8) S;", 808),
        ("struct S { char a; int b; } __attribute__((__packed__, aligned(2)));", 602),
        ("struct S { char c; struct { char a; int b; } __attribute__((packed)) x; };", 601),
        ("enum S { a, b } __attribute__((packed));", 101),
        ("template <int N> struct V { char x[N]; } __align__(N + 1); using S = V<3>;", 404),
        ("#define PACKED __attribute__((packed))\nstruct S { char a; int b; } PACKED;", 501),
    ] {
        assert_eq!(layout(definition), (expected, String::new()), "{definition}");
    }
    Ok(())
}

fn a_header_keeps_its_includes_and_lines_when_attributes_move() -> Outcome {
    let folder = Folder::new();
    folder.write("first/packed.h", "#define PACKED __attribute__((packed))");
    folder.write("first/line.h", "\u{feff}constexpr int ONE = 1;");
    folder.write(
        "first/s.h",
        "#pragma once\n#include <packed.h>\nstruct S { char a; int b; }\nPACKED;\n#include \"line.h\"\n\
         constexpr int VALUE = sizeof(S) * 10 + __LINE__ + ONE;",
    );
    assert_eq!(value(&folder.program("#include <s.h>\n#include \"../first/s.h\"")), 57);
    Ok(())
}

fn an_attribute_that_cannot_be_moved_gets_a_warning() -> Outcome {
    let class = "struct C { short x; __device__ C() {} };";
    for (definition, followed, expected) in [
        (
            "#define ALIGN(n) __align__(n)\ntypedef struct { short x[3]; } ALIGN(8) S;",
            "#define ALIGN(n) __align__(n)\ntypedef struct ALIGN(8) { short x[3]; } S;",
            808,
        ),
        ("struct S { double a; int b; } __align__(4);", "struct S { double a; int b; };", 1608),
        (
            &*format!(
                "{class} struct S {{ char a; C b; char c; int d; }} __attribute__((packed));"
            ),
            &*format!(
                "{class} struct S {{ char a; C b; char c; int d __attribute__((packed)); }};"
            ),
            1002,
        ),
    ] {
        let (_, log) = layout(definition);
        assert!(log.contains("): warning: NVRTC ignores `packed` or an alignment"), "{log}");
        assert_eq!(layout(followed), (expected, String::new()), "{followed}");
    }
    // Moving these would spoil a layout that is right.
    assert_eq!(layout("struct S { double a; int b; } __align__(4);").0, 1608);
    assert_eq!(
        layout(&format!("{class} struct S {{ char a; C b; }} __attribute__((packed));")).0,
        402
    );
    Ok(())
}

fn the_byte_order_is_little_endian() -> Outcome {
    let source = "#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__\n#define VALUE 1\n\
                  #elif __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__\n#define VALUE 2\n#endif";
    let program = program([source, SHOW_VALUE].concat());
    assert_eq!(value(&program), 2);
    assert_eq!(value(&program.option("-D__BYTE_ORDER__=4321")), 1);
    Ok(())
}
