//! Reads a long text a piece at a time.
//!
//! A syntax tree takes some hundred times the memory of its text. So a long script is cut at its semicolons, and the
//! rows of a long `INSERT ... VALUES` are kept as text, to be parsed a few at a time when the statement is bound.
//! Cutting needs only to know what is inside quotes, comments and brackets.

use std::ops::Range;

use freshet_types::Result;

use super::{Data, Statement, StatementKind, parse_within};

/// A text up to this long is parsed whole.
const PIECE_BYTES: usize = 16 << 10;

/// About what parsing and planning take for each byte that is parsed at once, and for each byte of a long INSERT.
const PARSED_COST: usize = 200;
const DEFERRED_COST: usize = 20;

/// Gives each word and each other character that is outside quotes and comments, with its position. A quoted string or
/// name is given as its first character.
struct Marks<'a> {
    text: &'a str,
    at: usize,
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl Marks<'_> {
    fn comment(rest: &[u8]) -> usize {
        let (mut at, mut depth) = (2, 1);
        while depth > 0 && at < rest.len() {
            match &rest[at..] {
                [b'/', b'*', ..] => (at, depth) = (at + 2, depth + 1),
                [b'*', b'/', ..] => (at, depth) = (at + 2, depth - 1),
                _ => at += 1,
            }
        }
        at
    }

    fn dollar_quoted(rest: &str) -> Option<usize> {
        let tag = rest.bytes().skip(1).take_while(|byte| is_word_byte(byte) && *byte != b'$').count();
        let opening = rest.get(..tag + 2).filter(|opening| opening.ends_with('$'))?;
        Some(rest[tag + 2..].find(opening).map_or(rest.len(), |inside| inside + 2 * opening.len()))
    }
}

impl<'a> Iterator for Marks<'a> {
    type Item = (usize, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (start, text) = (self.at, &self.text[self.at..]);
            let rest = text.as_bytes();
            let (length, shown) = match rest {
                [] => return None,
                [byte, ..] if byte.is_ascii_whitespace() => (1, 0),
                [b'-', b'-', ..] => (text.find(['\n', '\r']).unwrap_or(rest.len()), 0),
                [b'/', b'*', ..] => (Self::comment(rest), 0),
                // A doubled quote reads as two strings side by side.
                [quote @ (b'\'' | b'"'), ..] => {
                    (text[1..].find(char::from(*quote)).map_or(rest.len(), |inside| inside + 2), 1)
                }
                [b'e' | b'E', b'\'', ..] => (1 + escaped(&rest[1..]), 1),
                [b'$', ..] => Self::dollar_quoted(text).map_or((1, 1), |length| (length, 2)),
                _ => {
                    let length = rest.iter().take_while(|byte| is_word_byte(byte)).count().max(1);
                    (length, length)
                }
            };
            self.at += length;
            if shown > 0 {
                return Some((start, &text[..text.ceil_char_boundary(shown)]));
            }
        }
    }
}

/// The length of a string in which a backslash protects the next byte.
fn escaped(rest: &[u8]) -> usize {
    let mut at = 1;
    loop {
        match &rest[at..] {
            [b'\\', _, ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return at + 1,
            [] => return at,
            _ => at += 1,
        }
    }
}

/// Some rows of an INSERT, cut out of its text.
struct RowSpans {
    /// Up to and including `VALUES`.
    head: Range<usize>,
    /// Runs of whole rows. The first stays in the statement.
    runs: Vec<Range<usize>>,
}

/// The rows of a plain `INSERT ... VALUES`, if none has a subquery or a parameter, which would tie it to the others.
fn rows_of_insert(text: &str, start: usize) -> Option<RowSpans> {
    let mut marks = Marks { text, at: start };
    let is = |word: &str, mark: &str| mark.eq_ignore_ascii_case(word);
    let is_query = |mark: &str| ["select", "table", "with", "values", "$"].iter().any(|word| is(word, mark));
    let (first, _) = marks.next().filter(|(_, mark)| is("insert", mark))?;
    marks.find(|(_, mark)| is_query(mark)).filter(|(_, mark)| is("values", mark))?;
    let (head, mut runs) = (first..marks.at, Vec::<Range<usize>>::new());
    loop {
        let (open, mut depth) = (marks.next().filter(|(_, mark)| *mark == "(")?.0, 1);
        while depth > 0 {
            let (_, mark) = marks.next().filter(|(_, mark)| !is_query(mark))?;
            depth += i32::from(mark == "(") - i32::from(mark == ")");
        }
        match runs.last_mut() {
            Some(run) if run.len() < PIECE_BYTES => run.end = marks.at,
            _ => runs.push(open..marks.at),
        }
        match marks.next().map_or(";", |(_, mark)| mark) {
            "," => {}
            mark if mark == ";" || is("on", mark) || is("returning", mark) => break,
            _ => return None,
        }
    }
    (runs.len() > 1).then_some(RowSpans { head, runs })
}

/// The statements of a text, parsed as they are asked for.
pub struct Script<'a> {
    text: &'a str,
    /// How much has been parsed, in bytes and in characters.
    at: usize,
    characters: usize,
    parsed: std::vec::IntoIter<Statement>,
}

/// Where the piece that starts at `start` ends, and how many of its marks there are.
fn piece_end(text: &str, start: usize) -> (usize, usize) {
    let mut count = 0;
    for (at, mark) in (Marks { text, at: start }) {
        count += 1;
        if mark == ";" {
            return (at + 1, count);
        }
    }
    (text.len(), count)
}

impl<'a> Script<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, characters: 0, parsed: Vec::new().into_iter() }
    }

    /// Whether the text is parsed all at once.
    pub fn is_short(&self) -> bool {
        self.text.len() <= PIECE_BYTES
    }

    /// About the most memory that one of the statements will take while it is parsed and planned.
    pub fn cost(&self) -> usize {
        let (mut start, mut most) = (0, 0);
        while start < self.text.len() {
            let (end, marks) = piece_end(self.text, start);
            let is_deferred = end - start > PIECE_BYTES && rows_of_insert(&self.text[..end], start).is_some();
            // A mark is about three bytes, and a long string costs only its copies.
            let each = if is_deferred { DEFERRED_COST } else { PARSED_COST };
            most = most.max(3 * marks * each + 4 * (end - start));
            start = end;
        }
        most
    }

    fn parse_piece(&mut self) -> Result<Vec<Statement>> {
        let end = if self.is_short() { self.text.len() } else { piece_end(self.text, self.at).0 };
        let (piece, before) = (self.at..end, self.characters);
        self.at = end;
        if end < self.text.len() {
            self.characters += self.text[piece.clone()].chars().count();
        }
        let rows = (piece.len() > PIECE_BYTES).then(|| rows_of_insert(&self.text[..end], piece.start)).flatten();
        let Some(RowSpans { head, runs }) = rows else { return parse_within(self.text, piece, before) };
        let text = |range: Range<usize>| &self.text[range];
        let short = [text(piece.start..runs[0].end), text(runs[runs.len() - 1].end..end)].concat();
        let shifted = |mut error: freshet_types::Error| {
            error.position = error.position.map(|position| position + before);
            error
        };
        let mut statements = parse_within(&short, 0..short.len(), 0).map_err(shifted)?;
        if let Some(Statement { kind: StatementKind::Data(Data(_, more)), position, .. }) = statements.first_mut() {
            *more = runs[1..].iter().map(|run| [text(head.clone()), text(run.clone())].join(" ")).collect();
            *position += before;
        }
        Ok(statements)
    }
}

impl Iterator for Script<'_> {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(statement) = self.parsed.next() {
                return Some(Ok(statement));
            }
            if self.at == self.text.len() {
                return None;
            }
            match self.parse_piece() {
                Ok(statements) => self.parsed = statements.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_script_is_cut_where_the_tokenizer_would_cut_it() {
        let tricky = r#"SELECT ';', "a;b", E'\';''', e'\\', $$;$$, $é$ $$; $é$, a$b$ -- ;'
            /* /* ; */ ' */ FROM t WHERE x = $1;; SELECT 'é''é;' ;"#;
        let text = tricky.repeat(2 * PIECE_BYTES / tricky.len());
        let outline = |statement: Statement| (statement.text, statement.position);
        let whole: Vec<_> = super::super::parse(&text).unwrap().into_iter().map(outline).collect();
        assert_eq!(Script::new(&text).map(|statement| outline(statement.unwrap())).collect::<Vec<_>>(), whole);

        let faulty = format!("{text} SELECT 1 FROM ) x");
        assert_eq!(Script::new(&faulty).find_map(Result::err), super::super::parse(&faulty).err());
    }
}
