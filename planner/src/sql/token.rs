//! sqlparser's tokens, brought into line with PostgreSQL's.
//!
//! Afterwards there is no white space; unquoted words are in lower case; every string is a `SingleQuotedString`; and
//! every operator but `=` and `*` is a `CustomBinaryOperator`. A location no longer holds a line and a column: its
//! `line` is a byte of the text and its `column` a character, both counted from 1, so either is found at once.

use freshet_types::{Error, Result, bail, error};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, TokenizerError, Whitespace};

use super::keyword::{is_contextual, is_reserved};

/// PostgreSQL cuts longer names.
const MAX_NAME_BYTES: usize = 63;

/// The character at which `span` starts, counted from 1.
pub(crate) fn position(span: Span) -> usize {
    span.start.column as usize
}

/// Where `span` lies in the source.
pub(crate) fn bytes(span: Span) -> std::ops::Range<usize> {
    let byte = |location: Location| (location.line as usize).saturating_sub(1);
    byte(span.start)..byte(span.end)
}

pub(crate) fn too_complex() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
        .with_hint("The statement is nested too deeply, or chains too many operators.")
}

pub(super) fn text(source: &str, first: Span, last: Span) -> &str {
    source.get(bytes(first).start..bytes(last).end).unwrap_or_default()
}

pub(super) fn syntax_error(source: &str, at: Option<Span>) -> Error {
    match at {
        Some(span) => near("syntax error", text(source, span, span)).at(position(span)),
        None => error!(SYNTAX_ERROR, "syntax error at end of input").at(source.chars().count() + 1),
    }
}

fn near(what: &str, text: &str) -> Error {
    error!(SYNTAX_ERROR, "{what} at or near \"{text}\"")
}

pub(super) fn word(token: &Token) -> Option<&str> {
    match token {
        Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
        _ => None,
    }
}

pub(super) fn symbol(token: &Token) -> Option<&str> {
    Some(match token {
        Token::CustomBinaryOperator(operator) => operator,
        Token::Comma => ",",
        Token::LParen => "(",
        Token::RParen => ")",
        Token::LBracket => "[",
        Token::RBracket => "]",
        Token::Period => ".",
        Token::Colon => ":",
        Token::DoubleColon => "::",
        Token::Eq => "=",
        Token::Mul => "*",
        _ => return None,
    })
}

/// Turns lines and columns, asked for in order, into bytes and characters.
struct Locator<'a> {
    rest: std::str::Chars<'a>,
    from: Location,
    to: Location,
}

impl Locator<'_> {
    fn find(&mut self, wanted: Location) -> Location {
        while self.from < wanted
            && let Some(character) = self.rest.next()
        {
            self.from = match character {
                '\n' => Location::new(self.from.line + 1, 1),
                _ => Location::new(self.from.line, self.from.column + 1),
            };
            self.to = Location::new(self.to.line + character.len_utf8() as u64, self.to.column + 1);
        }
        self.to
    }
}

/// The tokens of a piece of `source` that has `before` characters before it.
pub(crate) fn tokenize(source: &str, piece: std::ops::Range<usize>, before: usize) -> Result<Vec<TokenWithSpan>> {
    let (start, piece) = (Location::new(piece.start as u64 + 1, before as u64 + 1), &source[piece]);
    let mut raw = Vec::new();
    let outcome = Tokenizer::new(&PostgreSqlDialect {}, piece).tokenize_with_location_into_buf(&mut raw);
    let mut locator = Locator { rest: piece.chars(), from: Location::new(1, 1), to: start };
    let mut tokens: Vec<TokenWithSpan> = Vec::with_capacity(raw.len() / 2 + 1);
    // Operator characters are gathered, then cut again by PostgreSQL's rule.
    let mut operators: Option<Span> = None;
    let mut is_on_new_line = false;
    for TokenWithSpan { token, span } in raw {
        let span = Span::new(locator.find(span.start), locator.find(span.end));
        let written = text(source, span, span);
        if !matches!(token, Token::Whitespace(_)) && written.bytes().all(is_operator_character) {
            operators = Some(Span::new(operators.map_or(span.start, |run| run.start), span.end));
            continue;
        }
        if let Some(run) = operators.take() {
            push_operators(source, run, &mut tokens);
        }
        match (token, tokens.last_mut()) {
            (Token::Whitespace(space), _) => {
                is_on_new_line |= matches!(space, Whitespace::Newline | Whitespace::SingleLineComment { .. });
                continue;
            }
            (
                Token::SingleQuotedString(more),
                Some(TokenWithSpan { token: Token::SingleQuotedString(text), span: all }),
            ) if is_on_new_line => {
                text.push_str(&more);
                all.end = span.end;
            }
            (Token::Word(_), Some(TokenWithSpan { token: Token::Number(..), span: number }))
                if number.end == span.start && !written.starts_with('"') =>
            {
                return Err(
                    near("trailing junk after numeric literal", text(source, *number, span)).at(position(*number))
                );
            }
            (Token::Word(_), _) if written.starts_with('"') && follows_unicode_prefix(source, span) => {
                return Err(Error::unsupported("a name with Unicode escapes").at(position(span)));
            }
            (token, _) => {
                let token = normalize(token, written).map_err(|error| error.at(position(span)))?;
                tokens.push(TokenWithSpan { token, span });
            }
        }
        is_on_new_line = false;
    }
    if let Some(run) = operators {
        push_operators(source, run, &mut tokens);
    }
    outcome.map_err(|error| unreadable(&error, locator.rest.as_str()).at(locator.to.column as usize))?;
    Ok(tokens)
}

fn follows_unicode_prefix(source: &str, span: Span) -> bool {
    let before = source.get(..(span.start.line as usize).saturating_sub(1)).unwrap_or_default();
    let rest = before.strip_suffix("U&").or(before.strip_suffix("u&"));
    rest.is_some_and(|rest| !rest.ends_with(|last: char| last.is_alphanumeric() || last == '_'))
}

/// The error for `rest`, at whose start no token could be read.
fn unreadable(error: &TokenizerError, rest: &str) -> Error {
    let has_code = rest.split('\\').skip(1).any(|escape| escape.starts_with(['x', 'u', 'U', '0', '2', '3']));
    if rest.starts_with(['e', 'E']) && has_code && rest.matches('\'').count() > 1 {
        return Error::unsupported("an escape that does not stand for one whole character");
    }
    let what = match rest.trim_start_matches(['e', 'E']).as_bytes() {
        [b'\'', ..] if error.message.starts_with("Unterminated") => "unterminated quoted string",
        [b'"', ..] => "unterminated quoted identifier",
        [b'$', ..] => "unterminated dollar-quoted string",
        [b'/', b'*', ..] => "unterminated /* comment",
        _ => "syntax error",
    };
    near(what, rest)
}

fn normalize(token: Token, written: &str) -> Result<Token> {
    Ok(match token {
        Token::Word(mut word) => {
            if word.value.is_empty() {
                return Err(near("zero-length delimited identifier", written));
            }
            word.value.truncate(word.value.floor_char_boundary(MAX_NAME_BYTES));
            if word.quote_style.is_none() {
                word.value.make_ascii_lowercase();
                if !is_reserved(&word.value) && !is_contextual(&word.value) {
                    word.keyword = Keyword::NoKeyword;
                }
            }
            Token::Word(word)
        }
        Token::Number(..) | Token::HexStringLiteral(_) if written.contains(['_', 'L']) || written.starts_with("0x") => {
            return Err(near("trailing junk after numeric literal", written));
        }
        Token::HexStringLiteral(_) | Token::SingleQuotedByteStringLiteral(_) => {
            return Err(Error::unsupported("a bit string"));
        }
        Token::EscapedStringLiteral(text) | Token::UnicodeStringLiteral(text) | Token::NationalStringLiteral(text) => {
            if text.contains('\0') {
                bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00");
            }
            Token::SingleQuotedString(text)
        }
        Token::Assignment => Token::RArrow,
        Token::DollarQuotedString(text) => Token::SingleQuotedString(text.value),
        Token::Placeholder(name) if name.len() < 2 || !name.bytes().skip(1).all(|byte| byte.is_ascii_digit()) => {
            return Err(near("syntax error", written));
        }
        other => other,
    })
}

fn is_operator_character(byte: u8) -> bool {
    b"+-*/<>=~!@#%^&|`?".contains(&byte)
}

/// An operator ends in `+` or `-` only if it has a character that no operator of standard SQL has: `>=-1` is `>= -1`.
fn push_operators(source: &str, run: Span, tokens: &mut Vec<TokenWithSpan>) {
    let all = text(source, run, run);
    let is_standard = !all.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']);
    let head = if is_standard { all.trim_end_matches(['+', '-']).len() } else { all.len() };
    let at = |offset: usize| Location::new(run.start.line + offset as u64, run.start.column + offset as u64);
    let mut start = 0;
    for end in head.max(1)..=all.len() {
        let token = match &all[start..end] {
            "=" => Token::Eq,
            "*" => Token::Mul,
            "=>" => Token::RArrow,
            "!=" => Token::CustomBinaryOperator("<>".to_owned()),
            other => Token::CustomBinaryOperator(other.to_owned()),
        };
        tokens.push(TokenWithSpan { token, span: Span::new(at(start), at(end)) });
        start = end;
    }
}
