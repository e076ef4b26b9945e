//! Runs a long scan, with the filters and projections on it, on every core. Its batches still come in order.

use std::sync::{Arc, LazyLock};

use freshet_plan::{Expr, Rel, STACK_BYTES};
use freshet_types::{Error, Result};
use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::access::leftmost_scan;
use crate::lower::Run;
use crate::rows::Rows;
use crate::way::Way;

/// A job takes this many pieces, and holds what comes of them.
const JOB_PIECES: usize = 4;

/// A scan of fewer jobs than this is over before threads would help.
const LEAST_JOBS: usize = 8;

static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|_| "scan".to_owned()).panic_handler(drop);
    pool.build().ok().filter(|pool| pool.current_num_threads() > 1)
});

/// Whether there is something to compute, and what comes of a piece is no larger than the piece.
fn is_worth_sharing(rel: &Rel) -> bool {
    let grows = |(_, expr): &(_, Expr)| {
        expr.as_column().is_none() && expr.ty().length() < 0 && expr.ty() != freshet_types::Type::NUMERIC
    };
    rel.any(|node| node.exprs().iter().any(|expr| expr.as_column().is_none()))
        && !rel.any(|node| matches!(node, Rel::Project { columns, .. } if columns.iter().any(grows)))
        && !rel.is_volatile()
}

fn up_to_error<T>(items: impl Iterator<Item = Result<T>>) -> Vec<Result<T>> {
    let mut has_failed = false;
    items.take_while(|item| !std::mem::replace(&mut has_failed, item.is_err())).collect()
}

impl Run {
    pub fn on_every_core(&self, rel: &Rel) -> Option<Rows> {
        let scan = leftmost_scan(rel, false).filter(|_| matches!(self.way, Way::Plain))?;
        let pieces = self.tables.size(scan.relation).1;
        // Those may leave little to read.
        let is_narrowed =
            scan.access.as_ref().is_some_and(|access| access.lookup.is_some() || !access.bounds.is_empty());
        if pieces < LEAST_JOBS * JOB_PIECES || is_narrowed || !is_worth_sharing(rel) {
            return None;
        }
        let (helpers, run, columns, rel) = (HELPERS.as_ref()?, self.clone(), rel.columns(), Arc::new(rel.clone()));
        let start = move |first: usize| {
            let (run, rel, (done, outcome)) =
                (run.by(Way::Pieces(first..first + JOB_PIECES)), rel.clone(), oneshot::channel());
            helpers.spawn(move || {
                let rows = run.lower(&rel).and_then(|rows| rows.select(&rel.columns()));
                // The rows before one that fails may be all that the query wants.
                let batches = rows.map(|rows| up_to_error(futures::executor::block_on_stream(rows.batches)));
                done.send(batches).ok();
            });
            async {
                outcome
                    .await
                    .map_err(|_| Error::internal("a panic, which the server's log describes"))?
                    .map(stream::iter)
            }
        };
        let jobs = stream::iter((0..pieces).step_by(JOB_PIECES)).map(start);
        Some(Rows::new(columns, jobs.buffered(helpers.current_num_threads() + 1).try_flatten()))
    }
}
