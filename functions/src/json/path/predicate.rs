//! A path's conditions. `None` is unknown, which is also what a condition is when an operand fails.

use std::cmp::Ordering;

use freshet_types::json::Json;
use freshet_types::jsonpath::Node;
use freshet_types::{Error, Numeric, Result};

use super::items::{Walk, is_suppressible};
use crate::pattern::Pattern;

impl Walk<'_> {
    pub fn test(self, node: &Node) -> Result<Option<bool>> {
        self.try_test(node).or_else(|error| if is_suppressible(&error) { Ok(None) } else { Err(error) })
    }

    fn try_test(self, node: &Node) -> Result<Option<bool>> {
        match node {
            Node::Not(inner) => Ok(self.test(inner)?.map(|holds| !holds)),
            Node::IsUnknown(inner) => Ok(Some(self.test(inner)?.is_none())),
            Node::Exists(inner) => {
                let mut items = Vec::new();
                match self.collect(inner, &mut items) {
                    Err(error) if self.is_strict || items.is_empty() => Err(error),
                    _ => Ok(Some(!items.is_empty())),
                }
            }
            Node::Binary(operator @ ("&&" | "||"), both) => {
                let (decisive, left) = (Some(*operator == "||"), self.test(&both[0])?);
                let right = if left == decisive { left } else { self.test(&both[1])? };
                Ok(if right == decisive { right } else { left.and(right) })
            }
            Node::Binary(operator, both) => {
                let (left, right) = (self.operands(&both[0])?, self.operands(&both[1])?);
                self.any(left.iter().flat_map(|left| right.iter().map(move |right| compare(left, operator, right))))
            }
            Node::LikeRegex { text, pattern, flags } => {
                let lines = match (flags.contains('s'), flags.contains('m')) {
                    (true, true) => 'w',
                    (true, false) => 's',
                    (false, true) => 'n',
                    (false, false) => 'p',
                };
                let flags: String = flags
                    .chars()
                    .filter(|flag| "ixq".contains(*flag))
                    .chain((!flags.contains('q')).then_some(lines))
                    .collect();
                let pattern = Pattern::get(pattern, &flags)?;
                self.any(self.operands(text)?.iter().map(|item| match item {
                    Json::String(text) => pattern.is_match(text).map(Some),
                    _ => Ok(None),
                }))
            }
            _ => Err(Error::internal("a jsonpath condition is not one")),
        }
    }

    /// In strict mode one unknown outweighs all that are true.
    fn any(self, outcomes: impl Iterator<Item = Result<Option<bool>>>) -> Result<Option<bool>> {
        let (decisive, mut found) = (if self.is_strict { None } else { Some(true) }, Some(false));
        for outcome in outcomes {
            self.check()?;
            match outcome? {
                outcome if outcome == decisive => return Ok(outcome),
                Some(false) => {}
                outcome => found = outcome,
            }
        }
        Ok(found)
    }
}

fn compare(left: &Json, operator: &str, right: &Json) -> Result<Option<bool>> {
    let order = match (left, right) {
        (Json::String(text), Json::String(start)) if operator == "starts with" => {
            return Ok(Some(text.starts_with(start)));
        }
        _ if operator == "starts with" => return Ok(None),
        (Json::Null, Json::Null) => Ordering::Equal,
        (Json::Null, _) | (_, Json::Null) => return Ok(Some(operator == "!=")),
        (Json::Bool(left), Json::Bool(right)) => left.cmp(right),
        (Json::Number(left), Json::Number(right)) => Numeric::parse(left)?.cmp(&Numeric::parse(right)?),
        (Json::String(left), Json::String(right)) => left.cmp(right),
        _ => return Ok(None),
    };
    Ok(Some(match operator {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }))
}
