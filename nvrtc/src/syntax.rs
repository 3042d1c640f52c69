//! Recognises the syntax that nvcc takes and NVRTC's C++17 does not, from the errors that it causes.

const NO_EXPRESSION: &str = "expected an expression";

const CPP20: &str = "This is C++20, which needs NVRTC 12 or later and no older -std option. If you have \
                     that, pass -std=c++20 to see what else fails.";

/// Whether an error with this message might be gone in C++20.
pub(crate) fn may_be_cpp20(message: &str) -> bool {
    message == NO_EXPRESSION || is_cpp20(message)
}

fn is_cpp20(message: &str) -> bool {
    message.contains("C++20") || message == "structured binding cannot be captured"
}

/// For an error with this `message`, on a `line` of `file`.
pub(crate) fn remedy(message: &str, line: &str, file: &str) -> Option<&'static str> {
    let code = with_macros(line, file);
    let is_bare = message == NO_EXPRESSION;
    let is_template_lambda = message.contains("lambda body") && code.contains("]<");
    let is_array = message.starts_with("incomplete type") && code.contains("[];")
        || message.contains("size of an array must be greater") && code.contains("[0];");
    Some(if is_cpp20(message) || is_template_lambda || is_bare && has_designator(&code) {
        CPP20
    } else if is_bare && code.contains("?:") && !code.contains("?::") {
        "NVRTC lacks GNU's `a ?: b`. Write `a ? a : b`."
    } else if is_bare && operands_in_parentheses(&code).any(|it| it.starts_with('{')) {
        "NVRTC lacks GNU's statement expressions. For `({ ...; x; })`, write `[&] { ...; return x; }()`."
    } else if is_bare && operands_in_parentheses(&code).any(is_compound_literal) {
        "NVRTC lacks compound literals. For `(T){...}`, write `T{...}`."
    } else if is_array {
        "NVRTC lacks arrays with no length, or a length of 0. Give the member one element, and take \
         its `offsetof` where the code takes the struct's `sizeof`."
    } else if message.contains("must be a pointer to a complete object type") {
        "NVRTC has no arithmetic on `void*`. If the pointer is one, cast it to `char*` first."
    } else if message.contains("__COUNTER__") {
        "NVRTC lacks `__COUNTER__`. Take `__LINE__`, and put each use on a line of its own."
    } else {
        return None;
    })
}

/// `line`, then the definitions in `file` of the macros that it names, all without blanks.
fn with_macros(line: &str, file: &str) -> String {
    let file = file.replace("\\\r\n", "").replace("\\\n", "");
    let is_named = |definition: &&str| {
        let name = definition.trim_start().split(|it| !is_in_word(it)).next();
        line.split(|it| !is_in_word(it)).any(|word| !word.is_empty() && Some(word) == name)
    };
    let definitions = file.lines().filter_map(|it| it.trim_start().strip_prefix("#define"));
    let lines: Vec<_> = [line].into_iter().chain(definitions.filter(is_named)).collect();
    lines.join(";").split_whitespace().collect()
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// As in `{.x = 1}`, where the brace may be on an earlier line.
fn has_designator(code: &str) -> bool {
    code.split(['{', ','])
        .any(|it| it.strip_prefix('.').is_some_and(|it| it.starts_with(char::is_alphabetic)))
}

/// What follows each `(` that is not a call's.
fn operands_in_parentheses(code: &str) -> impl Iterator<Item = &str> {
    let is_call = |before: &str| before.ends_with(is_in_word) && !before.ends_with("return");
    code.match_indices('(')
        .filter(move |&(at, _)| !is_call(&code[..at]))
        .map(|(at, _)| &code[at + 1..])
}

fn is_compound_literal(operand: &str) -> bool {
    let rest = operand.trim_start_matches(|it| is_in_word(it) || ":<>[]".contains(it));
    rest.len() < operand.len() && rest.starts_with("){")
}
