//! Proposes columns for JSON objects of which some have been seen.

use freshet_types::text::{parse, quote_ident};
use freshet_types::{Context, Type};

use crate::object::members;

const MOST_COLUMNS: usize = 200;

#[derive(Default)]
pub struct Proposal {
    /// In the order in which they were first seen. One that has only been null has no type yet.
    columns: Vec<(String, Option<Type>)>,
}

fn type_of(json: &str) -> Option<Type> {
    let reads_as = |ty: Type, text: &str| parse(ty.into(), text, &Context::default()).is_ok();
    Some(match json.as_bytes().first()? {
        b'n' => return None,
        b't' | b'f' => Type::BOOL,
        b'{' | b'[' => Type::JSONB,
        b'"' => match json.trim_matches('"') {
            // PostgreSQL would take a word such as "today" for a time too.
            text if text.as_bytes().get(4) != Some(&b'-') => Type::TEXT,
            text if text.len() == 10 && reads_as(Type::DATE, text) => Type::DATE,
            text if text.len() > 10 && reads_as(Type::TIMESTAMPTZ, text) => Type::TIMESTAMPTZ,
            _ => Type::TEXT,
        },
        _ if json.parse::<i64>().is_ok() => Type::INT8,
        _ if json.contains(['e', 'E']) => Type::FLOAT8,
        _ => Type::NUMERIC,
    })
}

/// The type that takes the values of both.
fn wider(a: Type, b: Type) -> Type {
    let ladders = [&[Type::INT8, Type::NUMERIC, Type::FLOAT8][..], &[Type::DATE, Type::TIMESTAMPTZ]];
    let on = |ladder: &[Type]| {
        let [a, b] = [a, b].map(|ty| ladder.iter().position(|step| *step == ty));
        Some(ladder[a?.max(b?)])
    };
    match ladders.into_iter().find_map(on) {
        _ if a == b => a,
        Some(ty) => ty,
        None if a == Type::JSONB || b == Type::JSONB => Type::JSONB,
        None => Type::TEXT,
    }
}

impl Proposal {
    /// Gives the names of the object's members, of which there are none if it is not an object.
    pub fn see(&mut self, object: &str) -> Vec<String> {
        let members = members(object).unwrap_or_default();
        for (name, value) in
            members.iter().filter(|(name, _)| (1..=freshet_types::text::NAME_BYTES).contains(&name.len()))
        {
            let (seen, has_room) = (type_of(value), self.columns.len() < MOST_COLUMNS);
            match self.columns.iter_mut().find(|column| column.0 == *name) {
                Some((_, ty)) => *ty = ty.iter().copied().chain(seen).reduce(wider),
                None => self.columns.extend(has_room.then(|| (name.clone(), seen))),
            }
        }
        members.into_iter().map(|member| member.0).collect()
    }

    /// Each column as CREATE STREAM would have it.
    pub fn definitions(&self) -> Vec<String> {
        self.columns.iter().map(|(name, ty)| format!("{} {}", quote_ident(name), ty.unwrap_or(Type::TEXT))).collect()
    }
}
