//! Where a query's text names stored relations and their columns, so that it can be brought up to date after an ALTER.

use std::ops::Range;

use freshet_types::{Oid, Type, Value};
use sqlparser::ast::{self, Ident, SelectItem, SelectItemQualifiedWildcardKind};
use sqlparser::tokenizer::Span;

use super::Binder;
use super::scope::{Attribute, unqualified};
use crate::catalog::Name;
use crate::sql::bytes;

/// Ranges are of bytes.
#[derive(Default)]
pub struct Mentions {
    pub tables: Vec<TableMention>,
    /// The types (a table may be one) and functions of users that it names with no schema, each with where its name starts.
    pub others: Vec<(usize, Oid)>,
    pub columns: Vec<ColumnMention>,
    pub stars: Vec<(Range<usize>, Vec<Shown>)>,
    /// Where a name of the select list stands alone, and so names its column of the result too.
    pub targets: Vec<Range<usize>>,
    /// Names that count where no column is written out: in USING, NATURAL or a whole row, or as the name of a
    /// result's column or of a WITH query.
    pub implied: Vec<String>,
    /// The names of the columns on either side of each NATURAL JOIN.
    pub natural: Vec<String>,
    /// The relations whose rows it takes whole.
    pub whole_rows: Vec<Oid>,
    /// Each string constant.
    pub strings: Vec<(Range<usize>, String)>,
    /// Those that were read as a type other than text, each with its value.
    pub readings: Vec<(String, Value, Type)>,
}

pub struct TableMention {
    pub relation: Oid,
    pub range: Range<usize>,
    pub is_qualified: bool,
    pub alias_end: Option<usize>,
    /// Where each name is that its alias gives to a column.
    pub listed: Vec<Range<usize>>,
}

pub struct ColumnMention {
    /// Of the last part of the name.
    pub range: Range<usize>,
    /// With a qualifier only if none was written.
    pub column: Shown,
}

/// A column as a query may name it.
pub struct Shown {
    pub qualifier: Option<String>,
    pub name: String,
    pub read: Option<(Oid, usize)>,
}

impl Binder<'_> {
    pub(super) fn mention_table(&mut self, relation: Oid, name: &ast::ObjectName, alias: Option<&ast::TableAlias>) {
        let parts = super::row::idents(name);
        if let (Some(mentions), Some(first), Some(last)) = (&mut self.mentions, parts.first(), parts.last()) {
            let alias_end = alias.map(|alias| bytes(alias.name.span).end);
            let listed = alias.iter().flat_map(|alias| &alias.columns).map(|column| bytes(column.name.span)).collect();
            let range = bytes(Span::new(first.span.start, last.span.end));
            mentions.tables.push(TableMention { relation, range, is_qualified: parts.len() > 1, alias_end, listed });
        }
    }

    pub(super) fn mention_column(&mut self, name: &Ident, is_qualified: bool, attribute: &Attribute) {
        let Some(mut mentions) = self.mentions.take() else { return };
        let mut column = self.shown(attribute);
        column.qualifier.take_if(|_| is_qualified);
        mentions.columns.push(ColumnMention { range: bytes(name.span), column });
        self.mentions = Some(mentions);
    }

    pub(super) fn mention_other(&mut self, id: Oid, name: &Name, span: Span) {
        self.mentions
            .iter_mut()
            .filter(|_| name.schema.is_none())
            .for_each(|mentions| mentions.others.push((bytes(span).start, id)));
    }

    pub(super) fn mention_implied(&mut self, name: &str) {
        self.mentions.iter_mut().for_each(|mentions| mentions.implied.push(name.to_owned()));
    }

    pub(super) fn mention_natural<'n>(&mut self, sides: impl Iterator<Item = &'n Attribute>) {
        if let Some(mentions) = &mut self.mentions {
            mentions.natural.extend(sides.map(|attribute| attribute.name.clone()));
        }
    }

    pub(super) fn mention_whole_row(&mut self, relation: Oid) {
        self.mentions.iter_mut().for_each(|mentions| mentions.whole_rows.push(relation));
    }

    /// `item` has been bound.
    pub(super) fn mention_target(&mut self, item: &SelectItem) {
        let Some(mut mentions) = self.mentions.take() else { return };
        match item {
            SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => mentions.targets.push(bytes(name.span)),
            SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => {
                mentions.targets.extend(parts.last().map(|name| bytes(name.span)));
            }
            SelectItem::UnnamedExpr(expr) => mentions.implied.push(self.label(expr)),
            SelectItem::ExprWithAlias { alias, .. } => mentions.implied.push(alias.value.clone()),
            SelectItem::Wildcard(star) => {
                let columns = unqualified(&self.level.items).map(|attribute| self.shown(attribute));
                mentions.stars.push((bytes(star.wildcard_token.0.span), columns.collect()));
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), star) => {
                self.mentions = Some(mentions);
                return self.mention_star(name, Some(star.wildcard_token.0.span));
            }
            _ => {}
        }
        self.mentions = Some(mentions);
    }

    /// Of `name.*`. Where the parser does not say where the star is, it is taken to follow the dot.
    pub(super) fn mention_star(&mut self, name: &ast::ObjectName, star: Option<Span>) {
        let Some(mut mentions) = self.mentions.take() else { return };
        let parts = super::row::idents(name);
        if let (Ok(item), Some(first), Some(last)) = (self.item(&parts), parts.first(), parts.last()) {
            let end = star.map_or(bytes(last.span).end + ".*".len(), |star| bytes(star).end);
            let own = |attribute| Shown { qualifier: item.name.clone(), ..self.shown(attribute) };
            mentions.stars.push((bytes(first.span).start..end, item.attributes.iter().map(own).collect()));
        }
        self.mentions = Some(mentions);
    }

    fn shown(&self, attribute: &Attribute) -> Shown {
        let is_same = |other: &Attribute| other.name == attribute.name && other.expr == attribute.expr;
        let owner = self.levels().flat_map(|level| &level.items).find(|item| item.attributes.iter().any(is_same));
        let qualifier = owner.and_then(|item| item.name.clone());
        Shown { qualifier, name: attribute.name.clone(), read: attribute.read }
    }
}
