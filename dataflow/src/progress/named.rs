//! Lets a join that compares computed times be read as one that compares columns.

use freshet_plan::{Column, ColumnId, Expr, Join, Rel};

use super::trace::replaced;

/// The same join and time, with each computed time that the join compares made a column of its side.
pub(super) fn with_named_times(join: &Join, time: &Expr) -> (Join, Expr) {
    let (mut join, mut time, mut named) = (join.clone(), time.clone(), Vec::<(Column, Expr)>::new());
    let keys = join.keys.iter_mut().flat_map(|key| [&mut key.left, &mut key.right]);
    keys.chain(&mut join.condition).for_each(|expr| name_times(expr, [&join.left, &join.right], &mut named));
    replace_named(&mut time, &named);
    for side in [&mut join.left, &mut join.right] {
        let own = named.iter().filter(|(_, expr)| side.gives(&expr.columns())).cloned().collect();
        *side = side.take().extend(own);
    }
    (join, time)
}

/// `time` as an expression of `column` alone, if `rel` computes that from the same columns and in the same way. Else as it is.
pub(super) fn in_terms_of(column: Column, time: &Expr, mut rel: &Rel) -> Expr {
    let (mut lowered, mut source) = (time.clone(), Expr::from(column));
    loop {
        let mut named = lowered.clone();
        replace_named(&mut named, &[(column, source.clone())]);
        if named.columns() == [column] {
            return named;
        }
        rel = match rel {
            Rel::Filter { input, .. } => input,
            Rel::Project { input, columns } => {
                let below = |read| columns.iter().find(|(own, _)| *own == read).map(|(_, expr)| expr.clone());
                (lowered, source) = (replaced(&lowered, below), replaced(&source, below));
                input
            }
            _ => return time.clone(),
        };
    }
}

fn name_times(expr: &mut Expr, sides: [&Rel; 2], named: &mut Vec<(Column, Expr)>) {
    let is_shift = matches!(expr, Expr::Call { function, .. } if matches!(function.name, "+" | "-"));
    let read = expr.columns();
    let is_computed = expr.ty().is_timestamp() && !is_shift && expr.as_column().is_none() && !read.is_empty();
    if !is_computed || !sides.iter().any(|side| side.gives(&read)) {
        return expr.for_each_operand_mut(|operand| name_times(operand, sides, named));
    }
    if named.iter().all(|(_, other)| other != expr) {
        // No plan has ids as high as these.
        named.push((Column { id: ColumnId(u32::MAX - named.len() as u32), ty: expr.ty() }, expr.clone()));
    }
    replace_named(expr, named);
}

fn replace_named(expr: &mut Expr, named: &[(Column, Expr)]) {
    match named.iter().find(|(_, other)| other == expr) {
        Some((column, _)) => *expr = (*column).into(),
        None => expr.for_each_operand_mut(|operand| replace_named(operand, named)),
    }
}
