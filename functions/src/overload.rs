//! Picks among the signatures of one name, by the steps of the chapter "Type Conversion" in PostgreSQL's manual.

use freshet_types::{Error, Result, Type, error};

use crate::Param;
use crate::coercion::{Category, category, common_type, is_implicit, is_preferred};

#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    pub params: &'a [Param],
    pub is_variadic: bool,
    pub result: Param,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Chosen {
    /// Which of the signatures.
    pub index: usize,
    /// What each argument must be cast to.
    pub args: Vec<Type>,
    pub result: Type,
    /// What the polymorphic parameters stand for.
    pub element: Type,
}

impl Signature<'_> {
    fn param(&self, position: usize) -> Param {
        self.params.get(position).or(self.params.last()).copied().unwrap_or(Param::Any)
    }

    /// The element type, if the signature accepts the arguments at all.
    fn accept(&self, args: &[Type]) -> Option<Type> {
        if args.len() != self.params.len() && !(self.is_variadic && args.len() > self.params.len()) {
            return None;
        }
        let mut elements = Vec::new();
        for (position, &arg) in args.iter().enumerate().filter(|(_, arg)| **arg != Type::UNKNOWN) {
            match self.param(position) {
                Param::Exact(ty) if !is_implicit(arg, ty) => return None,
                Param::Exact(_) | Param::Any => {}
                Param::AnyArray => elements.push(arg.element()?),
                Param::AnyNonArray if arg.element().is_some() => return None,
                Param::AnyElement | Param::AnyNonArray => elements.push(arg),
            }
        }
        let element = common_type("", &elements).ok()?;
        (!element.is_array || !self.params.contains(&Param::AnyArray)).then_some(element)
    }
}

impl Param {
    pub(crate) fn instantiate(self, element: Type) -> Type {
        match self {
            Self::Exact(ty) => ty,
            Self::Any | Self::AnyElement | Self::AnyNonArray => element,
            Self::AnyArray => element.array(),
        }
    }

    fn category(self) -> Category {
        if let Self::Exact(ty) = self { category(ty) } else { Category::Pseudo }
    }

    fn is_preferred(self) -> bool {
        matches!(self, Self::Exact(ty) if is_preferred(ty))
    }
}

struct Candidate<'a> {
    index: usize,
    signature: Signature<'a>,
    element: Type,
}

/// Fails with 42883 or 42725, which call `name` an operator if it is made of symbols.
pub fn choose(name: &str, signatures: &[Signature], args: &[Type]) -> Result<Chosen> {
    if signatures.is_empty() && crate::missing::is_missing(name) {
        return Err(Error::unsupported(format_args!(
            "{} {name}",
            if is_operator(name) { "operator" } else { "function" }
        )));
    }
    let mut candidates: Vec<_> = (signatures.iter().enumerate())
        .filter_map(|(index, &signature)| Some(Candidate { index, signature, element: signature.accept(args)? }))
        .collect();
    narrow(&mut candidates, args, is_operator(name));
    let [Candidate { index, signature, element }] = candidates[..] else {
        return Err(if candidates.is_empty() { undefined(name, args) } else { ambiguous(name, args) });
    };
    if signature.result == Param::AnyArray && element.is_array {
        return Err(Error::unsupported("an array of more than one dimension"));
    }
    let target = |(position, &arg): (usize, &Type)| match signature.param(position) {
        Param::Any if arg == Type::UNKNOWN => Type::TEXT,
        Param::Any => arg,
        // The catalog's vectors keep their type, since their subscripts start at 0.
        Param::AnyArray if arg.element() == Some(element) => arg,
        param => param.instantiate(element),
    };
    let args = args.iter().enumerate().map(target).collect();
    Ok(Chosen { index, args, result: signature.result.instantiate(element), element })
}

fn narrow(candidates: &mut Vec<Candidate>, args: &[Type], is_operator: bool) {
    let known = || args.iter().copied().enumerate().filter(|&(_, arg)| arg != Type::UNKNOWN);
    let only_type = known().next().map(|(_, ty)| ty).filter(|&first| known().all(|(_, ty)| ty == first));
    if let (true, Some(ty)) = (is_operator, only_type) {
        keep_best(candidates, |signature| signature.params.iter().all(|&param| param == Param::Exact(ty)));
    }
    keep_best(candidates, |signature| known().filter(|&(at, arg)| signature.param(at) == Param::Exact(arg)).count());
    keep_best(candidates, |signature| {
        let suits = |param: Param, arg| {
            param == Param::Exact(arg) || (param.is_preferred() && param.category() == category(arg))
        };
        known().filter(|&(at, arg)| suits(signature.param(at), arg)).count()
    });
    if let Some(wanted) = categories_of_unknowns(candidates, args) {
        keep_best(candidates, |signature| {
            wanted.iter().all(|&(at, category, must_be_preferred)| {
                signature.param(at).category() == category && (!must_be_preferred || signature.param(at).is_preferred())
            })
        });
    }
    if let Some(ty) = only_type {
        let assumed = vec![ty; args.len()];
        keep_best(candidates, |signature| signature.accept(&assumed).is_some());
    }
}

fn keep_best<Score: Ord>(candidates: &mut Vec<Candidate>, score: impl Fn(&Signature) -> Score) {
    if let Some(best) = candidates.iter().map(|candidate| score(&candidate.signature)).max() {
        candidates.retain(|candidate| score(&candidate.signature) == best);
    }
}

/// For each unknown argument: its position, the category to read it as, and whether a preferred type is on offer.
fn categories_of_unknowns(candidates: &[Candidate], args: &[Type]) -> Option<Vec<(usize, Category, bool)>> {
    let at_position = |at| {
        let params = || candidates.iter().map(|candidate| candidate.signature.param(at));
        let first = params().next()?.category();
        let category = if params().any(|param| param.category() == Category::String) {
            Category::String
        } else {
            params().all(|param| param.category() == first).then_some(first)?
        };
        Some((at, category, params().any(|param| param.category() == category && param.is_preferred())))
    };
    (0..args.len()).filter(|&at| args[at] == Type::UNKNOWN).map(at_position).collect()
}

fn is_operator(name: &str) -> bool {
    name.bytes().all(|byte| b"+-*/<>=~!@#%^&|`?".contains(&byte))
}

fn describe(name: &str, args: &[Type]) -> String {
    match args {
        [right] if is_operator(name) => format!("{name} {right}"),
        [left, right] if is_operator(name) => format!("{left} {name} {right}"),
        _ => format!("{name}({})", args.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")),
    }
}

fn undefined(name: &str, args: &[Type]) -> Error {
    let call = describe(name, args);
    let (error, noun) = if is_operator(name) {
        (error!(UNDEFINED_FUNCTION, "operator does not exist: {call}"), "operator")
    } else {
        (error!(UNDEFINED_FUNCTION, "function {call} does not exist"), "function")
    };
    error.with_hint(format!(
        "No {noun} matches the given name and argument types. You might need to add explicit type casts."
    ))
}

fn ambiguous(name: &str, args: &[Type]) -> Error {
    let call = describe(name, args);
    let (error, noun) = if is_operator(name) {
        (error!(AMBIGUOUS_FUNCTION, "operator is not unique: {call}"), "operator")
    } else {
        (error!(AMBIGUOUS_FUNCTION, "function {call} is not unique"), "function")
    };
    error.with_hint(format!("Could not choose a best candidate {noun}. You might need to add explicit type casts."))
}
