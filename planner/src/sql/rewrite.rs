//! One pass over the tokens of a query, before sqlparser sees them.
//!
//! It does three things that can only be done on tokens:
//!
//! - It takes out the [`Clauses`] that sqlparser does not know. They are recognised by what stands before them, so
//!   columns called `hop` or `emit` keep working.
//! - It spells every infix form as a plain operator, which `dialect` gives PostgreSQL's precedence. `a NOT LIKE b`
//!   becomes `a "not like" b`; `a::int` and `int 'a'` become `a "::" #0`, where `#0` stands for the type.
//! - It bounds the height of the tree to come. A chain of operators is parsed by a loop, but dropped by recursion.

use freshet_types::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::clause::{self, Clauses};
use super::keyword::{is_bare_function, is_reserved};
use super::{Cursor, TypeName, foreign, token, type_name};

/// The placeholder that stands for an empty select list.
pub(crate) const NO_COLUMNS: &str = "#";

/// The field that stands for all in `(row).*`.
pub(crate) const ALL_FIELDS: &str = "*";

/// A prefix operator that does nothing but hide from sqlparser how an operand starts.
pub(super) const SHIELD: &str = "shield";

/// What a level of the tree adds to its height. A chain of AND or OR is flattened when it is bound, and a nested query
/// takes many large stack frames.
const CONNECTIVE: usize = 1;
const OPERATOR: usize = 50;
const QUERY: usize = 4 * OPERATOR;
/// An arm of a CASE counts only by what it has beyond this, so that there may be any number of ordinary ones.
const SHORT_ARM: usize = 8 * OPERATOR;
const MAX_HEIGHT: usize = 1_100 * OPERATOR;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Statement,
    Expression,
}

/// The statement, or what stands between a pair of brackets.
#[derive(Default)]
struct Frame {
    /// Where its first token is in the output.
    start: usize,
    /// The position of its latest SELECT.
    select: Option<usize>,
    is_cast: bool,
    is_distinct_on: bool,
    /// It holds the arguments of a function that takes a column definition list, whose name is at this position.
    record_function: Option<usize>,
    /// It is within the SET of an UPDATE.
    is_assigning: bool,
    awaits_escape: bool,
    /// In a MERGE, the position of the latest WHEN, and whether it is for matched rows.
    merge_arm: Option<(usize, bool)>,
    /// Where in the output its select list starts, if that is just after the `)` of DISTINCT ON.
    list_start: Option<usize>,
    /// The height of the enclosing brackets, and of its own.
    depth: usize,
    own: usize,
    /// Joins, set operations and connectives.
    chain: usize,
    /// The operators of the present operand list item, and its tallest bracket.
    operators: usize,
    tallest_inner: usize,
    tallest_item: usize,
}

impl Frame {
    fn end_item(&mut self) {
        self.tallest_item = self.tallest_item.max(self.operators + self.tallest_inner);
        (self.operators, self.tallest_inner) = (0, 0);
    }

    fn height(&self) -> usize {
        self.chain + self.tallest_item.max(self.operators + self.tallest_inner)
    }
}

struct Rewriter<'a> {
    cursor: Cursor<'a>,
    mode: Mode,
    output: Vec<TokenWithSpan>,
    clauses: Clauses,
    frame: Frame,
    enclosing: Vec<Frame>,
}

pub(super) fn rewrite(cursor: Cursor, mode: Mode) -> Result<(Vec<TokenWithSpan>, Clauses)> {
    let output = Vec::with_capacity(cursor.remaining());
    let mut rewriter =
        Rewriter { cursor, mode, output, clauses: Clauses::default(), frame: Frame::default(), enclosing: Vec::new() };
    while let Some(token) = rewriter.cursor.token(0) {
        rewriter.step(token)?;
        if rewriter.frame.depth + rewriter.frame.height() > MAX_HEIGHT {
            return Err(token::too_complex());
        }
    }
    Ok((rewriter.output, rewriter.clauses))
}

/// Starts at `IS`.
fn unsupported_test(mut cursor: Cursor) -> Option<&'static str> {
    cursor.advance();
    cursor.eat_word("not");
    cursor.eat_one_of(&["nfc", "nfd", "nfkc", "nfkd"]);
    cursor.eat_one_of(&["normalized", "document"])
}

impl Rewriter<'_> {
    fn previous(&self) -> &Token {
        self.output.last().map_or(&Token::EOF, |token| &token.token)
    }

    fn previous_position(&self) -> usize {
        self.output.last().map_or(0, |token| token::position(token.span))
    }

    fn last_two(&self) -> Option<(&Token, &Token)> {
        self.output.last_chunk().map(|[first, second]| (&first.token, &second.token))
    }

    /// The word before this one, unless it was made a name.
    fn previous_keyword(&self) -> Option<&str> {
        token::word(self.previous())
            .filter(|_| !matches!(self.previous(), Token::Word(w) if w.keyword == Keyword::NoKeyword))
    }

    /// Whether a value or a name has just ended, so that another cannot start here.
    fn follows_operand(&self) -> bool {
        match self.previous() {
            Token::Word(_) => self.previous_keyword().is_none_or(|word| match word {
                "null" | "true" | "false" | "end" | "asc" | "desc" | "only" | "all" => true,
                "by" | "between" | "set" => false,
                _ => !is_reserved(word) || is_bare_function(word),
            }),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => true,
            Token::RParen | Token::RBracket => self.frame.list_start != Some(self.output.len()),
            _ => false,
        }
    }

    /// Whether sqlparser would take a string here for an alias or a name.
    fn expects_name(&self) -> bool {
        match self.previous_keyword() {
            Some("all" | "range" | "rows" | "groups") => false,
            Some("as" | "into" | "join") => true,
            _ => self.follows_operand(),
        }
    }

    fn push(&mut self, token: Token, span: Span) {
        self.output.push(TokenWithSpan { token, span });
    }

    fn push_keywords(&mut self, words: &[&str], span: Span) {
        words.iter().for_each(|word| self.push(Token::make_keyword(word), span));
    }

    fn push_operator(&mut self, name: &str, span: Span) {
        self.frame.operators += OPERATOR;
        self.push(Token::CustomBinaryOperator(name.to_owned()), span);
    }

    fn push_shield(&mut self, span: Span) {
        self.push(Token::CustomBinaryOperator(SHIELD.to_owned()), span);
    }

    /// sqlparser takes a string that starts a frame's offset for the whole of an interval.
    fn shield_string(&mut self, span: Span) {
        if matches!(self.previous_keyword(), Some("range" | "rows" | "groups" | "between" | "and")) {
            self.push_shield(span);
        }
    }

    fn push_type(&mut self, name: TypeName, span: Span) {
        self.push(Token::Placeholder(format!("#{}", self.clauses.types.len())), span);
        self.clauses.types.push(name);
    }

    fn copy(&mut self) {
        self.output.extend(self.cursor.token(0).cloned());
        self.cursor.advance();
    }

    /// Copies a word that is a name here, whatever it may be elsewhere.
    fn copy_name(&mut self) {
        self.copy();
        if let Some(TokenWithSpan { token: Token::Word(word), .. }) = self.output.last_mut() {
            word.keyword = Keyword::NoKeyword;
        }
    }

    fn step(&mut self, next: &TokenWithSpan) -> Result<()> {
        self.clauses.names_ctid |= matches!(&next.token, Token::Word(word) if word.value == "ctid");
        match &next.token {
            Token::Word(word) if word.quote_style.is_none() => return self.word(&word.value, next.span),
            Token::Word(_) if self.typed_literal(next.span)? => return Ok(()),
            Token::LBracket if self.is_at_assigned_column() => {
                let (column, subscripts) = (self.previous_position(), clause::subscripts(&mut self.cursor)?);
                self.clauses.subscripts.push((column, subscripts));
                return Ok(());
            }
            Token::LBracket if *self.previous() == Token::LBracket => {
                return Err(Error::unsupported("an array of more than one dimension").at(token::position(next.span)));
            }
            Token::RParen if let Some(function) = self.frame.record_function => return self.definitions(function),
            Token::LParen | Token::LBracket => {
                self.open(next);
                return Ok(());
            }
            Token::RParen | Token::RBracket => self.close(),
            // sqlparser knows `.*` only after a name.
            Token::Mul if self.last_two() == Some((&Token::RParen, &Token::Period)) => {
                self.cursor.advance();
                self.push(Token::make_word(ALL_FIELDS, None), next.span);
                return Ok(());
            }
            Token::Comma => self.frame.end_item(),
            Token::CustomBinaryOperator(_) | Token::Eq | Token::Mul => self.frame.operators += OPERATOR,
            Token::DoubleColon => {
                self.cursor.advance();
                let name = type_name::parse(&mut self.cursor)?;
                self.push_operator("::", next.span);
                self.push_type(name, next.span);
                return Ok(());
            }
            Token::SingleQuotedString(_) if self.mode == Mode::Statement && self.expects_name() => {
                return Err(self.cursor.error());
            }
            Token::SingleQuotedString(_) => self.shield_string(next.span),
            _ => {}
        }
        self.copy();
        Ok(())
    }

    fn open(&mut self, bracket: &TokenWithSpan) {
        let is_cast = matches!(token::word(self.previous()), Some("cast" | "try_cast"));
        let is_query = matches!(self.cursor.word_at(1), Some("select" | "with" | "values" | "table"));
        let follows_in = self.previous_keyword() == Some("in");
        let is_distinct_on =
            self.last_two().is_some_and(|(a, b)| token::word(a) == Some("distinct") && token::word(b) == Some("on"));
        let own = if is_query { QUERY } else { OPERATOR };
        let record_function = token::word(self.previous()).is_some_and(clause::takes_definitions).then(|| {
            let is_qualified = self.last_two().is_some_and(|(before, _)| *before == Token::Period);
            let start = self.output.iter().rev().nth(if is_qualified { 2 } else { 0 });
            start.map_or(0, |name| token::position(name.span))
        });
        self.copy();
        let frame = Frame {
            start: self.output.len(),
            is_cast,
            is_distinct_on,
            record_function,
            depth: self.frame.depth + own,
            own,
            ..Frame::default()
        };
        self.enclosing.push(std::mem::replace(&mut self.frame, frame));
        // In `IN ((SELECT 1), 2)`, sqlparser must not take the first item for the whole.
        if follows_in && self.cursor.peek_symbol("(") {
            let mut inside = self.cursor;
            inside.advance();
            if !matches!(inside.kind(inside.extent(|_| false) + 1), Token::Word(_) | Token::RParen) {
                self.push_shield(bracket.span);
            }
        }
    }

    fn close(&mut self) {
        if let Some(outer) = self.enclosing.pop() {
            let inner = std::mem::replace(&mut self.frame, outer);
            self.frame.tallest_inner = self.frame.tallest_inner.max(inner.own + inner.height());
            self.frame.list_start = inner.is_distinct_on.then_some(self.output.len() + 1);
        }
    }

    fn is_at_assigned_column(&self) -> bool {
        let starts_item = |before: &Token| *before == Token::Comma || token::word(before) == Some("set");
        self.frame.is_assigning && self.last_two().is_some_and(|(before, _)| starts_item(before))
    }

    /// Starts at the `)` of a call, and takes out the `(name type, ...)` that follows its alias.
    fn definitions(&mut self, function: usize) -> Result<()> {
        self.close();
        self.copy();
        let mut at = self.cursor;
        let has_as = at.eat_word("as");
        let alias = at.token(0).filter(|_| at.identifier().is_ok());
        if (has_as || alias.is_some()) && at.peek_symbol("(") {
            let list = at.parenthesized(|at| Ok((at.identifier()?, at.written_type()?)))?;
            self.clauses.definitions.push((function, list));
            self.output.extend(alias.cloned());
            self.cursor = at;
        }
        Ok(())
    }

    fn word(&mut self, word: &str, span: Span) -> Result<()> {
        let is_label = self.previous_keyword() == Some("as") && !matches!(word, "materialized" | "not");
        if is_label || *self.previous() == Token::Period {
            self.copy_name();
        } else if !self.streaming_clause(word, span)? && !self.infix(word, span)? && !self.statement_word(word, span)? {
            if self.typed_literal(span)? {
                return Ok(());
            }
            match word {
                "and" | "or" => {
                    self.frame.end_item();
                    self.frame.chain += CONNECTIVE;
                }
                "when" | "then" | "else" => {
                    // CASE has no brackets, so the operators after its END apply to all of it.
                    self.frame.tallest_inner += self.frame.operators.saturating_sub(SHORT_ARM);
                    self.frame.operators = 0;
                }
                "union" | "intersect" | "except" | "join" => {
                    self.frame.end_item();
                    self.frame.chain += OPERATOR;
                }
                "is" | "in" | "not" | "between" => self.frame.operators += OPERATOR,
                _ => {}
            }
            self.copy();
        }
        Ok(())
    }

    /// This and the next three give whether they dealt with the word.
    fn typed_literal(&mut self, span: Span) -> Result<bool> {
        let Some((name, text, of_text)) = type_name::typed_literal(&mut self.cursor)? else { return Ok(false) };
        self.shield_string(span);
        self.push(Token::SingleQuotedString(text), of_text);
        self.push_operator("::", span);
        self.push_type(name, span);
        Ok(true)
    }

    fn streaming_clause(&mut self, word: &str, span: Span) -> Result<bool> {
        if self.mode != Mode::Statement {
            return Ok(false);
        }
        if let Some(refusal) = foreign::refusal(&self.cursor, self.is_call()) {
            return Err(refusal);
        }
        match (word, self.frame.select) {
            // sqlparser has a flag for a GLOBAL JOIN, which here stands for ASOF.
            ("asof", _)
                if self.follows_operand() && matches!(self.cursor.word_at(1), Some("join" | "left" | "inner")) =>
            {
                self.push_keywords(&["global"], span);
                self.cursor.advance();
            }
            ("global", _) => self.copy_name(),
            ("emit", _) if self.cursor.word_at(1) == Some("changes") && self.follows_operand() => {
                if !self.enclosing.is_empty() {
                    let error = self.cursor.error();
                    return Err(error.with_hint("EMIT CHANGES stands at the end of the whole query."));
                }
                self.clauses.bytes_before_emit = self.cursor.text_since(0).len();
                self.clauses.emit = Some(clause::emit(&mut self.cursor)?);
            }
            ("tumble" | "hop" | "session", Some(select)) if self.cursor.symbol_at(1, "(") && self.follows_operand() => {
                if self.clauses.windows.iter().any(|(owner, _)| *owner == select) {
                    return Err(self.cursor.error());
                }
                self.clauses.windows.push((select, clause::window(&mut self.cursor)?));
            }
            ("for", _) if self.cursor.word_at(1) == Some("system_time") => {
                let Some(TokenWithSpan { token: Token::Word(_), span }) = self.output.last() else {
                    return Err(self.cursor.error());
                };
                self.clauses.lookups.push(token::position(*span));
                clause::lookup(&mut self.cursor)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn infix(&mut self, word: &str, span: Span) -> Result<bool> {
        const FORMS: &[&[&str]] = &[
            &["is", "distinct", "from"],
            &["is", "not", "distinct", "from"],
            &["at", "time", "zone"],
            &["overlaps"],
            &["like"],
            &["not", "like"],
            &["ilike"],
            &["not", "ilike"],
            &["similar", "to"],
            &["not", "similar", "to"],
        ];
        match word {
            "is" | "at" | "overlaps" | "like" | "ilike" | "similar" | "not" => {
                let Some(form) = FORMS.iter().find(|form| self.cursor.eat_words(form)) else { return Ok(false) };
                self.frame.awaits_escape |= !matches!(word, "is" | "at" | "overlaps");
                self.push_operator(&form.join(" "), span);
            }
            "escape" if self.follows_operand() && (self.frame.awaits_escape || self.frame.select.is_none()) => {
                self.cursor.advance();
                self.frame.awaits_escape = false;
                self.push_operator(word, span);
            }
            "isnull" | "notnull" => {
                self.cursor.advance();
                self.frame.operators += OPERATOR;
                self.push_keywords(if word == "isnull" { &["is", "null"] } else { &["is", "not", "null"] }, span);
            }
            "symmetric" | "asymmetric" if self.previous_keyword() == Some("between") => {
                self.cursor.advance();
                if word == "symmetric" {
                    self.push_operator(word, span);
                }
            }
            "operator" if self.cursor.symbol_at(1, "(") => {
                self.cursor.skip(2);
                if self.cursor.eat_word("pg_catalog") {
                    self.cursor.expect_symbol(".")?;
                }
                let name = match self.cursor.kind(0) {
                    operator @ (Token::CustomBinaryOperator(_) | Token::Eq | Token::Mul) => token::symbol(operator),
                    _ => None,
                };
                // The space gives it the precedence of any other operator.
                self.push_operator(&format!(" {}", name.ok_or_else(|| self.cursor.error())?), span);
                self.cursor.advance();
                self.cursor.expect_symbol(")")?;
            }
            "any" | "some" | "all" if matches!(self.previous(), Token::CustomBinaryOperator(_) | Token::Eq) => {
                self.cursor.advance();
                self.push_operator(if word == "all" { "all" } else { "any" }, span);
            }
            "collate" if self.follows_operand() => clause::collation(&mut self.cursor)?,
            "as" if self.frame.is_cast => {
                self.cursor.advance();
                let name = type_name::parse(&mut self.cursor)?;
                self.push_keywords(&["as"], span);
                self.push_type(name, span);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn statement_word(&mut self, word: &str, span: Span) -> Result<bool> {
        match word {
            "set" => self.frame.is_assigning = self.frame.select.is_none() || self.previous_keyword() == Some("update"),
            "from" | "where" | "returning" => self.frame.is_assigning = false,
            _ => {}
        }
        match word {
            "merge" | "when" | "do" | "default" if self.merge_word(span) => {}
            "using" if self.cursor.symbol_at(1, "<") || self.cursor.symbol_at(1, ">") => {
                self.push_keywords(&[if self.cursor.symbol_at(1, "<") { "asc" } else { "desc" }], span);
                self.cursor.skip(2);
            }
            "using" if matches!(self.cursor.kind(1), Token::CustomBinaryOperator(_)) => {
                return Err(Error::unsupported("ORDER BY USING an operator other than < or >"));
            }
            "using" if self.cursor.symbol_at(1, "(") && self.has_using_alias() => {
                return Err(Error::unsupported("an alias for the columns of USING").at(token::position(span)));
            }
            "conflict" if self.previous_keyword() == Some("on") && self.cursor.symbol_at(1, "(") => {
                self.copy();
                self.clauses.conflict_targets.push((token::position(span), clause::conflict_target(&mut self.cursor)?));
                [Token::LParen, Token::make_word("target", Some('"')), Token::RParen]
                    .into_iter()
                    .for_each(|token| self.push(token, span));
            }
            "where" if self.cursor.peek_words(&["where", "current", "of"]) => {
                return Err(Error::unsupported("WHERE CURRENT OF").at(token::position(span)));
            }
            "search" | "cycle" if self.is_after_recursive_query(word) => {
                return Err(Error::unsupported(format_args!("the {} clause", word.to_uppercase())));
            }
            "select" => {
                self.frame.select = Some(token::position(span));
                self.copy();
                let is_empty = matches!(self.cursor.kind(0), Token::EOF | Token::RParen)
                    || matches!(
                        self.cursor.word(),
                        Some(
                            "from"
                                | "where"
                                | "group"
                                | "having"
                                | "union"
                                | "intersect"
                                | "except"
                                | "order"
                                | "limit"
                        )
                    );
                if is_empty {
                    self.push(Token::Placeholder(NO_COLUMNS.to_owned()), span);
                }
            }
            "table" if !matches!(self.previous_keyword(), Some("into" | "from" | "join")) => {
                self.cursor.advance();
                self.push_keywords(&["select"], span);
                self.push(Token::Mul, span);
                self.push_keywords(&["from"], span);
            }
            // No table inherits from another.
            "only" if matches!(self.previous_keyword(), Some("from" | "join" | "update" | "using")) => {
                self.cursor.advance()
            }
            "all" if self.previous_keyword() == Some("by") => self.cursor.advance(),
            "grouping" if self.cursor.word_at(1) == Some("sets") && self.cursor.symbol_at(2, "(") => {
                self.cursor.skip(2);
                self.push_keywords(&["grouping sets"], span);
            }
            "overriding" if self.cursor.eat_words(&["overriding", "system", "value"]) => {
                self.clauses.overrides_system_value = true;
            }
            "overriding" if self.cursor.eat_words(&["overriding", "user", "value"]) => {
                return Err(Error::unsupported("OVERRIDING USER VALUE").at(token::position(span)));
            }
            "for" if self.cursor.eat_words(&["for", "read", "only"]) => {}
            "for" if self.mode == Mode::Statement => {
                let Some(lock) = clause::lock(&mut self.cursor)? else { return Ok(false) };
                match (self.enclosing.is_empty(), self.frame.select) {
                    (true, _) => self.clauses.locks.push(lock),
                    (false, Some(select)) => self.clauses.inner_locks.push((select, lock)),
                    (false, None) => return Err(Error::unsupported("a locking clause here").at(token::position(span))),
                }
            }
            "exclude" => return Ok(self.exclusion(span)),
            "is" if let Some(test) = unsupported_test(self.cursor) => {
                return Err(Error::unsupported(format_args!("IS {}", test.to_uppercase())).at(token::position(span)));
            }
            "collation" if self.cursor.word_at(1) == Some("for") => return Err(Error::unsupported("COLLATION FOR")),
            _ if (word.starts_with("xml") || word == "normalize") && self.is_call() => {
                return Err(Error::unsupported(format_args!("function {word}")).at(token::position(span)));
            }
            "uescape" if self.follows_operand() && matches!(self.cursor.kind(1), Token::SingleQuotedString(_)) => {
                return Err(Error::unsupported("UESCAPE").at(token::position(span)));
            }
            "fetch" if let Some(length) = self.fetch_before_offset() => self.offset_first(length),
            "fetch" if self.cursor.symbol_at(2, "(") => self.computed_fetch(span)?,
            "tablesample" => {
                let (table, percentage) = (self.previous_position(), clause::sample(&mut self.cursor)?);
                self.clauses.samples.push((table, percentage));
            }
            "variadic" => return Err(Error::unsupported(word.to_uppercase()).at(token::position(span))),
            "rows"
                if self.cursor.word_at(1) == Some("from")
                    && matches!(self.previous_keyword(), Some("from" | "join" | "lateral")) =>
            {
                return Err(Error::unsupported("ROWS FROM").at(token::position(span)));
            }
            "distinct" if self.previous_keyword() == Some("by") => return Err(Error::unsupported("GROUP BY DISTINCT")),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// sqlparser's MERGE lacks DO NOTHING and DEFAULT VALUES, so those are spelled as other actions.
    fn merge_word(&mut self, span: Span) -> bool {
        if self.cursor.eat_words(&["merge", "into"]) {
            self.frame.merge_arm = Some((0, true));
            self.push_keywords(&["merge", "into"], span);
            return true;
        }
        let Some((position, is_matched)) = self.frame.merge_arm else { return false };
        let defaults = |this: &mut Self| {
            this.push_keywords(&["values"], span);
            [Token::LParen, Token::make_keyword("default"), Token::RParen]
                .into_iter()
                .for_each(|token| this.push(token, span));
        };
        let arms: [&[&str]; 2] = [&["when", "matched"], &["when", "not", "matched"]];
        if let Some(words) = arms.into_iter().find(|words| self.cursor.eat_words(words)) {
            (self.frame.merge_arm, self.frame.is_assigning) = (Some((token::position(span), words.len() == 2)), false);
            self.push_keywords(words, span);
        } else if self.cursor.eat_words(&["do", "nothing"]) {
            self.clauses.idle_arms.push(position);
            self.push_keywords(&[if is_matched { "delete" } else { "insert" }], span);
            (!is_matched).then(|| defaults(self));
        } else if self.cursor.eat_words(&["default", "values"]) {
            defaults(self);
        } else {
            return false;
        }
        true
    }

    /// Whether this word has arguments, and is not a table with a list of columns.
    fn is_call(&self) -> bool {
        let starts_query = matches!(self.previous_keyword(), Some("into" | "with" | "recursive"));
        self.cursor.symbol_at(1, "(") && !self.follows_operand() && !starts_query && self.frame.select.is_some()
    }

    /// How many tokens this FETCH has, if `OFFSET n` follows it.
    fn fetch_before_offset(&self) -> Option<usize> {
        let length = (3..=6).find(|&at| matches!(self.cursor.word_at(at - 1), Some("only" | "ties")))?;
        let is_plain = |at| matches!(self.cursor.kind(at), Token::Number(..) | Token::Placeholder(_));
        let ends = matches!(self.cursor.kind(length + 2), Token::Word(_) | Token::RParen | Token::EOF);
        (self.cursor.word_at(length) == Some("offset") && is_plain(length + 1) && ends).then_some(length)
    }

    /// sqlparser wants OFFSET before FETCH.
    fn offset_first(&mut self, fetch_length: usize) {
        let fetch = self.cursor;
        self.cursor.skip(fetch_length);
        let offset_length = 2 + usize::from(matches!(self.cursor.word_at(2), Some("row" | "rows")));
        (0..offset_length).for_each(|_| self.copy());
        let end = std::mem::replace(&mut self.cursor, fetch);
        (0..fetch_length).for_each(|_| self.copy());
        self.cursor = end;
    }

    /// sqlparser takes only a constant or a parameter for the count of `FETCH FIRST (count) ROWS`.
    fn computed_fetch(&mut self, span: Span) -> Result<()> {
        let mut inside = self.cursor;
        inside.skip(3);
        if !inside.symbol_at(1, ")") {
            let error = Error::unsupported("an expression as the count of FETCH").with_hint("Use LIMIT.");
            return Err(error.at(token::position(span)));
        }
        (0..2).for_each(|_| self.copy());
        self.cursor.advance();
        self.copy();
        self.cursor.advance();
        Ok(())
    }

    fn has_using_alias(&self) -> bool {
        let mut at = self.cursor;
        at.advance();
        at.parenthesized(Cursor::identifier).is_ok() && at.peek_word("as")
    }

    fn is_after_recursive_query(&self, word: &str) -> bool {
        let goes_on = match word {
            "search" => self.cursor.word_at(2) == Some("first"),
            _ => self.cursor.word_at(1).is_some() && self.frame.select.is_none(),
        };
        goes_on && *self.previous() == Token::RParen
    }

    /// A window's definition has no position in the tree unless it starts with a name, so it is given an empty one.
    fn exclusion(&mut self, span: Span) -> bool {
        let Some(exclusion) = clause::exclusion(&mut self.cursor) else { return false };
        let name = match self.output.get(self.frame.start) {
            Some(TokenWithSpan { token: Token::Word(word), span }) if word.keyword == Keyword::NoKeyword => *span,
            _ => {
                self.output.insert(self.frame.start, TokenWithSpan { token: Token::make_word("", Some('"')), span });
                span
            }
        };
        self.clauses.exclusions.push((token::position(name), exclusion));
        true
    }
}
