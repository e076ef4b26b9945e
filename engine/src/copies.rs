//! From weighted rows to the single changes that streams hold and clients see.

use arrow::array::UInt32Array;
use freshet_types::{BATCH_ROWS, Delta, Result};

/// Gives `out` each row of `delta` as many times as its weight says, in bounded chunks whose weights are 1 or -1.
pub fn for_each_copy(delta: Delta, mut out: impl FnMut(Delta) -> Result<()>) -> Result<()> {
    let Some(weights) = delta.weights.as_ref().filter(|all| all.iter().any(|weight| weight.abs() != 1)) else {
        return out(delta);
    };
    let mut rows = weights
        .iter()
        .enumerate()
        .flat_map(|(row, weight)| std::iter::repeat_n(row as u32, weight.unsigned_abs() as usize));
    loop {
        let chunk = UInt32Array::from_iter_values(rows.by_ref().take(BATCH_ROWS).collect::<Vec<_>>());
        if chunk.is_empty() {
            return Ok(());
        }
        let signs = chunk.values().iter().map(|&row| weights[row as usize].signum()).collect();
        out(Delta::weighted(delta.take(&chunk)?.batch, signs))?;
    }
}
