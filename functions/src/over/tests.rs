//! Every kind of frame, against its definition applied to one pair of rows at a time.

use freshet_types::{Context, Type, Value, key};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Exclude, Frame, FrameBound, Units, evaluate, resolve};

fn bound(offset: i64) -> FrameBound {
    match offset {
        ..0 => FrameBound::Preceding(Value::Int(-offset)),
        0 => FrameBound::CurrentRow,
        _ => FrameBound::Following(Value::Int(offset)),
    }
}

#[test]
fn frames_hold_the_rows_that_define_them() {
    let mut random = StdRng::seed_from_u64(7);
    for round in 0..600 {
        let units = [Units::Rows, Units::Range, Units::Groups][round % 3];
        let exclude = [Exclude::NoOthers, Exclude::CurrentRow, Exclude::Group, Exclude::Ties][round % 4];
        let (start, end) = (random.random_range(-6..4), random.random_range(-3..7));
        let frame = Frame { units, start: bound(start), end: bound(end), exclude };
        let mut keys: Vec<i64> = (0..24).map(|_| random.random_range(0..20)).collect();
        keys.sort_unstable();
        let values: Vec<i64> = (0..24).map(|_| random.random_range(0..100)).collect();
        let position = |row: usize| match units {
            Units::Rows => row as i64,
            Units::Range => keys[row],
            Units::Groups => keys[..=row].chunk_by(|a, b| a == b).count() as i64,
        };
        let is_in_frame = |row: usize, other: usize| {
            let is_excluded = match exclude {
                Exclude::NoOthers => false,
                Exclude::CurrentRow => row == other,
                Exclude::Group => keys[row] == keys[other],
                Exclude::Ties => keys[row] == keys[other] && row != other,
            };
            (row < 9) == (other < 9) && (start..=end).contains(&(position(other) - position(row))) && !is_excluded
        };
        let array = |values: &[i64]| {
            Value::array_of(Type::INT4, &values.iter().map(|&value| Value::Int(value)).collect::<Vec<_>>()).unwrap()
        };
        for name in ["sum", "max", "array_agg", "last_value"] {
            let (function, _, ty) = resolve(name, &[Type::INT4]).unwrap();
            let (args, order) = ([array(&values)], [(array(&keys), Type::INT4, key::Order::default())]);
            let results = evaluate(&function, &frame, &args, None, &order, &[0..9, 9..24], ty, &Context::default());
            for row in 0..24 {
                let rows: Vec<i64> = (0..24).filter(|&other| is_in_frame(row, other)).map(|at| values[at]).collect();
                let expected = match name {
                    _ if rows.is_empty() => Value::Null,
                    "sum" => Value::Int(rows.iter().sum()),
                    "max" => rows.iter().max().copied().into(),
                    "array_agg" => rows.into(),
                    _ => rows.last().copied().into(),
                };
                assert_eq!(Value::at(results.as_ref().unwrap(), row), expected, "{name} {frame:?}");
            }
        }
    }
}
