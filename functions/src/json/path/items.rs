//! The items that a path gives. Each is handed on as it is found.
//!
//! In lax mode an array stands for its elements where an object or a scalar is wanted, anything stands for an array of
//! itself, and what is missing gives no item. In strict mode each of those is an error.

use freshet_types::json::Json;
use freshet_types::jsonpath::{LAST_LEVEL, Node, Path, Step};
use freshet_types::{Context, Error, Numeric, Result, SqlState, bail, error};

/// Steps can multiply the items.
const MOST_ITEMS: usize = 10_000_000;

type Sink<'s> = dyn FnMut(&Json) -> Result<()> + 's;

#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    root: &'a Json,
    variables: &'a [(String, Json)],
    context: &'a Context,
    pub is_strict: bool,
    /// Whether what is missing gives no item.
    forgives: bool,
    /// `@`.
    current: &'a Json,
    last: i64,
}

/// Whether it comes of the document's shape or numbers, so that `silent` hides it and a filter takes it for unknown.
pub(super) fn is_suppressible(error: &Error) -> bool {
    error.state.as_str().starts_with("2203")
        || [SqlState::DIVISION_BY_ZERO, SqlState::NUMERIC_VALUE_OUT_OF_RANGE].contains(&error.state)
}

fn number(value: Numeric) -> Json {
    Json::Number(value.to_string())
}

fn as_number(item: &Json) -> Result<Option<Numeric>> {
    if let Json::Number(digits) = item { Numeric::parse(digits).map(Some) } else { Ok(None) }
}

fn children(item: &Json) -> Vec<&Json> {
    match item {
        Json::Array(elements) => elements.iter().collect(),
        Json::Object(members) => members.iter().map(|member| &member.1).collect(),
        _ => Vec::new(),
    }
}

impl<'a> Walk<'a> {
    pub fn new(path: &Path, root: &'a Json, variables: &'a [(String, Json)], context: &'a Context) -> Self {
        Self { root, variables, context, is_strict: path.is_strict, forgives: !path.is_strict, current: root, last: 0 }
    }

    pub fn check(self) -> Result<()> {
        self.context.interrupt.check()
    }

    pub fn collect(self, node: &Node, items: &mut Vec<Json>) -> Result<()> {
        self.items(node, &mut |item| {
            if items.len() >= MOST_ITEMS {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a jsonpath gives more than {MOST_ITEMS} items");
            }
            items.push(item.clone());
            Ok(())
        })
    }

    /// The items of an operand, with arrays opened in lax mode.
    pub fn operands(self, node: &Node) -> Result<Vec<Json>> {
        let mut items = Vec::new();
        self.collect(node, &mut items)?;
        let opened = items.into_iter().flat_map(|item| match item {
            Json::Array(elements) if !self.is_strict => elements,
            item => vec![item],
        });
        Ok(opened.collect())
    }

    fn items(self, node: &Node, out: &mut Sink<'_>) -> Result<()> {
        match node {
            Node::Root => out(self.root),
            Node::Current => out(self.current),
            Node::Last => out(&number(self.last.into())),
            Node::Literal(value) => out(value),
            Node::Variable(name) => match self.variables.iter().find(|variable| variable.0 == *name) {
                Some((_, value)) => out(value),
                None => bail!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\""),
            },
            Node::Chain(start, steps) => self.items(start, &mut |item| self.follow(item, steps, true, out)),
            Node::Sign(is_minus, operand) => {
                self.operands(operand)?.iter().try_for_each(|item| match as_number(item)? {
                    Some(value) => out(&number(if *is_minus { -value } else { value })),
                    None => {
                        bail!(SQL_JSON_NUMBER_NOT_FOUND, "operand of unary jsonpath operator is not a numeric value")
                    }
                })
            }
            Node::Binary(operator, both) if !node.is_predicate() => out(&number(self.arithmetic(operator, both)?)),
            _ => out(&self.test(node)?.map_or(Json::Null, Json::Bool)),
        }
    }

    fn single_number(self, node: &Node) -> Result<Option<Numeric>> {
        if let [item] = &self.operands(node)?[..] { as_number(item) } else { Ok(None) }
    }

    fn arithmetic(self, operator: &str, [left, right]: &[Node; 2]) -> Result<Numeric> {
        let operand = |node, side: &str| {
            self.single_number(node)?.ok_or_else(|| {
                error!(
                    SINGLETON_SQL_JSON_ITEM_REQUIRED,
                    "{side} operand of jsonpath operator {operator} is not a single numeric value"
                )
            })
        };
        let (left, right) = (operand(left, "left")?, operand(right, "right")?);
        match operator {
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "*" => left.checked_mul(right),
            "/" => left.checked_div(right),
            _ => left.checked_rem(right),
        }
    }

    fn missing(self, state: SqlState, message: impl Into<String>) -> Result<()> {
        if self.forgives { Ok(()) } else { Err(Error::new(state, message)) }
    }

    /// `may_open` unless `item` is itself from an array that was opened for the first of `steps`.
    fn follow(self, item: &Json, steps: &[Step], may_open: bool, out: &mut Sink<'_>) -> Result<()> {
        let Some((step, rest)) = steps.split_first() else { return out(item) };
        self.check()?;
        let takes_arrays =
            matches!(step, Step::AnyElement | Step::Elements(_) | Step::Descend(..) | Step::Method("type" | "size"));
        let mut next = |item: &Json| self.follow(item, rest, true, out);
        match (step, item) {
            (_, Json::Array(elements)) if may_open && !self.is_strict && !takes_arrays => {
                elements.iter().try_for_each(|element| self.follow(element, steps, false, out))
            }
            (Step::Key(key), Json::Object(members)) => match members.iter().find(|member| member.0 == *key) {
                Some((_, value)) => next(value),
                None => self.missing(
                    SqlState::SQL_JSON_MEMBER_NOT_FOUND,
                    format!("JSON object does not contain key \"{key}\""),
                ),
            },
            (Step::Key(_), _) => self.missing(
                SqlState::SQL_JSON_MEMBER_NOT_FOUND,
                "jsonpath member accessor can only be applied to an object",
            ),
            (Step::AnyKey, Json::Object(_)) | (Step::AnyElement, Json::Array(_)) => {
                children(item).into_iter().try_for_each(next)
            }
            (Step::AnyKey, _) => self.missing(
                SqlState::SQL_JSON_OBJECT_NOT_FOUND,
                "jsonpath wildcard member accessor can only be applied to an object",
            ),
            (Step::Elements(ranges), Json::Array(elements)) => self.elements(elements, ranges, &mut next),
            (Step::AnyElement | Step::Elements(_), _) if self.is_strict => self
                .missing(SqlState::SQL_JSON_ARRAY_NOT_FOUND, "jsonpath array accessor can only be applied to an array"),
            (Step::AnyElement, _) => next(item),
            (Step::Elements(ranges), _) => self.elements(std::slice::from_ref(item), ranges, &mut next),
            (Step::Descend(from, to), _) => descend(item, 0, (*from, *to), &mut |item| {
                Self { forgives: true, ..self }.follow(item, rest, true, out)
            }),
            (Step::Filter(condition), _) => match (Walk { current: item, ..self }).test(condition)? {
                Some(true) => next(item),
                _ => Ok(()),
            },
            (Step::Method(name), _) => self.method(name, item, &mut next),
        }
    }

    fn elements(self, elements: &[Json], ranges: &[(Node, Option<Node>)], out: &mut Sink<'_>) -> Result<()> {
        let last = elements.len() as i64 - 1;
        let index = |node| match (Self { last, ..self }).single_number(node)? {
            Some(index)
                if let Ok(index) = index.trunc(0)?.to_i64()
                    && i32::try_from(index).is_ok() =>
            {
                Ok(index)
            }
            _ => Err(error!(INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is not a single integer")),
        };
        for (from, to) in ranges {
            let from = index(from)?;
            let to = to.as_ref().map_or(Ok(from), index)?;
            if from < 0 || from > to || to > last {
                self.missing(SqlState::INVALID_SQL_JSON_SUBSCRIPT, "jsonpath array subscript is out of bounds")?;
            }
            (from.max(0)..=to.min(last)).try_for_each(|at| out(&elements[at as usize]))?;
        }
        Ok(())
    }

    fn method(self, name: &str, item: &Json, out: &mut Sink<'_>) -> Result<()> {
        match (name, item) {
            ("type", _) => out(&Json::String(crate::json::type_name(&item.text()).to_owned())),
            ("size", Json::Array(elements)) => out(&number((elements.len() as i64).into())),
            ("size", _) if !self.is_strict => out(&number(1.into())),
            ("size", _) => self.missing(
                SqlState::SQL_JSON_ARRAY_NOT_FOUND,
                "jsonpath item method .size() can only be applied to an array",
            ),
            ("keyvalue", Json::Object(members)) => members.iter().try_for_each(|(key, value)| {
                let pair = [("id", number(0.into())), ("key", Json::String(key.clone())), ("value", value.clone())];
                out(&Json::object(pair.map(|(name, value)| (name.to_owned(), value)).into()))
            }),
            ("keyvalue", _) => {
                bail!(SQL_JSON_OBJECT_NOT_FOUND, "jsonpath item method .keyvalue() can only be applied to an object")
            }
            ("double", Json::Number(_)) => out(item),
            ("double", Json::String(text))
                if let Ok(value) = text.trim().parse::<f64>()
                    && value.is_finite() =>
            {
                out(&number(Numeric::from_f64(value)?))
            }
            (_, Json::Number(digits)) => {
                let value = Numeric::parse(digits)?;
                let whole = value.trunc(0)?;
                out(&number(match name {
                    "abs" => value.abs(),
                    "floor" => whole.checked_sub(i64::from(whole > value).into())?,
                    _ => whole.checked_add(i64::from(whole < value).into())?,
                }))
            }
            _ => bail!(
                NON_NUMERIC_SQL_JSON_ITEM,
                "jsonpath item method .{name}() can only be applied to a numeric value"
            ),
        }
    }
}

fn descend(item: &Json, level: u32, (from, to): (u32, u32), out: &mut Sink<'_>) -> Result<()> {
    let is_leaf = level > 0 && !matches!(item, Json::Array(_) | Json::Object(_));
    if level >= from || (from == LAST_LEVEL && to == LAST_LEVEL && is_leaf) {
        out(item)?;
    }
    children(item).into_iter().filter(|_| level < to).try_for_each(|child| descend(child, level + 1, (from, to), out))
}
