//! Calls of users' functions. The body is bound by itself, with parameters, and then copied in with the arguments in
//! their places.

use std::sync::Arc;

use freshet_functions::aggregate::is_aggregate;
use freshet_functions::over::is_over_function;
use freshet_functions::{Param, Signature, choose, extension_of, is_set_function};
use freshet_plan::{Expr, Query, Rel, Subquery, TopN};
use freshet_types::{Error, Oid, Result, Type, bail, error};
use sqlparser::ast::Ident;

use super::Binder;
use super::call::Call;
use super::coerce::types_of;
use super::mention::Mentions;
use super::query::Table;
use super::routine_scope::{AtHome, WithoutRoutines};
use super::scope::Clause;
use crate::bound::{Access, Use};
use crate::catalog::{Catalog, Name, Routine, Stability};
use crate::sql::{self, Clauses};
use crate::statement::{self, StatementKind};

/// Of calls within the bodies of functions.
const MAX_DEPTH: usize = 16;

/// Fails unless the body of a new function binds, and gives what it is declared to. Returns what it reads.
pub fn check_routine(name: &str, routine: &Routine, catalog: &dyn Catalog) -> Result<Vec<Use>> {
    let clauses = Clauses::default();
    let mut binder = Binder::new(catalog, &clauses, &[]);
    (0..routine.parameters.len()).try_for_each(|place| binder.default_argument(routine, place).map(drop))?;
    binder.routine_body(&Name::bare(name), routine)?;
    Ok(binder.uses)
}

/// Where the body of a function names what it reads.
pub fn routine_mentions(name: &str, routine: &Routine, catalog: &dyn Catalog) -> Result<Mentions> {
    let clauses = Clauses::default();
    let mut binder = Binder { body_mentions: Some(Mentions::default()), ..Binder::new(catalog, &clauses, &[]) };
    binder.routine_body(&Name::bare(name), routine)?;
    Ok(binder.body_mentions.unwrap_or_default())
}

/// The place among the parameters of each argument, if all that are left out have defaults.
fn places(routine: &Routine, call: &Call<'_>) -> Option<Vec<usize>> {
    let (parameters, positional) = (&routine.parameters, call.args.len() - call.names.len());
    let mut places: Vec<_> = (0..positional).collect();
    for name in &call.names {
        places.push(
            parameters.iter().position(|parameter| parameter.name == *name).filter(|place| !places.contains(place))?,
        );
    }
    let is_filled = |place: usize| places.contains(&place) || parameters[place].default.is_some();
    (positional <= parameters.len() && (0..parameters.len()).all(is_filled)).then_some(places)
}

enum Choice {
    /// With an argument for each parameter.
    Routine(Arc<Routine>, Vec<Expr>),
    BuiltIn(Vec<Expr>),
}

impl<'a> Binder<'a> {
    pub(super) fn parameter_named(&self, qualifier: &[Ident], name: &str) -> Option<Expr> {
        let is_own = qualifier.last().is_none_or(|function| self.callers.last() == Some(&function.value));
        let place = self.parameter_names.iter().position(|own| own == name).filter(|_| is_own)?;
        Some(Expr::Parameter(place, self.parameters[place]?))
    }

    /// `None` if only a function that is built in can be meant.
    fn choose_routine(&mut self, call: &Call<'a>) -> Result<Option<Choice>> {
        let (name, schema) = (call.name, call.full.schema.as_deref());
        let is_system = matches!(schema, Some("pg_catalog" | "information_schema" | "freshet"));
        let is_special = schema.is_none() && (is_aggregate(name) || is_over_function(name) || is_set_function(name));
        let found = if is_system || is_special { Vec::new() } else { self.catalog.routines(&call.full)? };
        if found.is_empty() {
            let extension = extension_of(name)
                .or((name == "gen_random_uuid" && schema.is_some() && !is_system).then_some("pgcrypto"));
            return match extension {
                Some(extension)
                    if self
                        .catalog
                        .extension_schema(extension)
                        .is_some_and(|own| schema.is_none_or(|schema| schema == own)) =>
                {
                    Ok(None)
                }
                Some(extension) => Err(error!(UNDEFINED_FUNCTION, "function {} does not exist", call.full)
                    .with_hint(format!("It comes with CREATE EXTENSION \"{extension}\"."))),
                None if schema.is_none() || is_system => Ok(None),
                None => bail!(UNDEFINED_FUNCTION, "function {} does not exist", call.full),
            };
        }
        call.require_plain()?;
        let args = self.exprs(call.exprs()?)?;
        let (types, mut fitting) = (types_of(&args), Vec::<(Oid, Arc<Routine>, Vec<usize>, Vec<Param>)>::new());
        for (id, routine) in found {
            let Some(places) = places(&routine, call) else { continue };
            let params: Vec<_> = places.iter().map(|&place| Param::Exact(routine.parameters[place].ty)).collect();
            fitting.extend(fitting.iter().all(|earlier| earlier.3 != params).then_some((id, routine, places, params)));
        }
        let signatures = fitting.iter().map(|own| Signature {
            params: &own.3,
            is_variadic: false,
            result: Param::Exact(Type::VOID),
        });
        let chosen = choose(name, &signatures.collect::<Vec<_>>(), &types);
        let built_in =
            freshet_functions::resolve(name, &types).ok().filter(|_| schema.is_none() && call.names.is_empty());
        if built_in.is_some_and(|own| own.args == types || chosen.is_err()) {
            return Ok(Some(Choice::BuiltIn(args)));
        }
        let (id, routine, places, _) = fitting.swap_remove(chosen?.index);
        self.record_use(id, Access::Usage, None);
        self.catalog.note_call(id);
        self.mention_other(id, &call.full, call.start.span);
        if self.is_push && routine.stability != Stability::Immutable {
            return Err(Error::unsupported(format_args!(
                "calling {name}(), which is not IMMUTABLE, in a continuous query"
            )));
        }
        let mut all = Vec::new();
        for (place, parameter) in routine.parameters.iter().enumerate() {
            let arg = match places.iter().position(|given| *given == place) {
                Some(at) => self.coerce(args[at].clone(), parameter.ty)?,
                None => self.default_argument(&routine, place)?,
            };
            all.push(self.shared("a function written in SQL", arg)?);
        }
        Ok(Some(Choice::Routine(routine, all)))
    }

    fn default_argument(&self, routine: &Routine, place: usize) -> Result<Expr> {
        let parameter = &routine.parameters[place];
        let written = sql::parse_expression(parameter.default.as_deref().unwrap_or("NULL"))?;
        super::expression(
            &written,
            &WithoutRoutines(self.catalog),
            None,
            Some(parameter.ty.into()),
            "parameter defaults",
        )
    }

    fn routine_body(&mut self, called: &Name, routine: &Routine) -> Result<Query> {
        let (name, catalog) = (&called.name, &AtHome { catalog: self.catalog, schema: called.schema.as_deref() });
        if self.callers.len() >= MAX_DEPTH {
            return Err(Error::unsupported("a function that calls itself, or a chain of more than 16 functions,"));
        }
        let in_body = |mut error: Error| {
            error.position = None;
            error.context.get_or_insert_with(|| format!("SQL function \"{name}\""));
            error
        };
        let statements = statement::parse(&routine.body).map_err(in_body)?;
        let data = match &statements[..] {
            [only]
                if let StatementKind::Data(data) = &only.kind
                    && data.is_query()
                    && data.emit().is_none() =>
            {
                data
            }
            _ => return Err(Error::unsupported("a function whose body is anything but one query")),
        };
        let types: Vec<_> = routine.parameters.iter().map(|parameter| Some(parameter.ty)).collect();
        let mut inner = Binder {
            is_push: self.is_push,
            parameter_names: routine.parameters.iter().map(|parameter| parameter.name.clone()).collect(),
            callers: self.callers.iter().cloned().chain([name.to_owned()]).collect(),
            mentions: self.body_mentions.take(),
            copied: self.copied + routine.body.len(),
            ..Binder::new(catalog, &data.0.clauses, &types)
        };
        let mut output = inner.query(&data.0.tree).map_err(in_body)?;
        if !inner.steps.is_empty() || !data.0.clauses.locks.is_empty() {
            return Err(Error::unsupported("locking rows in a function"));
        }
        let mismatch = || {
            error!(
                INVALID_FUNCTION_DEFINITION,
                "return type mismatch in function declared to return {}",
                match &routine.result[..] {
                    [only] => only.ty.ty.to_string(),
                    _ => "record".to_owned(),
                }
            )
        };
        if output.targets.len() != routine.result.len() {
            return Err(mismatch());
        }
        super::row::refuse_rows(&output.targets)?;
        for (target, field) in output.targets.iter_mut().zip(&routine.result) {
            target.expr = inner.assign(target.expr.take(), field.ty.ty.into(), |_| mismatch())?;
        }
        let query = inner.finish(output)?;
        (self.copied, self.body_mentions) = (inner.copied, inner.mentions.take());
        self.volatile_reads.append(&mut inner.volatile_reads);
        if routine.stability == Stability::Volatile {
            self.volatile_reads.extend(super::volatile::reads_in(name, &query));
        }
        for used in inner.uses {
            self.record_use(used.relation, used.access, None);
            used.slots.iter().for_each(|slot| self.record_use(used.relation, used.access, Some(*slot)));
        }
        Ok(query)
    }

    fn inline(&mut self, name: &Name, routine: &Routine, args: &[Expr]) -> Result<Table> {
        let body = self.routine_body(name, routine)?;
        let (mut table, mut outcome) = (self.copy_table(&body.rel, &body.columns, &routine.result)?, Ok(()));
        table.rel.transform_exprs(&mut |part| {
            if let Expr::Parameter(place, _) = *part {
                outcome = outcome.clone().and_then(|()| self.copy_expr(&args[place])).map(|arg| *part = arg);
            }
        });
        outcome.map(|()| table)
    }

    /// What makes a STRICT function give nothing.
    fn has_null(routine: &Routine, args: Vec<Expr>) -> Option<Expr> {
        (routine.is_strict && !args.is_empty()).then(|| Expr::or(args.into_iter().map(Expr::null_test)))
    }

    /// `None` if only a function that is built in can be meant.
    pub(super) fn routine_call(&mut self, call: &Call<'a>) -> Result<Option<Expr>> {
        self.choose_routine(call)?.map(|choice| self.routine_value(&call.full, choice)).transpose()
    }

    fn routine_value(&mut self, called: &Name, choice: Choice) -> Result<Expr> {
        let name = called.name.as_str();
        let (routine, args) = match choice {
            Choice::Routine(routine, args) => (routine, args),
            Choice::BuiltIn(args) => return self.named_function(name, args),
        };
        if routine.returns_set || routine.result.len() != 1 {
            return Err(Error::unsupported(format_args!("calling {name}(), which returns rows, outside FROM")));
        }
        let Table { rel, columns, .. } = self.inline(called, &routine, &args)?;
        let value = flattened(&rel, columns[0].into()).unwrap_or_else(|| {
            let first = Rel::TopN(Box::new(TopN::new(rel, Vec::new(), Vec::new(), Some(Expr::bigint(1)))));
            Expr::Subquery(Box::new(Subquery::Scalar { rel: first, column: columns[0] }))
        });
        if let (true, Clause::Standalone(place)) = (value.has_subquery(), self.level.clause) {
            return Err(Error::unsupported(format_args!("a function whose body has FROM in {place}")));
        }
        // A subquery is run once for all the rows that give it the same arguments.
        let is_for_each_row = !self.level.items.is_empty() || args.iter().any(|arg| !arg.columns().is_empty());
        if is_for_each_row && value.has_volatile_subquery() {
            return Err(Error::unsupported(format_args!("calling {name}() for each row of a query"))
                .with_detail("Its body has FROM or a subquery, and calls a volatile function."));
        }
        self.subquery_label = name.to_owned();
        Ok(match Self::has_null(&routine, args) {
            Some(has_null) => Expr::when(has_null, Expr::null(value.ty()), value),
            None => value,
        })
    }

    /// As [`routine_call`](Self::routine_call), in FROM. A column with no name of its own has an empty one.
    pub(super) fn routine_table(&mut self, call: &Call<'a>) -> Result<Option<Table>> {
        Ok(Some(match self.choose_routine(call)? {
            None => return Ok(None),
            Some(Choice::Routine(routine, args)) if routine.returns_set => {
                let table = self.inline(&call.full, &routine, &args)?;
                Table {
                    rel: table.rel.filter(Self::has_null(&routine, args).map_or(Expr::TRUE, |has_null| !has_null)),
                    ..table
                }
            }
            Some(choice) => {
                let value = self.routine_value(&call.full, choice)?;
                let (column, fields) = (self.ids.column(value.ty()), vec![self.field(String::new(), &value)]);
                Table {
                    rel: Rel::unit().project(vec![(column, value)]),
                    columns: vec![column],
                    fields,
                    order: Vec::new(),
                }
            }
        }))
    }
}

/// `value` over no input, if `rel` only computes one row.
fn flattened(mut rel: &Rel, mut value: Expr) -> Option<Expr> {
    while let Rel::Project { input, columns } = rel {
        // A volatile value that is read twice must be computed once.
        let mut reads = 0;
        value.transform_deep(&mut |part| {
            if let Some((_, computed)) = columns.iter().find(|own| Some(own.0) == part.as_column()) {
                reads += usize::from(computed.is_volatile() || computed.has_volatile_subquery());
                *part = computed.clone();
            }
        });
        rel = Some(&**input).filter(|_| reads <= 1)?;
    }
    rel.is_unit().then_some(value)
}
