//! Checks the functions against what PostgreSQL gave for the same arguments.

use freshet_types::time::Zone;
use freshet_types::{Context, Result, Type, Value, text};

use crate::{Arg, Call, resolve};

fn evaluate(name: &str, types: &[Type], texts: &[&str], is_constant: bool) -> Result<String> {
    let context = &Context { zone: Zone::parse("America/New_York")?, ..Context::default() };
    let resolved = resolve(name, types)?;
    let arg = |(&ty, input): (&Type, &&str)| {
        Ok(Arg { array: text::parse(ty.into(), input, context)?.to_array(ty, 1)?, ty, is_constant })
    };
    let args = types.iter().zip(texts).map(arg).collect::<Result<Vec<_>>>()?;
    let array = (resolved.function.kernel)(&Call { args: &args, rows: 1, result: resolved.result, context })?;
    assert_eq!(array.data_type(), &resolved.result.arrow());
    Ok(text::format(resolved.result, &Value::at(&array, 0), context))
}

#[test]
fn results_are_postgresqls() {
    let mut wrong = Vec::new();
    for line in include_str!("cases.txt").lines().skip(1) {
        let [name, types, ref texts @ .., expected] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let types: Vec<_> =
            types.split(' ').flat_map(|name| Type::bases().find(|ty| ty.catalog_name() == name)).collect();
        for is_constant in [false, true] {
            let found =
                evaluate(name, &types, texts, is_constant).unwrap_or_else(|error| format!("!{}", error.state.as_str()));
            wrong.extend((found != expected).then(|| format!("{line}: found {found}")));
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
