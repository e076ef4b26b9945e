//! Orders each tree of inner joins, and finds the keys of every join.
//!
//! The order is greedy: of the pairs of parts that some predicate connects, the one with the smallest result is joined
//! next. Columns that equalities connect form a class, any two of whose members can be a key.

use super::{reads_any, reads_only};
use freshet_plan::estimate::{self, is_equality, selectivity};
use freshet_plan::properties;
use freshet_plan::{Column, ColumnId, Comparison, Expr, Join, JoinKey, JoinKind, Rel};

/// The search is cubic, so while there are more parts than this, only pairs with the first are tried.
const MOST_PARTS: usize = 32;

pub(super) fn plan_joins(rel: &mut Rel) {
    let count = count_parts(rel);
    if count >= 3 {
        let (mut inputs, mut predicates) = (Vec::new(), Vec::new());
        flatten(rel.take(), &mut inputs, &mut predicates);
        inputs.iter_mut().for_each(plan_joins);
        *rel = Graph::new(inputs, predicates).solve();
        return;
    }
    rel.inputs_mut().into_iter().for_each(plan_joins);
    if let Rel::Join(join) = rel {
        find_keys(join);
    }
}

fn is_free(join: &Join) -> bool {
    join.kind == JoinKind::Inner && !join.is_lookup && !join.condition.as_ref().is_some_and(Expr::is_volatile)
}

fn count_parts(rel: &Rel) -> usize {
    match rel {
        Rel::Join(join) if is_free(join) => count_parts(&join.left) + count_parts(&join.right),
        _ => 1,
    }
}

fn flatten(rel: Rel, inputs: &mut Vec<Rel>, predicates: &mut Vec<Expr>) {
    match rel {
        Rel::Join(mut join) if is_free(&join) => {
            flatten(join.left.take(), inputs, predicates);
            flatten(join.right.take(), inputs, predicates);
            predicates.extend(join.take_conjuncts());
        }
        other => inputs.push(other),
    }
}

/// Whether an equality's first operand reads only `left` and its second only `right`, or the reverse (true).
fn orientation(predicate: &Expr, left: &[Column], right: &[Column]) -> Option<bool> {
    let Expr::Compare { left: first, right: second, .. } = predicate else { return None };
    let is_of = |expr: &Expr, side| reads_any(expr, side) && reads_only(expr, side);
    if !is_equality(predicate) || predicate.is_volatile() {
        None
    } else if is_of(first, left) && is_of(second, right) {
        Some(false)
    } else {
        (is_of(first, right) && is_of(second, left)).then_some(true)
    }
}

fn find_keys(join: &mut Join) {
    let (left_columns, right_columns) = (join.left.columns(), join.right.columns());
    let mut rest = Vec::new();
    for term in join.take_conjuncts() {
        match (orientation(&term, &left_columns, &right_columns), term) {
            (Some(is_reversed), Expr::Compare { op, left, right }) => {
                let (left, right) = if is_reversed { (*right, *left) } else { (*left, *right) };
                join.keys.push(JoinKey { left, right, nulls_equal: op == Comparison::IsNotDistinct });
            }
            (_, term) => rest.push(term),
        }
    }
    join.set_condition(rest);
}

/// Columns that are all equal.
struct Class {
    members: Vec<Column>,
    /// How many values they are drawn from: the smallest relation among theirs is taken to list them all.
    values: f64,
}

/// One input, or several that have been joined.
struct Part {
    rel: Rel,
    columns: Vec<Column>,
    rows: f64,
    unfiltered_rows: f64,
    keys: Vec<Vec<ColumnId>>,
}

impl Part {
    fn new(rel: Rel, rows: f64, unfiltered_rows: f64) -> Self {
        Self { columns: rel.columns(), keys: properties::keys(&rel), rel, rows, unfiltered_rows }
    }

    fn member(&self, class: &Class) -> Option<Column> {
        class.members.iter().copied().find(|member| self.columns.contains(member))
    }

    fn is_unique_on(&self, classes: &[&Class]) -> bool {
        let is_joined = |id: &_| classes.iter().any(|class| class.members.iter().any(|member| member.id == *id));
        self.keys.iter().any(|key| key.iter().all(is_joined))
    }
}

struct Graph {
    parts: Vec<Part>,
    classes: Vec<Class>,
    /// The other predicates, and the columns that each reads.
    predicates: Vec<(Expr, Vec<Column>)>,
}

impl Graph {
    fn new(inputs: Vec<Rel>, all: Vec<Expr>) -> Self {
        let (mut classes, mut predicates) = (Vec::<Class>::new(), Vec::new());
        for predicate in all {
            if let Expr::Compare { op: Comparison::Eq, left, right } = &predicate
                && let (Some(left), Some(right)) = (left.as_column(), right.as_column())
                && left != right
            {
                let touched =
                    classes.extract_if(.., |class| class.members.contains(&left) || class.members.contains(&right));
                let mut members: Vec<_> = touched.flat_map(|class| class.members).chain([left, right]).collect();
                members.sort_unstable();
                members.dedup();
                classes.push(Class { members, values: f64::MAX });
            } else {
                let columns = predicate.columns();
                predicates.push((predicate, columns));
            }
        }
        let mut parts = Vec::new();
        for input in inputs {
            let (columns, unfiltered_rows) = (input.columns(), estimate::unfiltered_rows(&input));
            let mut within = Vec::new();
            for class in &mut classes {
                let mut own = class.members.iter().filter(|member| columns.contains(member));
                if let Some(&first) = own.next() {
                    within.extend(own.map(|&other| Expr::compare(Comparison::Eq, first.into(), other.into())));
                    class.values = class.values.min(unfiltered_rows);
                }
            }
            let rows = estimate::rows(&input);
            parts.push(Part::new(input.filter(Expr::and(within)), rows, unfiltered_rows));
        }
        Self { parts, classes, predicates }
    }

    /// Whether joining two parts would be a needless cross product, and how many rows it would give.
    fn cost(&self, left: &Part, right: &Part) -> (bool, f64) {
        let shared: Vec<_> =
            self.classes.iter().filter(|class| left.member(class).and(right.member(class)).is_some()).collect();
        let smaller = left.unfiltered_rows.min(right.unfiltered_rows);
        let mut values: Vec<_> = shared.iter().map(|class| class.values).collect();
        let (mut share, mut is_connected) = (1.0, !shared.is_empty());
        for (predicate, _) in self.predicates.iter().filter(|(_, read)| is_ready(read, left, right)) {
            is_connected = true;
            match orientation(predicate, &left.columns, &right.columns) {
                Some(_) => values.push(smaller),
                None => share *= selectivity(predicate),
            }
        }
        // The columns of a compound key are not independent: together they name one row of the smaller side.
        let combinations = values.iter().product::<f64>().min(values.iter().copied().fold(smaller, f64::max));
        // Where the sizes do not tell, a join on a unique key is the one that is sure not to multiply rows.
        let doubt = if left.is_unique_on(&shared) || right.is_unique_on(&shared) { 1.0 } else { 1.5 };
        (!is_connected, (left.rows * right.rows * share * doubt / combinations).clamp(1.0, 1e30))
    }

    fn solve(mut self) -> Rel {
        loop {
            let firsts = if self.parts.len() > MOST_PARTS { 1 } else { usize::MAX };
            let pairs =
                (0..self.parts.len()).flat_map(|second| (0..second.min(firsts)).map(move |first| (first, second)));
            let costs =
                pairs.map(|(first, second)| (self.cost(&self.parts[first], &self.parts[second]), first, second));
            let best = costs.min_by(|(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let Some(((_, rows), first, second)) = best else { break };
            let right = self.parts.remove(second);
            let left = self.parts.remove(first);
            let joined = self.join(left, right, rows);
            self.parts.insert(first, joined);
        }
        self.parts.pop().map_or_else(Rel::unit, |part| part.rel)
    }

    fn join(&mut self, left: Part, right: Part, rows: f64) -> Part {
        let equality =
            |class| Some(Expr::compare(Comparison::Eq, left.member(class)?.into(), right.member(class)?.into()));
        let mut terms: Vec<_> = self.classes.iter().filter_map(equality).collect();
        terms.extend(
            self.predicates.extract_if(.., |(_, read)| is_ready(read, &left, &right)).map(|(predicate, _)| predicate),
        );
        let mut rel = left.rel.join(JoinKind::Inner, right.rel, Some(Expr::and(terms)));
        if let Rel::Join(join) = &mut rel {
            find_keys(join);
        }
        Part::new(rel, rows, left.unfiltered_rows.max(right.unfiltered_rows))
    }
}

fn is_ready(read: &[Column], left: &Part, right: &Part) -> bool {
    read.iter().all(|column| left.columns.contains(column) || right.columns.contains(column))
}
