//! The SQL/JSON path language. A `jsonpath` is held as it prints.

mod parse;
mod print;

use crate::json::Json;

#[derive(Debug)]
pub struct Path {
    pub is_strict: bool,
    pub node: Node,
}

#[derive(Debug)]
pub enum Node {
    Root,
    Current,
    Last,
    Variable(String),
    Literal(Json),
    Chain(Box<Node>, Vec<Step>),
    /// `-`, or with `false` `+`.
    Sign(bool, Box<Node>),
    /// Any infix operator, `starts with` too. Inequality is `!=`.
    Binary(&'static str, Box<[Node; 2]>),
    Not(Box<Node>),
    Exists(Box<Node>),
    IsUnknown(Box<Node>),
    LikeRegex {
        text: Box<Node>,
        pattern: String,
        flags: String,
    },
}

#[derive(Debug)]
pub enum Step {
    Key(String),
    AnyKey,
    AnyElement,
    /// Each a subscript, or a range of them.
    Elements(Vec<(Node, Option<Node>)>),
    /// `.**`, between two levels. [`LAST_LEVEL`] is `last`.
    Descend(u32, u32),
    Filter(Node),
    Method(&'static str),
}

pub const LAST_LEVEL: u32 = u32::MAX;

/// The infix operators, from those that bind least.
const LEVELS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<>", "<=", ">=", "<", ">", "starts with"], &["+", "-"], &["*", "/", "%"]];
const COMPARISON: usize = 2;

impl Node {
    /// How tightly its operator binds.
    fn level(&self) -> usize {
        match self {
            Self::Binary(operator, _) => LEVELS.iter().position(|level| level.contains(operator)).unwrap_or_default(),
            Self::Sign(..) => LEVELS.len(),
            _ => LEVELS.len() + 1,
        }
    }

    /// Whether it is true, false or unknown, and not a sequence of items.
    pub fn is_predicate(&self) -> bool {
        matches!(self, Self::Not(_) | Self::Exists(_) | Self::IsUnknown(_) | Self::LikeRegex { .. })
            || self.level() <= COMPARISON
    }
}
