//! Compiles PostgreSQL's regular expressions, by translating them into the syntax of `fancy_regex`.
//!
//! One difference remains: of alternatives that match at the same place the first wins, not the longest, unless
//! one is written as a continuation of another.

use std::cell::RefCell;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use fancy_regex::{Captures, Regex};
use freshet_types::{Error, Interrupt, Result, bail, error};

/// How many compiled patterns each thread keeps.
const CACHED: usize = 32;

/// Ordering alternatives takes time in the square of their number.
const MAX_REORDERED: usize = 1_000;

thread_local! {
    /// The most recently used is first.
    static CACHE: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Pattern {
    source: String,
    flags: String,
    regex: Regex,
    pub(crate) is_global: bool,
}

impl Pattern {
    pub(crate) fn get(source: &str, flags: &str) -> Result<Rc<Self>> {
        CACHE.with_borrow_mut(|cache| {
            // Flags are mostly empty, and `==` on empty strings is slow on some processors.
            match cache.iter().position(|pattern| pattern.source == source && pattern.flags.bytes().eq(flags.bytes())) {
                Some(at) => cache[..=at].rotate_right(1),
                None => {
                    let regex = Regex::new(&translate(source, flags)?).map_err(|cause| match cause {
                        fancy_regex::Error::ParseError(_, cause) => invalid(&cause.to_string().to_lowercase()),
                        _ => invalid("it is malformed or too complex"),
                    })?;
                    let is_global = flags.contains('g');
                    cache.truncate(CACHED - 1);
                    cache.insert(0, Rc::new(Self { source: source.into(), flags: flags.into(), regex, is_global }));
                }
            }
            Ok(cache[0].clone())
        })
    }

    pub(crate) fn refuse_global(&self, function: &str) -> Result<()> {
        if self.is_global {
            bail!(INVALID_PARAMETER_VALUE, "{function}() does not support the \"global\" option");
        }
        Ok(())
    }

    pub(crate) fn is_match(&self, text: &str) -> Result<bool> {
        self.regex.is_match(text).map_err(too_complex)
    }

    /// The matches that start at or after a byte offset. An empty match may follow another directly.
    pub(crate) fn matches<'t>(
        &self,
        text: &'t str,
        mut offset: usize,
        interrupt: &Interrupt,
    ) -> impl Iterator<Item = Result<Captures<'t>>> {
        std::iter::from_fn(move || {
            let rest = text.get(offset..)?;
            // Each search may read all the rest.
            if let Err(reason) = interrupt.check() {
                offset = usize::MAX;
                return Some(Err(reason));
            }
            let found = self.regex.captures_from_pos(text, text.len() - rest.len()).map_err(too_complex).transpose()?;
            offset = match found.as_ref().ok().and_then(|captures| captures.get(0)) {
                Some(whole) if whole.start() < whole.end() => whole.end(),
                Some(empty) => empty.end() + text[empty.end()..].chars().next().map_or(1, char::len_utf8),
                None => usize::MAX,
            };
            Some(found)
        })
    }
}

fn invalid(why: &str) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression: {why}")
}

fn too_complex(_: fancy_regex::Error) -> Error {
    error!(INVALID_REGULAR_EXPRESSION, "regular expression failed: regular expression is too complex")
}

#[derive(Default)]
struct Options {
    is_caseless: bool,
    is_literal: bool,
    is_expanded: bool,
    /// `.` and `[^..]` do not match a newline.
    stops_at_lines: bool,
    /// `^` and `$` match at one.
    anchors_at_lines: bool,
}

impl Options {
    fn set(&mut self, flag: char) -> Result<()> {
        match flag {
            'g' => {}
            'i' | 'c' => self.is_caseless = flag == 'i',
            'x' | 't' => self.is_expanded = flag == 'x',
            'q' => self.is_literal = true,
            'n' | 'm' | 'p' | 'w' | 's' => {
                (self.stops_at_lines, self.anchors_at_lines) = ("nmp".contains(flag), "nmw".contains(flag));
            }
            'b' | 'e' => return Err(Error::unsupported(format_args!("the regular expression option \"{flag}\""))),
            _ => bail!(INVALID_PARAMETER_VALUE, "invalid regular expression option: \"{flag}\""),
        }
        Ok(())
    }
}

fn translate(mut source: &str, flags: &str) -> Result<String> {
    let mut options = Options::default();
    flags.chars().try_for_each(|flag| options.set(flag))?;
    if let Some(literal) = source.strip_prefix("***=").filter(|_| !options.is_literal) {
        (source, options.is_literal) = (literal, true);
    } else if !options.is_literal {
        source = source.strip_prefix("***:").unwrap_or(source);
        let embedded = source.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        if let Some((flags, rest)) = embedded.filter(|(flags, _)| flags.starts_with(char::is_alphabetic)) {
            flags.chars().try_for_each(|flag| options.set(flag)).map_err(|_| invalid("invalid embedded option"))?;
            source = rest;
        }
    }
    let modes = [(options.is_caseless, "(?i)"), (!options.stops_at_lines, "(?s)"), (options.anchors_at_lines, "(?m)")];
    let out = modes.into_iter().filter_map(|(is_on, mode)| is_on.then_some(mode)).collect();
    Translator { input: source.chars().peekable(), out, options }.run()
}

struct Translator<'a> {
    input: Peekable<Chars<'a>>,
    out: String,
    options: Options,
}

impl Translator<'_> {
    fn run(mut self) -> Result<String> {
        // Where in the output each alternative of the innermost open group starts, and the same for those around it.
        let (mut starts, mut enclosing, mut may_repeat) = (vec![self.out.len()], Vec::new(), false);
        while let Some(character) = self.input.next() {
            let has_operand = std::mem::replace(&mut may_repeat, true);
            match character {
                _ if self.options.is_literal => self.literal(character),
                _ if self.options.is_expanded && (character.is_whitespace() || character == '#') => {
                    while character == '#' && self.input.next_if(|&next| next != '\n').is_some() {}
                    may_repeat = has_operand;
                }
                '\\' => self.escape(false)?,
                '[' => self.bracket()?,
                '{' if !self.input.peek().is_some_and(char::is_ascii_digit) => self.literal(character),
                '*' | '+' | '?' | '{' => {
                    if !has_operand {
                        return Err(invalid("quantifier operand invalid"));
                    }
                    self.quantifier(character)?;
                    may_repeat = false;
                }
                '(' => {
                    self.group()?;
                    enclosing.push(std::mem::replace(&mut starts, vec![self.out.len()]));
                    may_repeat = false;
                }
                ')' => {
                    self.try_longer_first(&starts);
                    starts = enclosing.pop().ok_or_else(|| invalid("parentheses () not balanced"))?;
                    self.out.push(')');
                }
                '.' | '^' | '$' | '|' => {
                    self.out.push(character);
                    starts.extend((character == '|').then_some(self.out.len()));
                    may_repeat = character == '.';
                }
                _ => self.literal(character),
            }
        }
        self.try_longer_first(&starts);
        if enclosing.is_empty() { Ok(self.out) } else { Err(invalid("parentheses () not balanced")) }
    }

    /// Moves each alternative before those that it continues, as `ab` does `a`. Groups keep their numbers.
    fn try_longer_first(&mut self, starts: &[usize]) {
        if !(2..=MAX_REORDERED).contains(&starts.len()) {
            return;
        }
        let ends = starts[1..].iter().map(|next| next - 1).chain([self.out.len()]);
        let mut ordered: Vec<&str> = Vec::new();
        for alternative in starts.iter().zip(ends).map(|(&start, end)| &self.out[start..end]) {
            let is_continued = |shorter: &&str| alternative.starts_with(shorter) && !alternative.contains('(');
            ordered.insert(ordered.iter().position(is_continued).unwrap_or(ordered.len()), alternative);
        }
        let joined = ordered.join("|");
        self.out.replace_range(starts[0].., &joined);
    }

    fn eat(&mut self, text: &str) -> bool {
        let mut ahead = self.input.clone();
        let is_next = text.chars().all(|character| ahead.next() == Some(character));
        if is_next {
            self.input = ahead;
        }
        is_next
    }

    fn literal(&mut self, character: char) {
        if character.is_ascii_alphanumeric() {
            self.out.push(character);
        } else {
            self.out += &format!("\\x{{{:x}}}", u32::from(character));
        }
    }

    fn group(&mut self) -> Result<()> {
        self.out.push('(');
        match ["?:", "?=", "?!", "?<=", "?<!"].into_iter().find(|kind| self.eat(kind)) {
            Some(kind) => self.out += kind,
            None if self.eat("?#") => {
                while self.input.next_if(|&next| next != ')').is_some() {}
                self.out += "?:";
            }
            None if self.eat("?") => return Err(invalid("quantifier operand invalid")),
            None => {}
        }
        Ok(())
    }

    fn number(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let digits = std::iter::from_fn(|| self.input.next_if(|next| next.is_digit(radix))).take(most_digits);
        u32::from_str_radix(&digits.collect::<String>(), radix).ok()
    }

    fn quantifier(&mut self, first: char) -> Result<()> {
        if first == '{' {
            let least = self.number(10, 9).unwrap_or(0);
            let most = if self.eat(",") { self.number(10, 9) } else { Some(least) };
            if !self.eat("}") || !(least..=255).contains(&most.unwrap_or(least)) {
                return Err(invalid("invalid repetition count(s)"));
            }
            self.out += &format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default());
        } else {
            self.out.push(first);
        }
        self.out.extend(self.input.next_if_eq(&'?'));
        Ok(())
    }

    fn escape(&mut self, is_in_bracket: bool) -> Result<()> {
        let malformed = || invalid("invalid escape \\ sequence");
        let letter = self.input.next().ok_or_else(malformed)?;
        let class = match letter {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            's' => r"\s",
            'S' => r"\S",
            'w' => r"\w",
            'W' => r"\W",
            _ if is_in_bracket => "",
            'A' => r"\A",
            'Z' => r"\z",
            'm' => r"\b(?=\w)",
            'M' => r"\b(?<=\w)",
            'y' => r"\b",
            'Y' => r"\B",
            '1'..='9' => &format!("(?:\\{letter})"),
            _ => "",
        };
        if !class.is_empty() {
            self.out += class;
            return Ok(());
        }
        let code = match letter {
            'a' => Some(7),
            'b' => Some(8),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            'e' => Some(27),
            'B' => Some('\\'.into()),
            'c' => self.input.next().map(|control| u32::from(control) & 31),
            'u' => self.number(16, 4),
            'U' | 'x' => self.number(16, 8),
            '0' => self.number(8, 2).or(Some(0)),
            _ => (!letter.is_ascii_alphanumeric()).then_some(letter.into()),
        };
        self.literal(code.and_then(char::from_u32).ok_or_else(malformed)?);
        Ok(())
    }

    fn bracket(&mut self) -> Result<()> {
        if let Some((_, edge)) =
            [("[:<:]]", r"\b(?=\w)"), ("[:>:]]", r"\b(?<=\w)")].iter().find(|edge| self.eat(edge.0))
        {
            self.out += edge;
            return Ok(());
        }
        let is_negated = self.eat("^");
        self.out += if is_negated { "[^" } else { "[" };
        let start = self.out.len();
        loop {
            let is_first = self.out.len() == start;
            match self.input.next().ok_or_else(|| invalid("brackets [] not balanced"))? {
                ']' if !is_first => break,
                '-' if !is_first && self.input.peek() != Some(&']') => self.out.push('-'),
                '\\' => self.escape(true)?,
                '[' if self.eat(":") => self.class()?,
                '[' if self.eat(".") || self.eat("=") => {
                    let element = self.input.next().filter(|_| self.eat(".]") || self.eat("=]"));
                    self.literal(element.ok_or_else(|| invalid("invalid collating element"))?);
                }
                character => self.literal(character),
            }
        }
        self.out += if is_negated && self.options.stops_at_lines { r"\n]" } else { "]" };
        Ok(())
    }

    fn class(&mut self) -> Result<()> {
        let name: String = std::iter::from_fn(|| self.input.next_if(char::is_ascii_alphabetic)).collect();
        let members = match name.as_str() {
            _ if !self.eat(":]") => return Err(invalid("brackets [] not balanced")),
            "alpha" => r"\p{Alphabetic}",
            "alnum" => r"\p{Alphabetic}0-9",
            "lower" => r"\p{Lowercase}",
            "upper" => r"\p{Uppercase}",
            "space" => r"\s",
            "word" => r"\w",
            "print" => r"\P{Cc}",
            "graph" => r"[^\s\p{Cc}]",
            "ascii" | "blank" | "cntrl" | "digit" | "punct" | "xdigit" => &format!("[:{name}:]"),
            _ => return Err(invalid("invalid character class")),
        };
        self.out += members;
        Ok(())
    }
}
