//! Measures how deeply NVRTC may have to recurse where no brackets show it, as in `!!!x`, `a = b = c`
//! or a row of `else if`.
//!
//! A *chain* is the operators and keywords of one statement, with those of the statements and
//! expressions that enclose it.

use std::{collections::HashMap, mem};

#[derive(Default)]
pub(super) struct Chain<'a> {
    length: usize,
    /// The length before the last `;` or `}`, which an `else` takes up again.
    ended: usize,
    open: Vec<Bracket>,
    last: Token,
    directive: Option<Directive<'a>>,
    macros: HashMap<&'a [u8], Macro>,
    pub(super) longest: usize,
}

/// Enough of the last token to tell calls that stand side by side, as in `X(1) X(2)`. Those are
/// macros, mostly a table's rows, and do not nest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Token {
    Closing,
    NameAfterClosing,
    #[default]
    Other,
}

struct Bracket {
    /// The chain's length where it opened.
    length: usize,
    /// In braces, the commas since the last `;`. They are a list's, unless another `;` follows them.
    commas: Option<usize>,
}

struct Directive<'a> {
    /// The macro that it defines, or nothing.
    name: &'a [u8],
    /// The chain's length and the number of open brackets before it.
    interrupted: (usize, usize),
    ends_statement: bool,
    uses_macros: bool,
}

/// What a use of a macro does to the chain.
#[derive(Clone, Copy)]
struct Macro {
    ends_statement: bool,
    /// Of what it leaves unfinished.
    length: usize,
}

impl<'a> Chain<'a> {
    fn grow(&mut self, by: usize) {
        self.length = self.length.saturating_add(by);
        // A macro that is built from others may be huge, and matters only where it is used.
        if !self.directive.as_ref().is_some_and(|it| it.uses_macros && !it.name.is_empty()) {
            self.longest = self.longest.max(self.length);
        }
    }

    pub(super) fn word(&mut self, word: &[u8]) {
        // A macro that this file defines may stand for one of these.
        let follows_closing = self.last == Token::Closing
            && !matches!(word, b"if" | b"for" | b"while" | b"switch")
            && !self.macros.contains_key(word);
        self.last = if follows_closing { Token::NameAfterClosing } else { Token::Other };
        match word {
            b"else" => self.length = self.length.max(self.ended),
            b"do" | b"new" | b"delete" | b"sizeof" | b"not" | b"compl" | b"throw" => self.grow(1),
            b"and" | b"or" | b"xor" | b"bitand" | b"bitor" => self.grow(1),
            b"not_eq" | b"and_eq" | b"or_eq" | b"xor_eq" => self.grow(1),
            _ => {
                let Some(&Macro { ends_statement, length }) = self.macros.get(word) else { return };
                if let Some(directive) = &mut self.directive {
                    directive.uses_macros = true;
                }
                if ends_statement {
                    self.end_statement();
                }
                self.grow(length);
            }
        }
    }

    pub(super) fn sign(&mut self, sign: u8) {
        let is_next_call = sign == b'(' && self.last == Token::NameAfterClosing;
        if !sign.is_ascii_whitespace() {
            self.last = if sign == b')' { Token::Closing } else { Token::Other };
        }
        match sign {
            b'(' | b'[' | b'{' => {
                self.grow(usize::from(!is_next_call));
                self.open
                    .push(Bracket { length: self.length, commas: (sign == b'{').then_some(0) });
            }
            b')' | b']' | b'}' => {
                self.length = self.open.pop().map_or(self.length, |bracket| bracket.length);
                if sign == b'}' {
                    self.end_statement();
                }
            }
            b',' => match self.open.last_mut() {
                Some(Bracket { commas: None, .. }) => self.grow(1),
                Some(Bracket { commas: Some(commas), .. }) => {
                    *commas += 1;
                    self.end_statement();
                }
                None => self.end_statement(),
            },
            b';' => {
                let commas = self.open.last_mut().and_then(|bracket| bracket.commas.as_mut());
                let operators = commas.map_or(0, mem::take);
                self.grow(operators);
                self.end_statement();
            }
            b'\n' => self.end_directive(),
            b'!' | b'~' | b'+' | b'-' | b'*' | b'/' | b'%' | b'&' | b'|' | b'^' | b'<' | b'>'
            | b'=' | b'?' | b':' | b'.' => self.grow(1),
            _ => {}
        }
    }

    fn end_statement(&mut self) {
        if let Some(directive) = &mut self.directive {
            directive.ends_statement = true;
        }
        self.ended = self.length;
        self.length = self.open.last().map_or(0, |bracket| bracket.length);
    }

    /// `name` is empty unless the directive is a `#define`.
    pub(super) fn start_directive(&mut self, name: &'a [u8]) {
        if self.directive.is_none() {
            let interrupted = (self.length, self.open.len());
            self.directive =
                Some(Directive { name, interrupted, ends_statement: false, uses_macros: false });
            self.open.push(Bracket { length: 0, commas: Some(0) });
            self.length = 0;
        }
    }

    fn end_directive(&mut self) {
        if let Some(Directive { name, interrupted: (length, depth), ends_statement, .. }) =
            self.directive.take()
        {
            if !name.is_empty() {
                self.macros.insert(name, Macro { ends_statement, length: self.length });
            }
            self.open.truncate(depth);
            self.length = length;
        }
    }
}
