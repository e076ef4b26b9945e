//! LIKE and ILIKE. A pattern is cut at its `%` signs, and each piece is matched as early as it can be, so there is no
//! backtracking.

use arrow::array::ArrayRef;
use freshet_types::{Interrupt, Result, bail, error};
use memchr::memmem::Finder;

use super::push_lower;
use crate::kernel::{Input, strict2};
use crate::params::*;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("~~", &[TEXT, TEXT], BOOL, |c| like::<&str>(c, Mode::Text, true)),
    Function::new("!~~", &[TEXT, TEXT], BOOL, |c| like::<&str>(c, Mode::Text, false)),
    Function::new("~~*", &[TEXT, TEXT], BOOL, |c| like::<&str>(c, Mode::Caseless, true)),
    Function::new("!~~*", &[TEXT, TEXT], BOOL, |c| like::<&str>(c, Mode::Caseless, false)),
    // The padding of char(n) takes part in a match.
    Function::new("~~", &[BPCHAR, TEXT], BOOL, |c| like::<&str>(c, Mode::Text, true)),
    Function::new("!~~", &[BPCHAR, TEXT], BOOL, |c| like::<&str>(c, Mode::Text, false)),
    Function::new("~~*", &[BPCHAR, TEXT], BOOL, |c| like::<&str>(c, Mode::Caseless, true)),
    Function::new("!~~*", &[BPCHAR, TEXT], BOOL, |c| like::<&str>(c, Mode::Caseless, false)),
    Function::new("~~", &[BYTEA, BYTEA], BOOL, |c| like::<&[u8]>(c, Mode::Bytes, true)),
    Function::new("!~~", &[BYTEA, BYTEA], BOOL, |c| like::<&[u8]>(c, Mode::Bytes, false)),
    Function::new("like_escape", &[TEXT, TEXT], TEXT, |c| strict2(c, with_backslashes)),
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Text,
    Caseless,
    Bytes,
}

fn like<'a, T: Input<'a> + AsRef<[u8]> + Copy>(call: &Call<'a>, mode: Mode, wanted: bool) -> Result<ArrayRef> {
    let (mut last, mut buffer) = (None::<(T, Pattern)>, Vec::new());
    strict2(call, |text: T, source: T| {
        last.take_if(|(known, _)| !call.args[1].is_constant && known.as_ref() != source.as_ref());
        let (_, pattern) =
            last.get_or_insert_with(|| (source, Pattern::new(fold(source.as_ref(), mode, &mut buffer), mode)));
        Ok(pattern.matches(fold(text.as_ref(), mode, &mut buffer), &call.context.interrupt)? == wanted)
    })
}

fn fold<'a>(text: &'a [u8], mode: Mode, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if mode != Mode::Caseless {
        return text;
    }
    buffer.clear();
    push_lower(buffer, str::from_utf8(text).unwrap_or_default());
    buffer
}

/// What lies between two `%` signs.
struct Piece {
    /// `None` is `_`.
    atoms: Vec<Option<u8>>,
    /// Finds the bytes before the first `_`.
    finder: Finder<'static>,
}

struct Pattern {
    /// Never empty.
    pieces: Vec<Piece>,
    is_text: bool,
    has_dangling_escape: bool,
}

impl Pattern {
    fn new(source: &[u8], mode: Mode) -> Self {
        let piece = |atoms: Vec<Option<u8>>| {
            let prefix: Vec<u8> = atoms.iter().map_while(|&atom| atom).collect();
            Piece { finder: Finder::new(&prefix).into_owned(), atoms }
        };
        let (mut pieces, mut atoms, mut is_escaped) = (Vec::new(), Vec::new(), false);
        for &byte in source {
            match byte {
                _ if std::mem::take(&mut is_escaped) => atoms.push(Some(byte)),
                b'\\' => is_escaped = true,
                b'%' if atoms.is_empty() && !pieces.is_empty() => {}
                b'%' => pieces.push(piece(std::mem::take(&mut atoms))),
                b'_' => atoms.push(None),
                _ => atoms.push(Some(byte)),
            }
        }
        // A dangling escape is an error only for text that gets as far as it.
        if is_escaped {
            atoms.push(None);
            pieces.push(piece(std::mem::take(&mut atoms)));
        }
        pieces.push(piece(atoms));
        Self { pieces, is_text: mode != Mode::Bytes, has_dangling_escape: is_escaped }
    }

    fn matches(&self, text: &[u8], interrupt: &Interrupt) -> Result<bool> {
        let is_match = match &self.pieces[..] {
            [first, middle @ .., last] => {
                let mut rest = self.strip_start(first, text).and_then(|rest| self.strip_end(last, rest));
                for piece in middle {
                    let Some(text) = rest else { break };
                    rest = self.skip_past(piece, text, interrupt)?;
                }
                rest.is_some()
            }
            pieces => pieces.iter().all(|only| self.strip_start(only, text).is_some_and(<[u8]>::is_empty)),
        };
        if is_match && self.has_dangling_escape {
            bail!(INVALID_ESCAPE_SEQUENCE, "LIKE pattern must not end with escape character");
        }
        Ok(is_match)
    }

    /// Whether the byte continues a character.
    fn is_inner(&self, byte: u8) -> bool {
        self.is_text && byte & 0xc0 == 0x80
    }

    fn skip_character<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        let rest = text.get(1..)?;
        Some(&rest[rest.iter().take_while(|&&byte| self.is_inner(byte)).count()..])
    }

    fn strip_start<'t>(&self, piece: &Piece, text: &'t [u8]) -> Option<&'t [u8]> {
        let prefix = piece.finder.needle();
        piece.atoms[prefix.len()..].iter().try_fold(text.strip_prefix(prefix)?, |rest, atom| match atom {
            Some(byte) => rest.strip_prefix(&[*byte]),
            None => self.skip_character(rest),
        })
    }

    fn strip_end<'t>(&self, piece: &Piece, text: &'t [u8]) -> Option<&'t [u8]> {
        piece.atoms.iter().try_rfold(text, |rest, atom| match atom {
            Some(byte) => rest.strip_suffix(&[*byte]),
            None => rest.iter().rposition(|&byte| !self.is_inner(byte)).map(|start| &rest[..start]),
        })
    }

    /// Each try may read as much as the piece is long.
    fn skip_past<'t>(&self, piece: &Piece, mut text: &'t [u8], interrupt: &Interrupt) -> Result<Option<&'t [u8]>> {
        while let Some(start) = piece.finder.find(text) {
            if let Some(rest) = self.strip_start(piece, &text[start..]) {
                return Ok(Some(rest));
            }
            let Some(next) = self.skip_character(&text[start..]) else { break };
            text = next;
            interrupt.check()?;
        }
        Ok(None)
    }
}

pub(super) fn escape_character(escape: &str) -> Result<Option<char>> {
    if escape.chars().nth(1).is_some() {
        let error = error!(INVALID_ESCAPE_SEQUENCE, "invalid escape string");
        return Err(error.with_hint("Escape string must be empty or one character."));
    }
    Ok(escape.chars().next())
}

/// Rewrites a pattern so that its escape character is the backslash.
fn with_backslashes(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut out, mut is_escaped) = (escape_character(escape)?, String::new(), false);
    for character in pattern.chars() {
        match character {
            _ if std::mem::take(&mut is_escaped) => out.push(character),
            _ if Some(character) == escape => {
                is_escaped = true;
                out.push('\\');
            }
            '\\' => out += r"\\",
            _ => out.push(character),
        }
    }
    Ok(out)
}
