//! Results and scales as PostgreSQL gives them, and exactness under retraction.

use freshet_types::{Context, Type, Value, text};

use super::resolve;

/// Adds each value with its weight, passes the state through its stored form, and prints the result.
fn run(name: &str, ty: Type, rows: &[(&str, i64)]) -> String {
    let context = Context::default();
    let (function, _) = resolve(name, &[ty]).unwrap();
    let values: Vec<_> = rows.iter().map(|row| text::parse(ty.into(), row.0, &context).unwrap()).collect();
    let weights: Vec<_> = rows.iter().map(|row| row.1).collect();
    let mut accumulator = function.accumulator(&context);
    accumulator.resize(2);
    accumulator.update(&vec![0; rows.len()], &[Value::array_of(ty, &values).unwrap()], Some(&weights)).unwrap();
    let mut saved = Vec::new();
    accumulator.save(0, &mut saved);
    accumulator.merge(1, &saved).unwrap();
    let results = accumulator.evaluate(&[0, 1]).unwrap();
    let [direct, restored] = [0, 1].map(|row| match Value::at(&results, row) {
        Value::Null => "NULL".to_owned(),
        value => text::format(function.result(), &value, &context),
    });
    assert_eq!(direct, restored);
    direct
}

#[test]
fn results_have_the_types_and_scales_of_postgresql() {
    let cases = [
        ("sum", Type::INT8, "9000000000000000000 9000000000000000000", "18000000000000000000"),
        ("sum", Type::FLOAT8, "2e-12", "2e-12"),
        ("sum", Type::FLOAT8, "1e300 5e35 -1e300 5e-324", "5e+35"),
        ("sum", Type::FLOAT8, "Infinity -Infinity", "NaN"),
        ("sum", Type::NUMERIC, "1.5 2.250 3", "6.750"),
        ("avg", Type::INT4, "1 2", "1.5000000000000000"),
        ("var_pop", Type::FLOAT8, "1000000001 1000000002 1000000003", "0.6666666666666666"),
        ("var_pop", Type::INT4, "1 2 3", "0.66666666666666666667"),
        ("var_samp", Type::INT4, "1 2 3 4", "1.6666666666666667"),
        ("var_samp", Type::NUMERIC, "100000000000000000000001 100000000000000000000003", "2.0000000000000000"),
        ("stddev", Type::INT4, "1 2 3 4", "1.2909944487358056"),
        ("stddev", Type::INT4, "1", "NULL"),
        ("max", Type::FLOAT8, "1 NaN 2", "NaN"),
        ("min", Type::TEXT, "b a c", "a"),
        ("bit_and", Type::INT4, "6 3", "2"),
        ("mode", Type::INT4, "1 2 2 3 3", "2"),
        ("jsonb_agg", Type::TEXT, "a b", r#"["a", "b"]"#),
    ];
    for (name, ty, values, expected) in cases {
        let rows: Vec<_> = values.split(' ').map(|value| (value, 1)).collect();
        assert_eq!(run(name, ty, &rows), expected, "{name} of {values}");
    }
}

#[test]
fn a_retracted_row_leaves_no_trace() {
    for (ty, passing) in [(Type::FLOAT8, ["1e300", "NaN", "-3e-200"]), (Type::NUMERIC, ["0.00001", "NaN", "-9e37"])] {
        for name in ["sum", "avg", "var_pop", "stddev"] {
            let kept = [("0.1", 3), ("-7.25", 1)];
            let (added, retracted) = (passing.map(|value| (value, 1 << 40)), passing.map(|value| (value, -1 << 40)));
            assert_eq!(run(name, ty, &[&added[..], &kept, &retracted].concat()), run(name, ty, &kept), "{name}");
            assert_eq!(run(name, ty, &[added, retracted].concat()), "NULL");
        }
    }
}
