//! Imports go one way. Cargo sees to that between crates, and this does between the top-level modules of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

type Imports = BTreeMap<String, BTreeSet<String>>;

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|character| !is_word(character)).next().unwrap()
}

/// The code of a module and of those inside it, without comments and tests.
fn code(path: &Path) -> String {
    if path.file_stem().unwrap() == "tests" {
        return String::new();
    }
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The first name of each path in `a::b` or `{a::b, c::{d, e}}`.
fn heads(tree: &str) -> Vec<&str> {
    if !tree.starts_with('{') {
        return vec![first_word(tree)];
    }
    let (mut depth, mut names) = (0, Vec::new());
    for (at, character) in tree.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(&tree[at + 1..])),
            _ => {}
        }
    }
    names
}

fn imports(source: &Path) -> Imports {
    let paths = source.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let name = |path: &PathBuf| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let mut modules: BTreeMap<_, _> = paths.map(|path| (name(&path), code(&path))).collect();
    let root = modules.remove("lib").unwrap_or_default();
    let mut homes: BTreeMap<&str, &str> = BTreeMap::new();
    for export in root.split("pub use ").skip(1) {
        let export = export.split(';').next().unwrap().trim_start_matches("self::");
        let Some((module, code)) = modules.get_key_value(first_word(export)) else { continue };
        if export.ends_with('*') {
            let declared = code.split("\npub ").skip(1).filter_map(|item| item.split_once(' '));
            homes.extend(declared.map(|(_, rest)| (first_word(rest), module.as_str())));
        }
        homes.extend(export.split(|character| !is_word(character)).map(|item| (item, module.as_str())));
    }
    homes.extend(modules.keys().map(|module| (module.as_str(), module.as_str())));
    let named = |(module, code): (&String, &String)| {
        let names = code.split("crate::").skip(1).flat_map(heads).filter(|name| !name.is_empty());
        let others = names.filter_map(|name| homes.get(name)).filter(|home| *home != module);
        (module.clone(), others.map(|home| home.to_string()).collect())
    };
    modules.iter().map(named).collect()
}

/// The imports that are part of a circle, or lead from one to another.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.retain(|module, used| !used.is_empty() && before.values().any(|used| used.contains(module)));
        imports.values_mut().for_each(|used| used.retain(|module| before.contains_key(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_crate_has_a_circle_of_modules() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let sources = workspace.read_dir().unwrap().map(|entry| entry.unwrap().path().join("src"));
    let sources: Vec<_> = sources.filter(|source| source.is_dir()).collect();
    assert!(sources.len() > 10, "{sources:?}");
    let found = sources.iter().map(|source| (source, circles(imports(source))));
    let found: Vec<_> = found.filter(|(_, circles)| !circles.is_empty()).map(|found| format!("{found:?}")).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_through_a_list_and_an_export() {
    let source = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "pub use b::Thing;"),
        ("a.rs", "use crate::{c::{x, y}, Thing};"),
        ("b.rs", "fn f() { crate::a::g() }"),
        ("c.rs", "// crate::a"),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(source.path().join(name), text).unwrap());
    assert_eq!(Vec::from_iter(circles(imports(source.path())).into_keys()), ["a", "b"]);
}
