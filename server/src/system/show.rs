//! SHOW STREAMS, and SHOW CREATE: the statements that make an object again, without its rows, owner or grants.

use std::sync::Arc;

use freshet_catalog::ddl::parse_query;
use freshet_catalog::{
    Derived, Identity, Object, ObjectKind, Publisher, Relation, RelationKind, Secret, Sink, Subscription, Topic,
    written_continuous_options,
};
use freshet_planner::catalog::Name;
use freshet_planner::sql::{Data, EmitFrom};
use freshet_types::text::{quote_ident, quote_literal};
use freshet_types::{Error, Field, Result, Type, bail};

use super::definitions::{before_emit, constraint_text, index_definition, renamed_columns};
use super::model::{Attribute, Class, class, constraints};
use super::monitor::readable_streams;
use crate::caller::Caller;
use crate::link::Address;
use crate::link::kafka::Registry;
use crate::link::webhook::Webhook;

pub fn stream_fields() -> Arc<[Field]> {
    ["name", "schema", "kind", "status", "rows"].map(|name| Field::new(name, Type::TEXT)).into()
}

pub fn create_fields() -> Arc<[Field]> {
    [Field::new("create_statement", Type::TEXT)].into()
}

pub fn streams(caller: &Caller) -> Result<Vec<Vec<String>>> {
    let mut all = readable_streams(caller)?;
    all.sort_by(|a, b| (&a.schema, &a.object.name).cmp(&(&b.schema, &b.object.name)));
    let rows = all.into_iter().map(|stream| {
        vec![
            stream.object.name.clone(),
            stream.schema,
            stream.kind.to_owned(),
            stream.status.to_owned(),
            stream.rows.to_string(),
        ]
    });
    Ok(rows.collect())
}

pub fn create(caller: &Arc<Caller>, kind: ObjectKind, name: &Name) -> Result<String> {
    let (statements, kept) = match kind {
        ObjectKind::Subscription | ObjectKind::Source | ObjectKind::Sink => {
            let object = caller.catalog.subscription(caller.scope.database, &name.name)?;
            let subscription = object.subscription().ok_or_else(|| Error::internal("a subscription is not one"))?;
            if kind != ObjectKind::Subscription && kind != object.object_kind() {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {}", object.name, kind.noun());
            }
            let kept = match &subscription.source {
                Publisher::Local { plan, .. } if subscription.sink.is_none() => Some((&plan.zone, plan.date_style)),
                Publisher::Remote { locale, .. } => Some((&locale.zone, locale.date_style)),
                _ => None,
            };
            (create_subscription(caller, object, subscription)?, kept)
        }
        ObjectKind::Table | ObjectKind::Stream | ObjectKind::View | ObjectKind::MaterializedView => {
            let object = caller.catalog.resolve(&caller.scope, name)?;
            let is_wanted = |relation: &&Relation| relation.is_stored() != (kind == ObjectKind::View);
            let (Some(own), Some(relation)) = (class(caller, object.id), object.relation().filter(is_wanted)) else {
                bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {}", object.name, kind.noun());
            };
            (
                create_relation(caller, own, object, relation),
                object.derived().map(|own| (&own.plan.zone, own.plan.date_style)),
            )
        }
        _ => return Err(Error::unsupported(format_args!("SHOW CREATE {}", kind.noun().to_ascii_uppercase()))),
    };
    // A continuous query keeps these settings of its creator.
    let (context, mut before, mut after) = (caller.context(None), Vec::new(), Vec::new());
    if let Some((zone, style)) = kept {
        let zones = ("TimeZone", zone.clone(), context.zone.name().to_owned());
        for (name, its, ours) in [zones, ("DateStyle", style.to_string(), context.date_style.to_string())] {
            if its != ours {
                before.push(format!("SET {name} = {}", quote_literal(&its)));
                after.push(format!("SET {name} = {}", quote_literal(&ours)));
            }
        }
    }
    Ok([before, statements, after].concat().join(";\n"))
}

fn with(options: impl IntoIterator<Item = (String, String)>) -> String {
    let written = |(name, value): (String, String)| {
        format!("{} = {}", name.split('.').map(quote_ident).collect::<Vec<_>>().join("."), quote_literal(&value))
    };
    let all: Vec<_> = options.into_iter().map(written).collect();
    if all.is_empty() { String::new() } else { format!(" WITH ({})", all.join(", ")) }
}

fn create_relation(caller: &Caller, own: Class, object: &Object, relation: &Relation) -> Vec<String> {
    let (name, noun) = (caller.catalog.display_name(&caller.scope, object), object.noun().to_ascii_uppercase());
    let options = relation.options.written.iter().cloned();
    let body = match &relation.kind {
        RelationKind::View(_) => {
            format!("{} AS {}", renamed_columns(object), before_emit(caller, object))
        }
        RelationKind::Derived(Derived { options: own, .. }) => {
            let options = with(written_continuous_options(*own).into_iter().chain(options));
            format!("{}{options} AS {}", renamed_columns(object), before_emit(caller, object))
        }
        RelationKind::Table | RelationKind::Stream => {
            let columns = own.attributes(caller).into_iter().map(|attribute| column(caller, attribute));
            let constraints = constraints(caller).filter(|constraint| constraint.table.id == own.id);
            let constraints = constraints
                .map(|own| format!("CONSTRAINT {} {}", quote_ident(own.name), constraint_text(caller, own, false)));
            let elements: Vec<_> = columns.chain(constraints).map(|element| format!("\n    {element}")).collect();
            format!(
                " ({}\n){}{}",
                elements.join(","),
                if relation.append_only { " APPEND ONLY" } else { "" },
                with(options)
            )
        }
    };
    let indexes = caller.catalog.indexes(own.id).filter(|(_, index)| !index.is_implicit && index.constraint.is_none());
    let indexes = indexes.filter_map(|(index, _)| index_definition(caller, index.id, 0, true));
    let on_columns = relation
        .columns
        .iter()
        .filter_map(|own| comment("COLUMN", &format!("{name}.{}", quote_ident(&own.name)), &own.comment));
    let comments = comment(&noun, &name, &object.comment).into_iter().chain(on_columns);
    std::iter::once(format!("CREATE {noun} {name}{body}")).chain(indexes).chain(comments).collect()
}

fn comment(noun: &str, name: &str, text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| format!("COMMENT ON {noun} {name} IS {}", quote_literal(text)))
}

fn column(caller: &Caller, attribute: Attribute) -> String {
    let (name, ty) = (quote_ident(attribute.name), attribute.ty);
    let sequence = attribute.sequence(caller).and_then(Object::sequence);
    if let (Some(identity), Some(own)) = (attribute.column.and_then(|column| column.identity), sequence) {
        let when = if identity == Identity::Always { "ALWAYS" } else { "BY DEFAULT" };
        let (start, increment, min, max, cycle) =
            (own.start, own.increment, own.min, own.max, if own.cycles { " CYCLE" } else { "" });
        return format!(
            "{name} {ty} GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max}{cycle})"
        );
    }
    let serials = [(Type::INT2, "smallserial"), (Type::INT4, "serial"), (Type::INT8, "bigserial")];
    let is_serial = sequence.is_some() && attribute.default(caller).is_some_and(|default| default.contains("nextval("));
    if let Some((_, serial)) = serials.iter().find(|(own, _)| is_serial && *own == ty.ty) {
        return format!("{name} {serial}");
    }
    let ty = caller.catalog.type_name(&caller.scope, ty, attribute.domain());
    let default = attribute.default(caller).map_or(String::new(), |default| match attribute.generated() {
        Some(_) => format!(" GENERATED ALWAYS AS ({default}) STORED"),
        None => format!(" DEFAULT {default}"),
    });
    format!("{name} {ty}{}{default}", if attribute.is_not_null() { " NOT NULL" } else { "" })
}

fn without_password(connection: &Secret) -> Result<String> {
    Ok(quote_literal(&Address::parse(&connection.0)?.without_password))
}

fn kafka(topic: &Topic) -> Result<String> {
    let registry = topic.registry.as_ref().map(Registry::new).transpose()?;
    let settings = topic.written().into_iter().chain(registry.map(|own| ("schema_registry".to_owned(), own.origin())));
    let written = settings.map(|(name, value)| format!("{} = {}", quote_ident(&name), quote_literal(&value)));
    Ok(format!("KAFKA ({})", written.collect::<Vec<_>>().join(", ")))
}

/// Passwords and other secrets are left out, as is all of a URL but the origin.
fn create_subscription(caller: &Caller, object: &Object, subscription: &Subscription) -> Result<Vec<String>> {
    let (catalog, name, noun) = (&caller.catalog, quote_ident(&object.name), object.noun().to_ascii_uppercase());
    match subscription.connects() {
        true => catalog.check_owner(caller.scope.role, object)?,
        false => catalog.check_privilege(caller.scope.role, object.id, freshet_catalog::Privilege::Select)?,
    }
    let mut options = subscription.options.written();
    let body = match (&subscription.source, &subscription.sink) {
        (Publisher::Postgres(upstream), _) => {
            options.extend(upstream.schema.clone().map(|schema| ("schema".to_owned(), schema)));
            let names: Vec<_> = upstream.publications.iter().map(|name| quote_ident(name)).collect();
            format!(" CONNECTION {} PUBLICATION {}", without_password(&upstream.connection)?, names.join(", "))
        }
        _ if let Some((topic, target)) = subscription.intake() => {
            format!(" INTO {} FROM {}", catalog.display_name(&caller.scope, catalog.object(target)?), kafka(topic)?)
        }
        (Publisher::Local { stream, .. }, Some(sink)) => {
            let into = match sink {
                Sink::Kafka(topic) => kafka(topic)?,
                Sink::Http { url, .. } => format!("HTTP (url = {})", quote_literal(&Webhook::new(url, None)?.origin())),
                Sink::Postgres { connection, table } => {
                    format!(
                        "POSTGRES (connection = {}, table = {})",
                        without_password(connection)?,
                        quote_literal(table)
                    )
                }
            };
            format!(" FROM {} INTO {into}", catalog.display_name(&caller.scope, catalog.object(*stream)?))
        }
        _ => query_subscription(caller, object, subscription)?,
    };
    let disable = (!subscription.is_enabled).then(|| format!("ALTER {noun} {name} DISABLE"));
    let create = format!("CREATE {noun} {name}{body}{}", with(options));
    Ok([Some(create), disable, comment(&noun, &name, &object.comment)].into_iter().flatten().collect())
}

/// What follows the name of a subscription to a query, up to its options.
fn query_subscription(caller: &Caller, object: &Object, subscription: &Subscription) -> Result<String> {
    let (catalog, mut head) = (&caller.catalog, String::new());
    if let Publisher::Remote { connection, .. } = &subscription.source {
        head = format!(" CONNECTION {}", without_password(connection)?);
    }
    if let Some(target) = &subscription.target {
        head += &format!(" INTO {}", catalog.display_name(&caller.scope, catalog.object(target.relation)?));
    }
    let start = match parse_query(&subscription.sql).as_ref().and_then(Data::emit).and_then(|emit| emit.start.as_ref())
    {
        Some(EmitFrom::Snapshot) => " FROM SNAPSHOT".to_owned(),
        Some(EmitFrom::Offset(offset)) => format!(" FROM OFFSET {}", offset.text()),
        Some(EmitFrom::Now) | None => String::new(),
    };
    Ok(format!("{head} AS {} EMIT CHANGES{start}", before_emit(caller, object)))
}
