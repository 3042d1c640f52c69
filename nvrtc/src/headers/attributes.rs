//! Gives a struct the layout that nvcc does when `packed` or an alignment follows its closing brace.
//!
//! NVRTC ignores an attribute there, at times with no warning. It obeys one that follows the word
//! `struct`, so the attribute is moved to that place. Lines keep their numbers.

use std::{collections::HashMap, ops::Range};

use super::scan::{self, Token};

const KEYWORDS: [&[u8]; 4] = [b"struct", b"class", b"union", b"enum"];
const ATTRIBUTES: [&[u8]; 3] = [b"__attribute__", b"__attribute", b"__align__"];
const PACKED: [&[u8]; 2] = [b"packed", b"__packed__"];
const ALIGNED: [&[u8]; 3] = [b"aligned", b"__aligned__", b"__align__"];

/// Each also with digits or `_t` after it, as in `float4` and `uint8_t`.
const NUMBERS: &str =
    "bool char double float int long short signed size uchar uint ulong unsigned ushort";

/// The most tokens in a struct's head, an attribute or a macro for one. It keeps the time linear.
const MOST_TOKENS: usize = 256;

/// The macros that stand for such attributes, and whether each packs.
#[derive(Default)]
pub(super) struct Macros(HashMap<Vec<u8>, bool>);

/// The attributes after one closing brace.
pub(super) struct Trailing {
    pub(super) span: Range<usize>,
    /// The end of the word `struct`, and what to write there. `None` if they cannot be moved.
    pub(super) moved: Option<(usize, Vec<u8>)>,
}

impl Macros {
    pub(super) fn learn(&mut self, text: &[u8]) {
        if !may_have_attributes(text) {
            return;
        }
        for line in scan::tokens(text).split(|token| token.text == b"\n") {
            let [hash, define, name, rest @ ..] = line else { continue };
            if hash.text == b"#" && define.text == b"define" {
                let body = &rest[group(rest)..];
                if let Some((_, packs)) = self.run(body).filter(|&(length, _)| length == body.len())
                {
                    *self.0.entry(name.text.into()).or_default() |= packs;
                }
            }
        }
    }

    /// The number of tokens in the attributes that start `tokens`, and whether they pack. `None` if
    /// they leave the layout alone.
    fn run(&self, tokens: &[Token<'_>]) -> Option<(usize, bool)> {
        let mut length = 0;
        while let [first, rest @ ..] = &tokens[length..]
            && (ATTRIBUTES.contains(&first.text) || self.0.contains_key(first.text))
        {
            length += 1 + group(rest);
        }
        let words = || tokens[..length].iter().map(|token| token.text);
        let packs = words().any(|it| PACKED.contains(&it) || self.0.get(it) == Some(&true));
        let aligns = words().any(|it| ALIGNED.contains(&it) || self.0.contains_key(it));
        (packs || aligns).then_some((length, packs))
    }

    /// In the order of their closing braces.
    pub(super) fn trailing(&self, text: &[u8]) -> Vec<Trailing> {
        if self.0.is_empty() && !may_have_attributes(text) {
            return Vec::new();
        }
        let (tokens, branches) = without_line_ends(scan::tokens(text));
        let (mut found, mut open, mut heads) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, token) in tokens.iter().enumerate() {
            let rest = &tokens[index + 1..];
            if KEYWORDS.contains(&token.text) {
                // In `enum class`, the second word replaces the first.
                heads.extend(head(rest).map(|length| (index + 1 + length, index)));
            } else if token.text == b"{" {
                open.push((heads.remove(&index), branches[index]));
            } else if token.text == b"}"
                && let Some((Some(keyword), branch)) = open.pop()
                && let Some((length, packs)) = self.run(rest)
            {
                let run = &rest[..length];
                // Across the branches of an `#if`, braces need not pair as they seem to.
                let is_paired = branch == branches[index] && branch == branches[index + length];
                let is_enum =
                    tokens[keyword.saturating_sub(1)..=keyword].iter().any(|it| it.text == b"enum");
                let spelled = if packs {
                    (is_enum || holds_only_numbers(&tokens[keyword..index])).then(|| spell(run))
                } else {
                    as_alignas(run)
                };
                found.push(Trailing {
                    span: run[0].start..run[length - 1].end(),
                    moved: spelled
                        .filter(|_| is_paired)
                        .map(|it| (tokens[keyword].end(), [&it, &b" "[..]].concat())),
                });
            }
        }
        found
    }
}

fn may_have_attributes(text: &[u8]) -> bool {
    ATTRIBUTES.iter().any(|word| memchr::memmem::find(text, word).is_some())
}

/// Also gives each token the number of the `#if` branch or the directive that it is in.
fn without_line_ends(tokens: Vec<Token<'_>>) -> (Vec<Token<'_>>, Vec<usize>) {
    let (mut kept, mut branches, mut stack) = (Vec::new(), Vec::new(), Vec::new());
    for (number, line) in (1..).zip(tokens.split(|token| token.text == b"\n")) {
        let mut branch = stack.last().copied().unwrap_or(0);
        if let [hash, word, ..] = line
            && hash.text == b"#"
        {
            if word.text.starts_with(b"el") || word.text == b"endif" {
                stack.pop();
            }
            if word.text.starts_with(b"el") || word.text.starts_with(b"if") {
                stack.push(number);
            }
            branch = usize::MAX - number;
        }
        kept.extend(line);
        branches.resize(kept.len(), branch);
    }
    (kept, branches)
}

/// The number of tokens in the parentheses that start `tokens`, or 0.
fn group(tokens: &[Token<'_>]) -> usize {
    let mut depth = 0;
    let end = tokens.iter().take(MOST_TOKENS).position(|token| {
        depth += i32::from(token.text == b"(") - i32::from(token.text == b")");
        depth <= 0
    });
    end.filter(|&end| end > 0).map_or(0, |end| end + 1)
}

/// The number of tokens before the brace, if those that follow `struct` start its definition.
fn head(tokens: &[Token<'_>]) -> Option<usize> {
    let mut at = 0;
    while let [word, rest @ ..] = &tokens[at..]
        && word.is_word()
        && group(rest) > 0
    {
        at += 1 + group(rest);
    }
    // Template arguments and base classes may hold nearly anything.
    let (mut angles, mut has_bases) = (0, false);
    for (index, token) in tokens.iter().enumerate().skip(at).take(MOST_TOKENS) {
        match token.text {
            b"{" => return Some(index),
            b";" | b"}" => break,
            b":" => has_bases = true,
            b"<" => angles += 1,
            b">" if angles > 0 => angles -= 1,
            b"::" | b"##" => {}
            _ if token.is_word() || angles > 0 || has_bases => {}
            _ => break,
        }
    }
    None
}

/// Whether the `definition` of a struct shows that all members are plain numbers. NVRTC would also
/// pack a class such as `half`, which nvcc leaves aligned.
fn holds_only_numbers(definition: &[Token<'_>]) -> bool {
    let is_number = |word: &[u8]| {
        let word = word.strip_suffix(b"_t").unwrap_or(word);
        let digits = word.iter().rev().take_while(|it| it.is_ascii_digit()).count();
        NUMBERS.split(' ').any(|it| it.as_bytes() == &word[..word.len() - digits])
    };
    let mut parts = definition.split_inclusive(|token| matches!(token.text, b";" | b"{"));
    parts.all(|part| {
        let has = |sign: &[u8]| part.iter().any(|token| token.text == sign);
        let mut words = part.iter().map(|token| token.text);
        match words.find(|it| !matches!(*it, b"const" | b"volatile" | b"std" | b"::")) {
            Some(b"}") => true,
            Some(word) if KEYWORDS.contains(&word) => has(b"{") && !has(b":"),
            word => word.is_some_and(is_number) && !has(b"=") && !has(b"{") && !has(b"#"),
        }
    })
}

/// On one line, with a space wherever the tokens were apart.
fn spell(tokens: &[Token<'_>]) -> Vec<u8> {
    let (mut text, mut end) = (Vec::new(), 0);
    for token in tokens {
        text.extend((token.start != end).then_some(b' '));
        text.extend(token.text);
        end = token.end();
    }
    text
}

/// NVRTC lets `aligned` lower an alignment, which nvcc does only together with `packed`. It refuses
/// an `alignas` that would, so that is written instead. `None` if a macro hides the number.
fn as_alignas(run: &[Token<'_>]) -> Option<Vec<u8>> {
    let rest = &run[run.iter().rposition(|token| ALIGNED.contains(&token.text))? + 1..];
    let number = if group(rest) == 0 { b"(16)".into() } else { spell(&rest[..group(rest)]) };
    Some([b" alignas", &number[..]].concat())
}

/// `text` with each attribute that can be moved in its new place.
pub(super) fn moved(text: &[u8], found: &[Trailing]) -> Vec<u8> {
    let (mut blanked, mut insertions) = (text.to_vec(), Vec::new());
    for Trailing { span, moved } in found {
        let Some(insertion) = moved else { continue };
        insertions.push(insertion);
        blanked[span.clone()]
            .iter_mut()
            .filter(|it| !b"\\\r\n".contains(it))
            .for_each(|it| *it = b' ');
    }
    insertions.sort();
    let (mut changed, mut copied) = (Vec::new(), 0);
    for (at, attribute) in insertions {
        changed.extend([&blanked[copied..*at], attribute].concat());
        copied = *at;
    }
    changed.extend(&blanked[copied..]);
    changed
}

/// How far [`moved`] shifts the byte at `offset`.
pub(super) fn growth_before(offset: usize, found: &[Trailing]) -> usize {
    let insertions = found.iter().filter_map(|it| it.moved.as_ref());
    insertions.filter(|(at, _)| *at <= offset).map(|(_, text)| text.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mend(text: &str) -> String {
        let mut macros = Macros::default();
        macros.learn(text.as_bytes());
        let text = moved(text.as_bytes(), &macros.trailing(text.as_bytes()));
        String::from_utf8(text).unwrap().split(' ').collect()
    }

    #[test]
    fn an_attribute_goes_to_its_own_struct() {
        for (text, expected) in [
            (
                "struct A { union {} __align__(8) u; }\n__attribute__((packed));",
                "struct__attribute__((packed))A{unionalignas(8){}u;}\n;",
            ),
            ("enum class E : int {} __attribute__((aligned));", "enumclassalignas(16)E:int{};"),
            (
                "#define D(n) struct n##_t {} \\\n__align__(n)",
                "#defineD(n)structalignas(n)n##_t{}\\\n",
            ),
        ] {
            assert_eq!(mend(text), expected);
        }
    }

    #[test]
    fn what_follows_another_brace_stays() {
        for text in [
            "template <class T> void f() {} __align__(16) __device__ int x;",
            "struct A f() {} __align__(16) __device__ int x;",
            "struct A<int> f() const {} __align__(16) __device__ int x;",
            "struct A {} x __align__(16); // struct B {} __align__(8)",
            "struct A {} __attribute__((unused)) x;",
            "#if X\nstruct A {\n#else\nstruct B {\n#endif\n} __align__(8);",
            "struct A {\n#if X\n}\n#endif\n__align__(8) struct",
        ] {
            assert_eq!(mend(text), text.replace(' ', ""));
        }
    }
}
