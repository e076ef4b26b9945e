//! Prints a path as PostgreSQL does.

use std::fmt::{self, Display, Formatter};

use super::{LAST_LEVEL, Node, Path, Step};
use crate::json::{Json, write_string};

/// A node, and whether an operator of its own needs brackets.
struct Shown<'a>(&'a Node, bool);

fn quoted(text: &str) -> String {
    let mut out = String::new();
    write_string(text, &mut out);
    out
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_strict { "strict " } else { "" }, Shown(&self.node, true))
    }
}

impl<'a> Display for Shown<'a> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(node, is_bracketed) = *self;
        let operand = |inner: &'a Node| Shown(inner, inner.level() <= node.level());
        match node {
            Node::Binary(..) | Node::Sign(..) | Node::LikeRegex { .. } if is_bracketed => {
                write!(f, "({})", Shown(node, false))
            }
            Node::Root => f.write_str("$"),
            Node::Current => f.write_str("@"),
            Node::Last => f.write_str("last"),
            Node::Variable(name) => write!(f, "${}", quoted(name)),
            Node::Literal(value) => f.write_str(&value.text()),
            Node::Chain(start, steps) => {
                match **start {
                    Node::Literal(Json::Number(_)) | Node::Not(_) | Node::Exists(_) | Node::IsUnknown(_) => {
                        write!(f, "({})", Shown(start, false))?;
                    }
                    _ => Shown(start, true).fmt(f)?,
                }
                steps.iter().try_for_each(|step| step.fmt(f))
            }
            Node::Sign(is_minus, inner) => write!(f, "{}{}", if *is_minus { '-' } else { '+' }, operand(inner)),
            Node::Binary(operator, both) => write!(f, "{} {operator} {}", operand(&both[0]), operand(&both[1])),
            Node::Not(inner) => write!(f, "!({})", Shown(inner, false)),
            Node::Exists(inner) => write!(f, "exists ({})", Shown(inner, false)),
            Node::IsUnknown(inner) => write!(f, "({}) is unknown", Shown(inner, false)),
            Node::LikeRegex { text, pattern, flags } => {
                write!(f, "{} like_regex {}", operand(text), quoted(pattern))?;
                if flags.is_empty() { Ok(()) } else { write!(f, " flag \"{flags}\"") }
            }
        }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let level = |level: &u32| if *level == LAST_LEVEL { "last".to_owned() } else { level.to_string() };
        match self {
            Self::Key(key) => write!(f, ".{}", quoted(key)),
            Self::AnyKey => f.write_str(".*"),
            Self::AnyElement => f.write_str("[*]"),
            Self::Elements(ranges) => {
                let range = |(from, to): &(Node, Option<Node>)| match to {
                    Some(to) => format!("{} to {}", Shown(from, false), Shown(to, false)),
                    None => Shown(from, false).to_string(),
                };
                write!(f, "[{}]", ranges.iter().map(range).collect::<Vec<_>>().join(","))
            }
            Self::Descend(0, LAST_LEVEL) => f.write_str(".**"),
            Self::Descend(from, to) if from == to => write!(f, ".**{{{}}}", level(from)),
            Self::Descend(from, to) => write!(f, ".**{{{} to {}}}", level(from), level(to)),
            Self::Filter(condition) => write!(f, "?({})", Shown(condition, false)),
            Self::Method(name) => write!(f, ".{name}()"),
        }
    }
}
