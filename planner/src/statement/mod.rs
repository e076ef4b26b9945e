//! Cuts SQL text into statements, each a query or a write, or else a command.

mod script;

use freshet_types::Result;
pub use script::Script;
use sqlparser::tokenizer::Token;

use crate::command::{self, Command};
use crate::sql::{Cursor, Data, parse_all, position, token};

#[derive(Clone, Debug)]
pub struct Statement {
    pub text: String,
    /// The character of the whole text at which it starts, counted from 1.
    pub position: usize,
    pub kind: StatementKind,
}

#[derive(Clone, Debug)]
pub enum StatementKind {
    Data(Data),
    Command(Command),
}

/// The statements of `text`, leaving out empty ones. A mistake in any of them fails them all.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    parse_within(text, 0..text.len(), 0)
}

/// The statements of a piece of `text` that has `before` characters before it.
fn parse_within(text: &str, piece: std::ops::Range<usize>, before: usize) -> Result<Vec<Statement>> {
    let tokens = token::tokenize(text, piece, before)?;
    let mut statements = Vec::new();
    for piece in tokens.split_inclusive(|token| token.token == Token::SemiColon) {
        let mut cursor = match piece.split_last() {
            Some((last, body)) if last.token == Token::SemiColon => Cursor::new(text, body, Some(last)),
            _ => Cursor::new(text, piece, None),
        };
        if cursor.is_at_end() {
            continue;
        }
        let kind = if let Some(command) = select_into(&mut cursor)? {
            StatementKind::Command(command)
        } else if cursor.peek_data() {
            StatementKind::Data(cursor.data()?)
        } else {
            StatementKind::Command(command::parse(&mut cursor)?)
        };
        cursor.expect_end()?;
        statements.push(Statement { text: cursor.text_since(0).to_owned(), position: position(piece[0].span), kind });
    }
    Ok(statements)
}

/// Reads `SELECT ... INTO name ...` as the `CREATE TABLE name AS SELECT ...` that it stands for.
fn select_into(cursor: &mut Cursor) -> Result<Option<Command>> {
    if !matches!(cursor.word(), Some("select" | "with")) {
        return Ok(None);
    }
    let mut at = *cursor;
    at.skip(
        at.extent(|at| at.peek_word("into") || at.peek_words(&["insert", "into"]) || at.peek_words(&["merge", "into"])),
    );
    let head = at.text_since(0);
    at.rewind(at.mark().saturating_sub(1));
    let is_label = at.peek_word("as") || at.peek_symbol(".");
    at.advance();
    if is_label || !at.eat_word("into") {
        return Ok(None);
    }
    let lifetime = at.eat_one_of(&["temp", "temporary", "unlogged"]).unwrap_or_default();
    at.eat_word("table");
    let start = at.mark();
    at.name()?;
    let (name, start) = (at.text_since(start), at.mark());
    at.skip_to_end();
    *cursor = at;
    let command =
        parse_all(&format!("create {lifetime} table {name} as {head} {}", at.text_since(start)), command::parse);
    command.map(Some).map_err(|mut error| {
        error.position = None;
        error
    })
}
