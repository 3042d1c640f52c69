//! Lists the headers that a text names, without running the preprocessor.

use std::ops::Range;

use super::chain::Chain;

/// A header's name in an `#include` or a `__has_include`.
#[derive(Debug)]
pub(super) struct Mention {
    pub(super) name: String,
    pub(super) is_quoted: bool,
    /// False for a `__has_include`.
    pub(super) is_included: bool,
    /// Where the name is, with its delimiters.
    pub(super) span: Range<usize>,
}

/// An `#include` whose name comes from a macro.
#[derive(Debug)]
pub(super) struct Computed {
    /// The whole directive.
    pub(super) span: Range<usize>,
    /// What follows the word `include`.
    pub(super) tokens: Range<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub(super) mentions: Vec<Mention>,
    pub(super) computed: Vec<Computed>,
    /// Something is included whose name only the preprocessor can tell.
    pub(super) hides_names: bool,
    /// It uses `__DATE__` or `__TIME__`.
    pub(super) tells_time: bool,
    /// The deepest nesting of brackets.
    pub(super) depth: usize,
    /// The length of the longest [`Chain`], if that was measured.
    pub(super) longest_chain: usize,
}

pub(super) fn scan(text: &[u8], measures_chains: bool) -> Findings {
    let chain = measures_chains.then(Chain::default);
    let mut scanner = Scanner { text, at: 0, findings: Findings::default(), chain };
    let mut depth = 0usize;
    while let Some(byte) = scanner.next_token_start() {
        if is_in_word(byte) {
            scanner.after_word();
            continue;
        }
        let start = scanner.at;
        scanner.at += 1;
        match byte {
            b'#' => scanner.directive(start),
            b'%' if scanner.eat(b":") => scanner.directive(start),
            b'"' | b'\'' => scanner.skip_line_or_literal(byte),
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        scanner.findings.depth = scanner.findings.depth.max(depth);
        if let Some(chain) = &mut scanner.chain {
            chain.sign(byte);
        }
    }
    Findings { longest_chain: scanner.chain.map_or(0, |chain| chain.longest), ..scanner.findings }
}

/// A word, a number, a literal, a sign or the end of a line.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) start: usize,
    pub(super) text: &'a [u8],
}

impl Token<'_> {
    pub(super) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub(super) fn is_word(&self) -> bool {
        is_in_word(self.text[0])
    }
}

/// Each sign is a token by itself, but for `::` and `##`.
pub(super) fn tokens(text: &[u8]) -> Vec<Token<'_>> {
    let mut scanner = Scanner { text, at: 0, findings: Findings::default(), chain: None };
    let mut tokens = Vec::new();
    while let Some(byte) = scanner.next_token_start() {
        let start = scanner.at;
        if is_in_word(byte) {
            scanner.after_word();
        } else if !scanner.eat(b"::") && !scanner.eat(b"##") {
            scanner.at += 1;
            if b"\"'".contains(&byte) {
                scanner.skip_line_or_literal(byte);
            }
        }
        tokens.extend((byte != b'\r').then(|| Token { start, text: &text[start..scanner.at] }));
    }
    tokens
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    findings: Findings,
    chain: Option<Chain<'a>>,
}

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn eat(&mut self, start: &[u8]) -> bool {
        let is_there = self.rest().starts_with(start);
        self.at += if is_there { start.len() } else { 0 };
        is_there
    }

    fn eat_splice(&mut self) -> bool {
        self.eat(b"\\\n") || self.eat(b"\\\r\n")
    }

    fn skip_past(&mut self, end: &[u8]) {
        let found = memchr::memmem::find(self.rest(), end);
        self.at = found.map_or(self.text.len(), |offset| self.at + offset + end.len());
    }

    /// Skips blanks and comments, but not the end of a line.
    fn next_token_start(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\x0b' | b'\x0c' => self.at += 1,
                b'\\' if self.eat_splice() => {}
                b'/' if self.eat(b"/*") => self.skip_past(b"*/"),
                b'/' if self.eat(b"//") => self.skip_line_or_literal(b'\n'),
                byte => return Some(byte),
            }
        }
    }

    /// Stops after `quote`, or before the end of the line, since `#error don't` is allowed.
    fn skip_line_or_literal(&mut self, quote: u8) {
        while let Some(&byte) = self.text.get(self.at).filter(|&&byte| byte != b'\n') {
            if byte == b'\\' && (self.eat_splice() || quote != b'\n' && self.eat_escape(quote)) {
                continue;
            }
            self.at += 1;
            if byte == quote {
                return;
            }
        }
    }

    fn eat_escape(&mut self, quote: u8) -> bool {
        self.eat(b"\\\\") || self.eat(&[b'\\', quote])
    }

    /// An identifier, or a number with its digit separators.
    fn word(&mut self) -> &'a [u8] {
        let rest = self.rest();
        let is_number = rest.first().is_some_and(u8::is_ascii_digit);
        let length =
            rest.iter().take_while(|&&it| is_in_word(it) || is_number && it == b'\'').count();
        self.at += length;
        &rest[..length]
    }

    fn after_word(&mut self) {
        let word = self.word();
        if let Some(chain) = &mut self.chain {
            chain.word(word);
        }
        match word {
            b"__DATE__" | b"__TIME__" | b"__TIMESTAMP__" => self.findings.tells_time = true,
            b"R" | b"LR" | b"uR" | b"UR" | b"u8R" if self.eat(b"\"") => {
                // The language allows a delimiter of 16 characters.
                if let Some(length) = self.rest().iter().take(17).position(|&it| it == b'(') {
                    self.skip_past(&[b")", &self.rest()[..length], b"\""].concat());
                }
            }
            b"__has_include_next" => self.findings.hides_names = true,
            // Libraries wrap it in macros such as `_CCCL_HAS_INCLUDE`.
            word if (word == b"__has_include" || word.ends_with(b"_HAS_INCLUDE"))
                && self.next_token_start() == Some(b'(') =>
            {
                self.at += 1;
                self.header_name(false);
            }
            _ => {}
        }
    }

    /// `start` is where its `#` is.
    fn directive(&mut self, start: usize) {
        self.next_token_start();
        let mut defined: &[u8] = b"";
        match self.word() {
            b"include"
                if self.starts_line(start) && self.next_token_start().is_some_and(is_in_word) =>
            {
                self.findings.hides_names = true;
                let tokens = self.rest_of_line();
                self.findings.computed.push(Computed { span: start..tokens.end, tokens });
            }
            b"include" | b"import" => self.header_name(true),
            b"include_next" | b"embed" => self.findings.hides_names = true,
            // The name being defined is no use of it, even if it is `__has_include`.
            b"define" => {
                self.next_token_start();
                defined = self.word();
            }
            part if b"include".starts_with(part) && self.eat_splice() => {
                self.findings.hides_names = true;
            }
            _ => {}
        }
        if let Some(chain) = &mut self.chain {
            chain.start_directive(defined);
        }
    }

    /// Elsewhere a `#` may be the operator of a macro.
    fn starts_line(&self, at: usize) -> bool {
        let blanks = self.text[..at].iter().rev().take_while(|it| b" \t".contains(it)).count();
        let before = &self.text[..at - blanks];
        let is_spliced = before.ends_with(b"\\\n") || before.ends_with(b"\\\r\n");
        before.is_empty() || before.ends_with(b"*/") || before.ends_with(b"\n") && !is_spliced
    }

    /// Up to its last token, so without a comment at its end.
    fn rest_of_line(&mut self) -> Range<usize> {
        let mut tokens = self.at..self.at;
        while let Some(byte) = self.next_token_start().filter(|byte| !b"\r\n".contains(byte)) {
            self.at += 1;
            if byte == b'"' {
                self.skip_line_or_literal(byte);
            }
            tokens.end = self.at;
        }
        tokens
    }

    fn header_name(&mut self, is_included: bool) {
        match self.delimited_name() {
            Some((name, is_quoted)) => {
                let span = self.at..self.at + name.len() + 2;
                self.at = span.end;
                self.findings.mentions.push(Mention {
                    name: name.into(),
                    is_quoted,
                    is_included,
                    span,
                });
            }
            None => self.findings.hides_names = true,
        }
    }

    fn delimited_name(&mut self) -> Option<(&'a str, bool)> {
        let close = match self.next_token_start()? {
            b'"' => b'"',
            b'<' => b'>',
            _ => return None,
        };
        let inside = &self.rest()[1..];
        // No path is longer, and the bound keeps a line of unclosed names from taking square time.
        let length = inside.iter().take(4096).position(|&it| it == close || it == b'\n')?;
        let name = str::from_utf8(&inside[..length]).ok().filter(|_| inside[length] == close)?;
        Some((name, close == b'"'))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn names(text: &str) -> Vec<String> {
        scan(text.as_bytes(), true).mentions.into_iter().map(|mention| mention.name).collect()
    }

    #[test]
    fn every_spelling_of_an_include_is_found() {
        for text in [
            "#include \"a.h\"",
            "#include<a.h>",
            " \t# /* why */ include /* two\nlines */ <a.h> // note",
            "#include \\\r\n \"a.h\"\r\n",
            "%:include <a.h>",
            "#error don't\n#include <a.h>",
            "char q = '\"', *s = \"/*\\\"/*\"; // /*\n#include <a.h>\n/**/",
            "int n = 1'000; char* s = \"'/*\";\n#include <a.h>\n/**/",
            "auto s = R\"x()\" /*)x\";\n#include <a.h>\n/**/",
            "#define __has_include(x) 0\n#if defined(__has_include) && __has_include (<a.h>)",
        ] {
            assert_eq!(names(text), ["a.h"], "{text}");
            assert!(!scan(text.as_bytes(), true).hides_names, "{text}");
        }
    }

    #[test]
    fn comments_and_strings_include_nothing() {
        let text =
            "/*\n#include <a>\n*/ // \\\n#include <b>\nR\"(\n#include <c>\n)\" \"#include <d>\"";
        assert_eq!(names(text), [""; 0]);
    }

    #[test]
    fn names_that_cannot_be_read_are_reported() {
        for text in [
            "#include NAME",
            "#include_next <a.h>",
            "#inc\\\nlude <a.h>",
            "#include <a\\\n.h>",
            "#if __has_include(NAME)",
        ] {
            assert!(scan(text.as_bytes(), true).hides_names, "{text}");
        }
    }

    #[test]
    fn a_computed_include_is_found_without_its_comment() {
        let text = "#define S(include) \\\n #include x\n # include PATH(\"//\", \\\n b) // why\r\n";
        let [found] = &scan(text.as_bytes(), true).computed[..] else { panic!() };
        assert_eq!(&text[found.tokens.clone()], "PATH(\"//\", \\\n b)");
        assert_eq!(&text[found.span.start..found.tokens.start], "# include ");
    }

    #[test]
    fn a_chain_runs_through_one_statement() {
        let longest = |piece: &str| scan(piece.repeat(1000).as_bytes(), true).longest_chain;
        for piece in [
            "!",
            "(int)",
            "a ? b : ",
            "a = ",
            "if (a) { b; } else ",
            "if (a) ",
            "\n#define IF if\nIF (a) IF (a) ",
            "(int) f(a) + ",
            "sizeof ",
            "a xor ",
            "-\n#if 1\n",
        ] {
            assert!(longest(piece) >= 1000, "{piece}");
        }
        for piece in
            ["a = -b;", "-1.0, ", "void f() { a + b; }", "#define A (-1)\n", "\"!!\" ", "X(1)\r\n"]
        {
            assert!(longest(piece) < 10, "{piece}");
        }
        for (end, is_one_statement) in [("0; }", true), ("0 };", false)] {
            let text = format!("{{ {} {end}", "a, ".repeat(1000));
            assert_eq!(
                scan(text.as_bytes(), true).longest_chain >= 1000,
                is_one_statement,
                "{end}"
            );
        }
        for (first, code, expected) in [("!!", "C C x", 16), ("!!", "", 2), ("!!x;", "C C", 2)] {
            let text = format!("#define A {first}\n#define B A A\n#define C B B\n{code}");
            assert_eq!(scan(text.as_bytes(), true).longest_chain, expected, "{text}");
        }
    }

    #[test]
    fn any_text_gives_spans_that_hold_their_names() {
        let pieces = [
            "#include", "<", ">", "\"", "'", "R\"", "(", ")", "\\", "\n", "/*", "*/", "//", "é",
            "1",
        ];
        let (mut random, mut spans) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            let text: String =
                (0..12).map(|_| pieces[random.random_range(..pieces.len())]).collect();
            for Mention { name, span, .. } in scan(text.as_bytes(), true).mentions {
                assert_eq!(text[span.start + 1..span.end - 1], name);
                spans += 1;
            }
        }
        assert!(spans > 100, "{spans}");
    }
}
