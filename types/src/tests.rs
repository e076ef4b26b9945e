//! Checks the forms of a value against PostgreSQL and against one another.

use std::slice::from_ref;

use crate::key::Order;
use crate::time::{Date, Zone};
use crate::{ColumnType, Context, Delta, Numeric, Type, Value, batch_of, binary, key, leading_key, row, strip, text};

fn context() -> Context {
    Context { zone: Zone::parse("america/new_york").unwrap(), ..Context::default() }
}

fn type_named(name: &str) -> Type {
    let base = Type::bases().find(|ty| ty.catalog_name() == name.trim_start_matches('_')).unwrap();
    if name.starts_with('_') { base.array() } else { base }
}

fn cases() -> impl Iterator<Item = (Type, &'static str, &'static str)> {
    include_str!("text/cases.txt").lines().skip(1).map(|line| {
        let fields: Vec<_> = line.split('|').collect();
        (type_named(fields[0]), fields[1], fields[2])
    })
}

#[test]
fn text_is_read_and_printed_as_postgresql_does() {
    let context = context();
    let wrong: Vec<_> = cases()
        .filter_map(|(ty, input, expected)| {
            let found = match text::parse(ty.into(), input, &context) {
                Ok(value) => text::format(ty, &value, &context),
                Err(error) => format!("!{}", error.state.as_str()),
            };
            (found != expected).then(|| format!("{ty} '{input}': {found}, not {expected}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_form_round_trips_and_survives_damage() {
    let context = context();
    for (ty, input, _) in cases() {
        for (cut, _) in input.char_indices() {
            _ = text::parse(ty.into(), &input[..cut], &context);
            _ = text::parse(ty.into(), &format!("{}é{}", &input[..cut], &input[cut..]), &context);
            _ = text::parse(ty.into(), &format!("{}4294967295{}", &input[..cut], &input[cut..]), &context);
        }
        let Ok(value) = text::parse(ty.into(), input, &context) else { continue };
        let array = Value::array_of(ty, &[Value::Null, Value::Null, value.clone()]).unwrap().slice(1, 2);
        assert_eq!(array.data_type(), &ty.arrow());
        assert_keys_end(ty, &array);
        assert_eq!(text::parse(ty.into(), &text::format(ty, &value, &context), &context).unwrap(), value);
        assert_eq!(serde_json::from_str::<Value>(&serde_json::to_string(&value).unwrap()).unwrap(), value);

        let rows = row::encode(from_ref(&array), 2);
        let decoded = row::decode(&[ty], rows.iter()).unwrap();
        assert_eq!([0, 1].map(|row| Value::at(&decoded[0], row)), [Value::Null, value.clone()]);
        let mut wire = Vec::new();
        binary::Writer::new(ty, &array).write(1, &mut wire);
        assert_eq!(binary::parse(ty.into(), &wire).unwrap(), value);

        for bytes in [rows.get(1), &wire] {
            for at in 0..bytes.len() {
                for damaged in [&bytes[..at], &[&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat()] {
                    _ = row::decode(&[ty], [damaged].into_iter());
                    _ = binary::parse(ty.into(), damaged);
                }
            }
        }
    }
}

#[test]
fn strips_give_back_the_rows_chosen_and_survive_damage() {
    for (ty, input, _) in cases() {
        let Ok(value) = text::parse(ty.into(), input, &context()) else { continue };
        let chunk = |values: &[Value], weights| {
            Delta::weighted(batch_of(vec![Value::array_of(ty, values).unwrap()], values.len()).unwrap(), weights)
        };
        let (full, sparse) =
            (chunk(&vec![value.clone(); 3], vec![1, 1, -2]), chunk(&[Value::Null, value.clone()], vec![]));
        let (mut first, mut second) = (Vec::new(), Vec::new());
        strip::Writer::new(&full.slice(1, 2)).write(&[1, 0], &mut first);
        strip::Writer::new(&sparse).write(&[1, 0], &mut first);
        strip::Writer::new(&full).write(&[0], &mut second);
        let read = strip::read(&[ty], [&first[..], &second]).unwrap();
        let rows = Vec::from_iter((0..read.len()).map(|row| (Value::at(read.batch.column(0), row), read.weight(row))));
        let some = |weight| (value.clone(), weight);
        assert_eq!(rows, [some(-2), some(1), some(1), (Value::Null, 1), some(1)]);
        assert_eq!(strip::count(&first).unwrap(), 4);
        for at in 1..second.len() {
            assert!(strip::read(&[ty], [&second[..at]]).is_err());
            _ = strip::read(&[ty], [&[&second[..at], &[!second[at]], &second[at + 1..]].concat()[..]]);
        }
    }
}

fn assert_keys_end(ty: Type, array: &arrow::array::ArrayRef) {
    for key in key::encode(&[ty, ty], &[array.clone(), array.clone()], None, array.len()).unwrap().iter() {
        assert_eq!(leading_key(&[ty], key), Some(&key[..key.len() / 2]), "{ty}");
        assert_eq!(leading_key(&[ty, ty], &key[..key.len() - 1]), None, "{ty}");
    }
}

#[test]
fn the_end_of_a_key_of_any_type_is_found() {
    let inputs = "0|1|-2.5|a b |10.0.0.0/8|::1|2020-01-02|03:04|(1,2)|$.a|{\"a\":[-1.5,\"\"]}|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let mut untried = Vec::new();
    for ty in Type::bases() {
        let mut values: Vec<_> =
            inputs.split('|').filter_map(|input| text::parse(ty.into(), input, &context()).ok()).collect();
        untried.extend(values.is_empty().then(|| ty.catalog_name()));
        values.push(Value::Null);
        assert_keys_end(ty, &Value::array_of(ty, &values).unwrap());
        assert_keys_end(
            ty.array(),
            &Value::array_of(ty.array(), &[Value::Array(values), Value::Array(Vec::new())]).unwrap(),
        );
    }
    assert_eq!(untried, ["record"], "no text can be read as a record");
}

#[test]
fn keys_sort_as_sql_does() {
    let ladders = [
        ("int2", "-32768<-1<0<255<256"),
        ("float8", "-inf<-1<-0=0<1e-300<inf<nan"),
        ("numeric", "-inf<-10<-9.99<-0.001<0=0.00<0.001<2.5=2.50<10<1e37<inf<nan"),
        ("text", "<\x01<a<a <ab<é"),
        ("bpchar", "a=a  <a b"),
        ("bytea", "\\x<\\x00<\\x0000<\\x01<\\x02"),
        ("interval", "-1s<0<1 day=24 hours<1 mon=30 days"),
        ("_text", "{}<{\"\"}<{a}<{a,b}<{a,NULL}<{ab}<{NULL}"),
        ("jsonb", "[]<null<\"a\"<-10<-2.5<-2<0<0.5<1=1.0<10<false<true<[9]<[1,1]<{}<{\"a\":1}"),
    ];
    for (name, ladder) in ladders {
        let ty = type_named(name);
        let steps =
            ladder.split('<').enumerate().flat_map(|(rank, step)| step.split('=').map(move |text| (rank, text)));
        let (ranks, values): (Vec<_>, Vec<_>) =
            steps.map(|(rank, input)| (rank, text::parse(ty.into(), input, &context()).unwrap())).unzip();
        let array = Value::array_of(ty, &values).unwrap();
        assert_keys_end(ty, &array);
        for descending in [false, true] {
            let order = Order { descending, nulls_first: false };
            let keys = key::encode(&[ty], from_ref(&array), Some(&[order]), values.len()).unwrap();
            for n in 1..values.len() {
                let (a, b) = if descending { (n, n - 1) } else { (n - 1, n) };
                assert_eq!(keys.get(a).cmp(keys.get(b)), ranks[n - 1].cmp(&ranks[n]), "{name} {:?}", values[n]);
            }
        }
    }
}

#[test]
fn numeric_results_have_postgresqls_scales_as_far_as_they_fit() {
    let nines = "9".repeat(38);
    for case in [
        "1 / 3 0.33333333333333333333",
        "10 / 4 2.5000000000000000",
        "100000 / 3 33333.333333333333",
        "-2 / 3 -0.66666666666666666667",
        "0 / 5 0.00000000000000000000",
        "1 / 0 22012",
        "1e37 / 0.01 22003",
        "1e30 / 0.3000000000 3333333333333333333333333333333.3333333",
        "1.5 + 2.25 3.75",
        "1e36 + 0.05 1000000000000000000000000000000000000.1",
        "1 + 1e-200 1.0000000000000000000000000000000000000",
        "inf + -inf NaN",
        &format!("{nines} + 1 22003"),
        &format!("{nines} + {nines} 22003"),
        "1.50 * -2.5 -3.750",
        "1e20 * 1e20 22003",
        "10.5 % 3 1.5",
        "-7 % 0.4 -0.2",
    ] {
        let [a, operator, b, expected] = case.split(' ').collect::<Vec<_>>()[..] else { panic!("{case}") };
        let apply = match operator {
            "+" => Numeric::checked_add,
            "*" => Numeric::checked_mul,
            "/" => Numeric::checked_div,
            _ => Numeric::checked_rem,
        };
        let found = apply(Numeric::parse(a).unwrap(), Numeric::parse(b).unwrap());
        assert_eq!(found.map_or_else(|error| error.state.as_str().to_owned(), |n| n.to_string()), expected, "{case}");
    }
}

#[test]
fn modifiers_apply_as_in_an_assignment() {
    for (ty, input, expected) in [
        (ColumnType::numeric(5, 2), "1.005", "1.01"),
        (ColumnType::numeric(5, 2), "999.995", "22003"),
        (ColumnType::numeric(2, -2), "1250", "1300"),
        (ColumnType::with_length(Type::VARCHAR, 2), "éé  ", "éé"),
        (ColumnType::with_length(Type::VARCHAR, 2), "abc", "22001"),
        (ColumnType::with_length(Type::BPCHAR, 3), "é", "é  "),
        (ColumnType::with_fraction_digits(Type::TIMESTAMP, 0), "2024-01-01 00:00:00.5", "2024-01-01 00:00:01"),
    ] {
        let found = text::parse(ty, input, &context()).map(|value| text::format(ty.ty, &value, &context()));
        assert_eq!(found.unwrap_or_else(|error| error.state.as_str().to_owned()), expected);
    }
}

#[test]
fn the_calendar_round_trips() {
    for days in (-2_500_000..3_000_000).step_by(97) {
        assert!(Date::from_days(days).is_valid());
        assert_eq!(Date::from_days(days).days(), days);
    }
}
