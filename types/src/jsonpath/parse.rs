//! Reads a path.

use super::{COMPARISON, LAST_LEVEL, LEVELS, Node, Path, Step};
use crate::json::Json;
use crate::{Error, Numeric, Result, bail, error};

/// Of operators, steps and brackets. Parsing and evaluation recurse.
const MAX_PARTS: usize = 300;

const METHODS: [&str; 7] = ["type", "size", "double", "ceiling", "floor", "abs", "keyvalue"];

/// What ends a word.
const SPECIAL: &str = "?%$.[]{}()|&!=<>@#,*:-+/\\\" \t\n\r\x0c";

struct Parser<'a> {
    rest: &'a str,
    parts: usize,
    /// How many filters, and how many subscripts, it is within.
    filters: usize,
    subscripts: usize,
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text.trim_ascii_start(), parts: 0, filters: 0, subscripts: 0 };
        if parser.rest.is_empty() {
            bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type jsonpath: \"{text}\"");
        }
        let is_strict = !parser.eat_word("lax") && parser.eat_word("strict");
        let node = parser.binary(0)?;
        if parser.rest.is_empty() { Ok(Self { is_strict, node }) } else { Err(parser.error()) }
    }

    /// The text as which it is held. That has more brackets, and must be within the limit too.
    pub fn normal_form(text: &str) -> Result<String> {
        let printed = Self::parse(text)?.to_string();
        Self::parse(&printed).map(|_| printed)
    }
}

impl<'a> Parser<'a> {
    fn error(&self) -> Error {
        match self.rest.chars().next() {
            Some(next) => error!(SYNTAX_ERROR, "syntax error at or near \"{next}\" of jsonpath input"),
            None => error!(SYNTAX_ERROR, "syntax error at end of jsonpath input"),
        }
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_ascii_start();
        taken
    }

    fn word(&self) -> &'a str {
        &self.rest[..self.rest.find(|next| SPECIAL.contains(next)).unwrap_or(self.rest.len())]
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.word().eq_ignore_ascii_case(word) && !self.take(word.len()).is_empty()
    }

    fn eat(&mut self, symbol: &str) -> bool {
        match symbol.split_once(' ') {
            Some((first, second)) => self.eat_word(first) && self.eat_word(second),
            None => self.rest.starts_with(symbol) && !self.take(symbol.len()).is_empty(),
        }
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.error()) }
    }

    fn count(&mut self) -> Result<()> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            bail!(STATEMENT_TOO_COMPLEX, "a jsonpath can have at most {MAX_PARTS} parts");
        }
        Ok(())
    }

    fn require(&self, node: Node, is_predicate: bool) -> Result<Node> {
        if node.is_predicate() == is_predicate { Ok(node) } else { Err(self.error()) }
    }

    fn closed(&mut self, is_predicate: bool) -> Result<Node> {
        self.expect("(")?;
        let node = self.binary(0)?;
        self.expect(")")?;
        self.require(node, is_predicate)
    }

    fn binary(&mut self, level: usize) -> Result<Node> {
        let Some(operators) = LEVELS.get(level) else { return self.prefixed() };
        let mut left = self.binary(level + 1)?;
        if level == COMPARISON && self.eat_word("like_regex") {
            let (text, pattern) = (Box::new(self.require(left, false)?), self.string()?);
            let flags = if self.eat_word("flag") { self.string()? } else { String::new() };
            if !flags.chars().all(|flag| "ismxq".contains(flag)) {
                bail!(SYNTAX_ERROR, "invalid input syntax for type jsonpath");
            }
            return Ok(Node::LikeRegex {
                text,
                pattern,
                flags: "ismxq".chars().filter(|f| flags.contains(*f)).collect(),
            });
        }
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            self.count()?;
            let (right, joins_predicates) = (self.binary(level + 1)?, level < COMPARISON);
            let operands = [self.require(left, joins_predicates)?, self.require(right, joins_predicates)?];
            left = Node::Binary(if operator == "<>" { "!=" } else { operator }, Box::new(operands));
        }
        Ok(left)
    }

    fn prefixed(&mut self) -> Result<Node> {
        self.count()?;
        if self.eat("!") {
            let negated = self.chain()?;
            return Ok(Node::Not(Box::new(self.require(negated, true)?)));
        }
        let is_minus = self.eat("-");
        if !is_minus && !self.eat("+") {
            return self.chain();
        }
        Ok(match self.prefixed()? {
            Node::Literal(Json::Number(digits)) => {
                let number = Numeric::parse(&digits)?;
                Node::Literal(Json::Number(if is_minus { -number } else { number }.to_string()))
            }
            operand => Node::Sign(is_minus, Box::new(self.require(operand, false)?)),
        })
    }

    fn chain(&mut self) -> Result<Node> {
        let (start, mut steps) = match self.primary()? {
            Node::Chain(start, steps) => (*start, steps),
            start => (start, Vec::new()),
        };
        while let Some(step) = self.step()? {
            self.count()?;
            steps.push(step);
        }
        Ok(if steps.is_empty() { start } else { Node::Chain(Box::new(start), steps) })
    }

    fn primary(&mut self) -> Result<Node> {
        Ok(match self.rest.as_bytes() {
            [b'"', ..] => Node::Literal(Json::String(self.string()?)),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            [b'$', ..] => {
                self.rest = &self.rest[1..];
                match self.word() {
                    _ if self.rest.starts_with('"') => Node::Variable(self.string()?),
                    name if self.take(name.len()).is_empty() => Node::Root,
                    name => Node::Variable(name.to_owned()),
                }
            }
            [b'@', ..] if self.filters == 0 => bail!(SYNTAX_ERROR, "@ is not allowed in root expressions"),
            _ if self.eat("@") => Node::Current,
            _ if self.eat("(") => {
                let inner = self.binary(0)?;
                self.expect(")")?;
                if inner.is_predicate() && self.eat("is unknown") { Node::IsUnknown(Box::new(inner)) } else { inner }
            }
            _ if self.eat_word("exists") => Node::Exists(Box::new(self.closed(false)?)),
            _ if self.eat_word("last") => match self.subscripts {
                0 => bail!(SYNTAX_ERROR, "LAST is allowed only in array subscripts"),
                _ => Node::Last,
            },
            _ if matches!(self.word(), "true" | "false" | "null") => {
                Node::Literal(Json::parse(self.take(self.word().len()))?)
            }
            _ => return Err(self.error()),
        })
    }

    fn number(&mut self) -> Result<Node> {
        let bytes = self.rest.as_bytes();
        let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let mut end = digits(0);
        if bytes.get(end) == Some(&b'.') {
            end = digits(end + 1);
        }
        match bytes[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => end = digits(end + 2),
            _ => {}
        }
        Ok(Node::Literal(Json::Number(Numeric::parse(self.take(end))?.to_string())))
    }

    fn string(&mut self) -> Result<String> {
        let mut is_escaped = true;
        let end = self.rest.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        let end = end.filter(|_| self.rest.starts_with('"')).ok_or_else(|| self.error())?;
        // A backslash before any other character stands for that character.
        let (mut json, mut characters) = (String::new(), self.take(end + 1).chars().peekable());
        while let Some(next) = characters.next() {
            match next {
                '\\' => {
                    json.extend(characters.next_if(|c| "\"\\bfnrtu".contains(*c)).into_iter().flat_map(|c| ['\\', c]))
                }
                ..' ' => json += &format!("\\u{:04x}", u32::from(next)),
                _ => json.push(next),
            }
        }
        if let Json::String(text) = Json::parse(&json)? { Ok(text) } else { Err(self.error()) }
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(if self.eat("?") {
            self.filters += 1;
            let condition = self.closed(true)?;
            self.filters -= 1;
            Step::Filter(condition)
        } else if self.eat("[") {
            let step = if self.eat("*") { Step::AnyElement } else { self.elements()? };
            self.expect("]")?;
            step
        } else if self.eat(".") {
            self.member()?
        } else {
            return Ok(None);
        }))
    }

    fn elements(&mut self) -> Result<Step> {
        let mut ranges = Vec::new();
        self.subscripts += 1;
        while ranges.is_empty() || self.eat(",") {
            let from = self.binary(COMPARISON + 1)?;
            ranges.push((from, self.eat_word("to").then(|| self.binary(COMPARISON + 1)).transpose()?));
        }
        self.subscripts -= 1;
        Ok(Step::Elements(ranges))
    }

    fn member(&mut self) -> Result<Step> {
        if self.eat("**") {
            if !self.eat("{") {
                return Ok(Step::Descend(0, LAST_LEVEL));
            }
            let from = self.level()?;
            let to = if self.eat_word("to") { self.level()? } else { from };
            return self.expect("}").map(|()| Step::Descend(from, to));
        }
        if self.eat("*") {
            return Ok(Step::AnyKey);
        }
        let word = self.word();
        if word.is_empty() || word.starts_with(|first: char| first.is_ascii_digit()) {
            return self.string().map(Step::Key);
        }
        self.take(word.len());
        if !self.eat("(") {
            return Ok(Step::Key(word.to_owned()));
        }
        match METHODS.iter().find(|method| method.eq_ignore_ascii_case(word)) {
            Some(method) => self.expect(")").map(|()| Step::Method(method)),
            None if word.eq_ignore_ascii_case("datetime") => Err(Error::unsupported("the jsonpath method datetime()")),
            None => Err(self.error()),
        }
    }

    fn level(&mut self) -> Result<u32> {
        if self.eat_word("last") {
            Ok(LAST_LEVEL)
        } else {
            self.take(self.word().len()).parse().map_err(|_| self.error())
        }
    }
}
