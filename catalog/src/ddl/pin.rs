//! Rewrites the text of a new query so that other sessions, and a restore, read it as its creator did.

use std::ops::Range;

use freshet_planner::bind::{self, Mentions};
use freshet_planner::catalog::{Catalog as _, Routine};
use freshet_types::text::{self, quote_ident, quote_literal};
use freshet_types::{Base, Context, Oid, Type, Value};

use super::draft::Draft;
use super::rebind::parse_query;
use super::respell::{edited, schema_prefixes};

impl Draft<'_> {
    /// With no constant that depends on `search_path`, `DateStyle` or `TimeZone`.
    pub(super) fn pinned_view(&self, query: &str) -> String {
        let mentions = parse_query(query).and_then(|data| bind::mentions(&data, self, false).ok()).unwrap_or_default();
        self.pinned(query, &mentions, false)
    }

    /// The body of a function, with no such constant and with a schema before each name.
    pub(super) fn pinned_body(&self, name: &str, routine: &Routine) -> String {
        self.pinned(&routine.body, &bind::routine_mentions(name, routine, self).unwrap_or_default(), true)
    }

    fn pinned(&self, query: &str, mentions: &Mentions, pins_names: bool) -> String {
        let constant = |(range, written): &(Range<usize>, String)| {
            Some((range.clone(), quote_literal(&self.pinned_constant(mentions, written)?)))
        };
        let mut edits: Vec<_> = mentions.strings.iter().filter_map(constant).collect();
        if pins_names {
            edits.extend(schema_prefixes(&self.catalog, mentions, |object| !self.catalog.is_temporary(object.id)));
        }
        edited(query, edits)
    }

    /// `None` if it needs no other spelling, or is not read in the same way wherever it stands.
    fn pinned_constant(&self, mentions: &Mentions, written: &str) -> Option<String> {
        let readings: Vec<_> = mentions.readings.iter().filter(|reading| reading.0 == written).collect();
        let (_, value, ty) = *readings.first()?;
        let places = mentions.strings.iter().filter(|string| string.1 == written).count();
        if readings.len() < places || readings.iter().any(|other| other.2 != *ty) {
            return None;
        }
        let neutral =
            Context { zone: Context::default().zone, date_style: Default::default(), ..self.context().clone() };
        match value {
            Value::Int(id) if *ty == Type::REGCLASS => {
                let object = self.catalog.get(Oid(*id as u32)).filter(|own| !self.catalog.is_temporary(own.id))?;
                Some(format!("{}.{}", quote_ident(self.catalog.name_of(object.parent)), quote_ident(&object.name)))
            }
            _ if !matches!(ty.base, Base::Date | Base::Timestamp | Base::TimestampTz) => None,
            _ if text::parse((*ty).into(), written, &neutral).is_ok_and(|own| own == *value) => None,
            _ => Some(text::format(*ty, value, &neutral)),
        }
    }
}
