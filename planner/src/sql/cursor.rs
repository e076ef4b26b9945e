//! Reads the tokens of one statement, left to right.
//!
//! Words are given in lower case, and match only words that are not quoted. `peek_*` looks, `eat_*` moves on if it
//! matches, and `expect_*` fails with 42601 if it does not. The last of these leave the cursor at the token at fault.

use std::sync::Arc;

use freshet_types::{ColumnType, Error, Result, bail};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::keyword::is_reserved;
use super::rewrite::{Mode, rewrite};
use super::{Data, Expression, Parsed, TypeName, dialect, token, type_name};
use crate::catalog::{Name, WrittenType, no_type};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    source: &'a str,
    tokens: &'a [TokenWithSpan],
    /// The token after the last, to be named in an error.
    terminator: Option<&'a TokenWithSpan>,
    next: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(source: &'a str, tokens: &'a [TokenWithSpan], terminator: Option<&'a TokenWithSpan>) -> Self {
        Self { source, tokens, terminator, next: 0 }
    }

    pub(super) fn token(&self, ahead: usize) -> Option<&'a TokenWithSpan> {
        self.tokens.get(self.next + ahead)
    }

    pub(super) fn kind(&self, ahead: usize) -> &'a Token {
        self.token(ahead).map_or(&Token::EOF, |token| &token.token)
    }

    pub(super) fn remaining(&self) -> usize {
        self.tokens.len() - self.next
    }

    pub fn is_at_end(&self) -> bool {
        self.next == self.tokens.len()
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { Err(self.error()) }
    }

    /// Passes over one token, whatever it is.
    pub fn advance(&mut self) {
        self.skip(1);
    }

    pub(crate) fn skip(&mut self, tokens: usize) {
        self.next = self.tokens.len().min(self.next + tokens);
    }

    pub fn skip_to_end(&mut self) {
        self.next = self.tokens.len();
    }

    /// The present place, for [`rewind`](Self::rewind) and [`text_since`](Self::text_since).
    pub fn mark(&self) -> usize {
        self.next
    }

    pub fn rewind(&mut self, mark: usize) {
        self.next = mark.min(self.tokens.len());
    }

    pub fn text_since(&self, mark: usize) -> &'a str {
        let passed = self.tokens.get(mark..self.next).unwrap_or_default();
        passed.first().zip(passed.last()).map_or("", |(first, last)| token::text(self.source, first.span, last.span))
    }

    /// The character at which the next token starts, counted from 1.
    pub fn position(&self) -> usize {
        self.token(0).or(self.terminator).map_or_else(|| self.source.chars().count() + 1, |t| token::position(t.span))
    }

    /// A syntax error at the next token.
    pub fn error(&self) -> Error {
        token::syntax_error(self.source, self.token(0).or(self.terminator).map(|token| token.span))
    }

    /// The unquoted word that stands `ahead` tokens on.
    pub fn word_at(&self, ahead: usize) -> Option<&'a str> {
        token::word(self.kind(ahead))
    }

    /// The next token, if it is an unquoted word.
    pub fn word(&self) -> Option<&'a str> {
        self.word_at(0)
    }

    pub fn peek_word(&self, word: &str) -> bool {
        self.word() == Some(word)
    }

    pub fn peek_words(&self, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(ahead, word)| self.word_at(ahead) == Some(word))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.eat_words(&[word])
    }

    /// All of them, or none.
    pub fn eat_words(&mut self, words: &[&str]) -> bool {
        let matches = self.peek_words(words);
        if matches {
            self.skip(words.len());
        }
        matches
    }

    pub fn eat_one_of<'w>(&mut self, words: &[&'w str]) -> Option<&'w str> {
        words.iter().copied().find(|word| self.eat_word(word))
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.error()) }
    }

    pub fn expect_words(&mut self, words: &[&str]) -> Result<()> {
        words.iter().try_for_each(|word| self.expect_word(word))
    }

    /// Whether the token `ahead` tokens on is this punctuation or operator, such as `(` or `=`.
    pub fn symbol_at(&self, ahead: usize, symbol: &str) -> bool {
        token::symbol(self.kind(ahead)) == Some(symbol)
    }

    pub fn peek_symbol(&self, symbol: &str) -> bool {
        self.symbol_at(0, symbol)
    }

    pub fn eat_symbol(&mut self, symbol: &str) -> bool {
        let matches = self.peek_symbol(symbol);
        self.skip(usize::from(matches));
        matches
    }

    pub fn expect_symbol(&mut self, symbol: &str) -> Result<()> {
        if self.eat_symbol(symbol) { Ok(()) } else { Err(self.error()) }
    }

    pub fn peek_identifier(&self) -> bool {
        matches!(self.kind(0), Token::Word(_)) && !self.word().is_some_and(is_reserved)
    }

    /// A quoted name, or a word that is not reserved.
    pub fn identifier(&mut self) -> Result<String> {
        if self.peek_identifier() { self.label() } else { Err(self.error()) }
    }

    /// A quoted name, or any word.
    pub fn label(&mut self) -> Result<String> {
        let Token::Word(word) = self.kind(0) else { return Err(self.error()) };
        self.advance();
        Ok(word.value.clone())
    }

    /// `[[database.]schema.]name`.
    pub fn name(&mut self) -> Result<Name> {
        let mut name = Name { database: None, schema: None, name: self.identifier()? };
        while self.eat_symbol(".") {
            let last = self.label()?;
            if name.database.is_some() {
                bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {name}.{last}");
            }
            name = Name { database: name.schema, schema: Some(name.name), name: last };
        }
        Ok(name)
    }

    pub fn peek_string(&self) -> bool {
        matches!(self.kind(0), Token::SingleQuotedString(_))
    }

    /// A string constant, however it is quoted.
    pub fn string(&mut self) -> Result<String> {
        let Token::SingleQuotedString(text) = self.kind(0) else { return Err(self.error()) };
        self.advance();
        Ok(text.clone())
    }

    /// Whether a number follows, with or without a sign.
    pub fn peek_number(&self) -> bool {
        matches!(self.kind(usize::from(self.peek_symbol("-") || self.peek_symbol("+"))), Token::Number(..))
    }

    /// A number as it is written, with its minus sign.
    pub fn number(&mut self) -> Result<String> {
        let is_negative = !self.eat_symbol("+") && self.eat_symbol("-");
        let Token::Number(digits, _) = self.kind(0) else { return Err(self.error()) };
        self.advance();
        Ok(if is_negative { format!("-{digits}") } else { digits.clone() })
    }

    pub fn integer(&mut self) -> Result<i64> {
        let start = *self;
        self.number()?.parse().map_err(|_| start.error())
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_symbol(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A [`list`](Self::list) in parentheses.
    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_symbol("(")?;
        let items = self.list(item)?;
        self.expect_symbol(")")?;
        Ok(items)
    }

    /// `(name = value, ...)`. A value is a string, a number, a word or `INTERVAL 'string'`; a name alone means `true`.
    pub fn options(&mut self) -> Result<Vec<(String, String)>> {
        self.parenthesized(|cursor| {
            let name = cursor.label()?.to_ascii_lowercase();
            if !cursor.eat_symbol("=") {
                return Ok((name, "true".to_owned()));
            }
            if cursor.peek_word("interval") && matches!(cursor.kind(1), Token::SingleQuotedString(_)) {
                cursor.advance();
            }
            let value = match cursor.kind(0) {
                Token::SingleQuotedString(_) => cursor.string(),
                Token::Word(_) => cursor.label(),
                _ => cursor.number(),
            };
            Ok((name, value?))
        })
    }

    pub fn written_type(&mut self) -> Result<WrittenType> {
        match type_name::parse(self)? {
            TypeName { ty, name, fields: None } => Ok(WrittenType { ty, name: name.map(|name| name.0) }),
            _ => Err(Error::unsupported("an interval type with fields")),
        }
    }

    /// One that is built in.
    pub fn data_type(&mut self) -> Result<ColumnType> {
        let WrittenType { ty, name } = self.written_type()?;
        name.map_or(Ok(ty), |name| Err(no_type(&name)))
    }

    /// The longest expression that starts here.
    pub fn expression(&mut self) -> Result<Expression> {
        const ENDS: &[&str] =
            &["check", "constraint", "do", "except", "intersect", "limit", "order", "primary", "union"];
        let length = self.extent(|at| {
            at.peek_symbol(",") || at.peek_symbol("]") || at.word().is_some_and(|word| ENDS.contains(&word))
        });
        let (start, part) = (self.next, self.part(length));
        let (tokens, clauses) = rewrite(part, Mode::Expression)?;
        let (tree, rest) = dialect::parse(part, tokens, |parser| parser.parse_expr())?;
        self.skip(rest.map_or(length, |rest| part.tokens.partition_point(|token| token.span.start < rest.start)));
        Ok(Expression(Arc::new(Parsed { tree, clauses, text: self.text_since(start).to_owned() })))
    }

    /// Whether a query or a write starts here.
    pub fn peek_data(&self) -> bool {
        self.peek_symbol("(")
            || matches!(self.word(), Some("select" | "with" | "values" | "table" | "insert" | "update" | "delete"))
            || self.peek_words(&["merge", "into"])
    }

    /// A query or a write. It runs to the end, to an unmatched `)`, or to a `WITH [NO] DATA` or `WITH CHECK OPTION`.
    pub fn data(&mut self) -> Result<Data> {
        let length = self.extent(|at| {
            at.remaining() <= 4
                && at.peek_word("with")
                && matches!(at.word_at(at.remaining() - 1), Some("data" | "option"))
        });
        let (start, part) = (self.next, self.part(length));
        let (tokens, clauses) = rewrite(part, Mode::Statement)?;
        let (tree, rest) = dialect::parse(part, tokens, |parser| parser.parse_query())?;
        if rest.is_some() {
            return Err(token::syntax_error(self.source, rest));
        }
        self.skip(length);
        Ok(Data(Arc::new(Parsed { tree, clauses, text: self.text_since(start).to_owned() }), Arc::default()))
    }

    /// How many tokens there are before an unmatched `)`, or before one outside all brackets at which `is_end` holds.
    pub(crate) fn extent(&self, is_end: impl Fn(&Self) -> bool) -> usize {
        let (mut at, mut depth) = (*self, 0_usize);
        while !at.is_at_end() {
            match at.kind(0) {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen if depth == 0 => break,
                Token::RBracket if depth == 0 && is_end(&at) => break,
                Token::RParen | Token::RBracket => depth = depth.saturating_sub(1),
                _ if depth == 0 && is_end(&at) => break,
                _ => {}
            }
            at.advance();
        }
        at.next - self.next
    }

    fn part(&self, length: usize) -> Self {
        Self::new(self.source, &self.tokens[self.next..self.next + length], self.token(length).or(self.terminator))
    }

    /// A syntax error at the token that starts at character `position`, or else after the last.
    pub(super) fn error_at(mut self, position: Option<usize>) -> Error {
        let before = |position| self.tokens.partition_point(|token| token::position(token.span) < position);
        self.next = position.map_or(self.tokens.len(), before);
        self.error()
    }
}
