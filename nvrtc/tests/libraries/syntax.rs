//! Syntax that nvcc takes in C++17, and NVRTC does not.

use cutwater_core::ErrorKind::CompileFailed;
use cutwater_nvrtc::{Cache, Program, Target};
use cutwater_testing::{Library, Outcome, assert_refused, tests};

use crate::{
    AMPERE, Folder, SHOW_VALUE, ptx,
    support::{Group, program},
    value,
};

pub(crate) const TESTS: Group<'_> =
    (&[], tests![cpp20_is_tried_unless_a_standard_is_named, each_remedy_for_gnu_syntax_works]);

fn kernel(body: &str) -> Program {
    program(format!("struct P {{ int a, b; }};\n__global__ void k(P* p, void* v) {{\n{body}\n}}"))
}

fn cpp20_is_tried_unless_a_standard_is_named() -> Outcome {
    let has_cpp20 = cutwater_loader::load(Library::Nvrtc)?.version().major >= 12;
    let (folder, target) = (Folder::new(), Target::Ptx(AMPERE));
    for body in [
        "*p = {.a = 1, .b = uint(77)};",
        "[&]<int N>() { p->a = N; }.template operator()<77>();",
        "auto [a, b] = P{70, 7}; p->a = [&] { return a + b; }();",
    ] {
        let cached = kernel(body).cache(Cache::Folder(folder.path("cache")));
        if has_cpp20 {
            assert!(ptx(cached.clone())?.contains("77"), "{body}");
        } else {
            assert_refused(cached.compile(target), CompileFailed, &["This is C++20"]);
        }
        let named = cached.option("-std=c++17");
        assert_refused(named.compile(target), CompileFailed, &["This is C++20"]);
    }
    let typo = kernel("*p = {.a = 1};\np->b = typo;").compile(target);
    assert_refused(typo, CompileFailed, &["expected an expression", "-std=c++20"]);
    assert_eq!(value(&program(["#define VALUE __cplusplus", SHOW_VALUE].concat())), 201_703);
    Ok(())
}

fn each_remedy_for_gnu_syntax_works() -> Outcome {
    let counter = "#define JOIN(a, b) a##b\n#define NEW(n) int JOIN(t, n) = 1;\n";
    for (body, remedy, followed) in [
        ("*p = (P){1, 2};", "`T{...}`", "*p = P{1, 2};"),
        ("p->a = p->b ?: 3;", "`a ? a : b`", "p->a = p->b ? p->b : 3;"),
        (
            "#define SQUARE(x) \\\n ({ int y = x; y * y; })\np->a = SQUARE(p->b);",
            "return x; }()",
            "#define SQUARE(x) [&] { int y = x; return y * y; }()\np->a = SQUARE(p->b);",
        ),
        ("struct Z { int n, x[]; };", "one element", "struct Z { int n, x[1]; };"),
        ("struct Z { int n, x[0]; };", "one element", "struct Z { int n, x[1]; };"),
        ("*(int*)(v + 4) = 1;", "`char*`", "*(int*)((char*)v + 4) = 1;"),
        (
            &format!("{counter}NEW(__COUNTER__) NEW(__COUNTER__)"),
            "`__LINE__`",
            &format!("{counter}NEW(__LINE__)\nNEW(__LINE__)"),
        ),
    ] {
        assert_refused(kernel(body).compile(Target::Ptx(AMPERE)), CompileFailed, &[remedy]);
        ptx(kernel(followed))?;
    }
    let typo = ptx(kernel("if (p) { p->a = ; }")).unwrap_err().to_string();
    assert!(!typo.contains("NVRTC lacks"), "{typo}");
    Ok(())
}
