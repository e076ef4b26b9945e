//! Prepared statements: bound and optimised once, and again only when the catalog or the settings have changed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_plan::{Expr, Query};
use freshet_planner::bound::{Action, Bound};
use freshet_planner::command::{Command, CopySource, ExplainTarget};
use freshet_planner::sql::Data;
use freshet_planner::statement::{Statement, StatementKind};
use freshet_planner::{bind, optimize};
use freshet_protocol::{Description, ResultShape};
use freshet_types::{Context, DateStyle, Error, Field, Oid, Result, Type, error};

use super::Session;
use crate::caller::Caller;
use crate::push::PushOptions;
use crate::subscription;
use crate::system::Binding;
use freshet_catalog::Catalog;

/// How much of a statement `pg_stat_activity` shows.
const SHOWN_BYTES: usize = 1024;

pub struct Prepared {
    pub(super) statement: Statement,
    /// Its text in `pg_stat_activity`, which never holds a password.
    pub(super) shown: Arc<str>,
    types: Vec<Option<Type>>,
    planned: RefCell<Option<Rc<Planned>>>,
}

pub(super) struct Planned {
    /// Optimised, unless [`is_generic`](Self::is_generic) is false.
    pub bound: Bound,
    /// Whether the plan serves for any parameters. If not, it is optimised anew for each.
    pub is_generic: bool,
    /// The relations that it scans.
    pub reads: Vec<Oid>,
    pub fields: Option<Arc<[Field]>>,
    catalog: Arc<Catalog>,
    setting: Setting,
}

/// What binding depends on, besides the catalog.
#[derive(PartialEq)]
struct Setting {
    role: Oid,
    search_path: Arc<[String]>,
    zone: String,
    date_style: DateStyle,
}

impl Planned {
    /// The plan for these parameters, if the generic one will not do.
    pub fn specialize(&self, values: &[freshet_types::Value]) -> Result<Self> {
        let mut bound = self.bound.clone();
        bound.queries_mut().for_each(|query| query.bind_parameters(values));
        let Setting { role, search_path, zone, date_style } = &self.setting;
        let context =
            Context { zone: freshet_types::time::Zone::parse(zone)?, date_style: *date_style, ..Context::default() };
        let reads = optimise(&mut bound, &context)?;
        let setting =
            Setting { role: *role, search_path: search_path.clone(), zone: zone.clone(), date_style: *date_style };
        Ok(Self { bound, is_generic: true, reads, fields: self.fields.clone(), catalog: self.catalog.clone(), setting })
    }
}

/// Optimises a statement's queries, and gives the relations that they scan.
fn optimise(bound: &mut Bound, context: &Context) -> Result<Vec<Oid>> {
    let (is_push, mut reads) = (matches!(bound.action, Action::Push(_)), Vec::new());
    for query in bound.queries_mut() {
        let (rel, fields) = (query.rel.take(), std::mem::take(&mut query.fields));
        let taken = Query::new(rel, query.columns.clone(), fields, query.ids.clone());
        *query = if is_push { optimize::continuous(taken, context)? } else { optimize::pull(taken)? };
        reads.extend(query.rel.scans().iter().map(|scan| scan.relation));
    }
    reads.sort_unstable();
    reads.dedup();
    Ok(reads)
}

fn fields_of(action: &Action) -> Result<Option<Arc<[Field]>>> {
    match action {
        Action::Push(push) => PushOptions::parse(&push.emit.options)?.fields(push).map(Some),
        _ => Ok(action.fields().map(Arc::from)),
    }
}

impl Prepared {
    pub(super) fn new(statement: Statement, types: &[Option<Type>]) -> Self {
        let is_secret = |text: &str| {
            ["password", "connection", "url", "secret"]
                .iter()
                .filter_map(|word| text.to_ascii_lowercase().find(word))
                .min()
        };
        let text = &statement.text;
        let shown = match matches!(statement.kind, StatementKind::Command(Command::Ddl(_)))
            .then(|| is_secret(text))
            .flatten()
        {
            Some(at) => format!("{}...", &text[..text.floor_char_boundary(at.min(SHOWN_BYTES))]).into(),
            None => text[..text.floor_char_boundary(SHOWN_BYTES)].into(),
        };
        Self { statement, shown, types: types.to_vec(), planned: RefCell::default() }
    }

    pub(super) fn of_data(data: &Data, types: &[Option<Type>]) -> Self {
        Self::new(
            Statement { text: data.text().to_owned(), position: 1, kind: StatementKind::Data(data.clone()) },
            types,
        )
    }

    /// The query or write that the statement is, or holds.
    fn data(&self) -> Result<Option<Data>> {
        Ok(match &self.statement.kind {
            StatementKind::Data(data) => Some(data.clone()),
            StatementKind::Command(
                Command::Declare { query: data, .. } | Command::Explain { target: ExplainTarget::Data(data), .. },
            ) => Some(Data::clone(data)),
            StatementKind::Command(Command::Copy(copy)) => match &copy.source {
                CopySource::Query(data) => Some(data.clone()),
                CopySource::Relation { .. } => None,
            },
            // The offset may be a parameter.
            StatementKind::Command(Command::Ack { offset, .. }) => {
                Some(parse_data(&format!("SELECT CAST(({}\n) AS bigint)", offset.text()))?)
            }
            StatementKind::Command(_) => None,
        })
    }

    pub(super) fn plan(&self, caller: &Arc<Caller>) -> Result<Rc<Planned>> {
        let (zone, date_style) = {
            let settings = &caller.backend.variables.lock().current.settings;
            (settings.zone().name().to_owned(), settings.date_style())
        };
        let setting =
            Setting { role: caller.scope.role, search_path: caller.scope.search_path.clone(), zone, date_style };
        let last = self.planned.borrow().clone();
        if let Some(last) =
            last.as_ref().filter(|last| Arc::ptr_eq(&last.catalog, &caller.catalog) && last.setting == setting)
        {
            return Ok(last.clone());
        }
        let data = self.data()?.ok_or_else(|| Error::internal("the statement has no query"))?;
        let start = caller.backend.activity.lock().transaction_start;
        let context = caller.context(start.or(Some(freshet_types::time::now())));
        let types = last
            .as_ref()
            .map_or_else(|| self.types.clone(), |last| last.bound.parameters.iter().copied().map(Some).collect());
        let mut bound = bind::statement(&data, &Binding { caller, context: &context }, &types)?;
        let fields = fields_of(&bound.action)?;
        let shape = |fields: &Option<Arc<[Field]>>| {
            fields.iter().flat_map(|all| all.iter()).map(|field| field.ty).collect::<Vec<_>>()
        };
        if last.is_some_and(|last| shape(&last.fields) != shape(&fields)) {
            return Err(Error::stale_statement());
        }
        // A dataflow needs its parameters as constants, and an index can serve `= ANY ($1)` only once the list is known.
        let has_list = |rel: &freshet_plan::Rel| {
            rel.exprs().iter().any(|expr| expr.any(|part| matches!(part, Expr::CompareArray { .. })))
        };
        let is_push = matches!(bound.action, Action::Push(_));
        let is_generic =
            bound.parameters.is_empty() || !(is_push || bound.queries_mut().any(|query| query.rel.any(has_list)));
        let reads = if is_generic { optimise(&mut bound, &context)? } else { Vec::new() };
        let planned = Rc::new(Planned { bound, is_generic, reads, fields, catalog: caller.catalog.clone(), setting });
        self.planned.replace(Some(planned.clone()));
        Ok(planned)
    }
}

pub(super) fn parse_data(text: &str) -> Result<Data> {
    match freshet_planner::statement::parse(text)?.pop().map(|statement| statement.kind) {
        Some(StatementKind::Data(data)) => Ok(data),
        _ => Err(Error::internal("a generated query is not one")),
    }
}

pub(super) fn missing_statement(name: &str) -> Error {
    error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist")
}

impl Session {
    /// The query or write that EXECUTE names.
    pub(super) fn executable(&self, name: &str) -> Result<Rc<Prepared>> {
        let named = self.named.get(name).ok_or_else(|| missing_statement(name))?.prepared.clone();
        let data = named.filter(|prepared| matches!(prepared.statement.kind, StatementKind::Data(_)));
        data.ok_or_else(|| Error::unsupported("EXECUTE of a statement that is neither a query nor a write"))
    }

    pub(super) fn describe(&self, prepared: &Prepared) -> Result<Description> {
        let caller = self.caller()?;
        let planned = prepared.data()?.map(|_| prepared.plan(&caller)).transpose()?;
        let given = || prepared.types.iter().map(|ty| ty.unwrap_or(Type::TEXT)).collect();
        let parameters = planned.as_ref().map_or_else(given, |planned| planned.bound.parameters.clone());
        let fields = match &prepared.statement.kind {
            StatementKind::Data(_) => planned.and_then(|planned| planned.fields.clone()),
            StatementKind::Command(command) => match command {
                Command::Fetch { name, is_move: false, .. } => {
                    return Ok(Description { parameters, result: ResultShape::Cursor(name.clone()) });
                }
                Command::Show(name) => Some(self.shown(name.as_deref())?.0),
                Command::ShowStreams => Some(crate::system::show::stream_fields()),
                Command::ShowCreate(..) => Some(crate::system::show::create_fields()),
                Command::Explain { .. } => Some(super::explain::fields()),
                Command::Execute { name, .. } => self.executable(name)?.plan(&caller)?.fields.clone(),
                Command::FetchSubscription { name, .. } | Command::Subscribe { name, .. } => {
                    Some(crate::push::subscription_fields(subscription::readable(&caller, name)?.1))
                }
                _ => None,
            },
        };
        Ok(Description { parameters, result: fields.map_or(ResultShape::NoRows, ResultShape::Rows) })
    }
}
