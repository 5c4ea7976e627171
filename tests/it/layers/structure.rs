//! Two rules that keep the source readable: no large type hides in many files, and the cycle's
//! parts form no ring.

use std::collections::{BTreeMap, BTreeSet};

use regex_lite::Regex;

use super::scan::{self, Mentioned, ModulePath};
use super::{Sources, module_of, product_sources};

#[test]
fn no_type_has_impl_blocks_in_more_than_two_files() {
    assert_eq!(scattered_types(&product_sources()), [""; 0]);
}

#[test]
fn no_two_parts_of_the_cycle_import_each_other() {
    assert_eq!(mutual_imports(&product_sources()), [""; 0]);
}

#[test]
fn both_rules_can_fail() {
    let sources = sources(&[
        (
            "cycle/mod.rs",
            "mod a; mod b; mod c; use c::C; struct Big; impl Big {}",
        ),
        (
            "cycle/a/mod.rs",
            "mod inner; impl<T: Into<u8>> From<T> for super::Big {}",
        ),
        ("cycle/a/inner.rs", "use crate::cycle::b::B; impl Big {}"),
        ("cycle/b.rs", "fn f() { super::a::f() }"),
        ("cycle/c.rs", "use super::Big;"),
        ("db/big.rs", "struct Big; impl Big {}"),
    ]);
    assert_eq!(
        scattered_types(&sources),
        ["Big of cycle/mod.rs: cycle/a/inner.rs, cycle/a/mod.rs, cycle/mod.rs"]
    );
    assert_eq!(
        mutual_imports(&sources),
        ["cycle: a and b", "cycle: c and mod"]
    );
}

fn sources(files: &[(&str, &str)]) -> Sources {
    files
        .iter()
        .map(|&(file, text)| (file.to_owned(), text.to_owned()))
        .collect()
}

/// Where several types have one name, an `impl` is taken to be of the one that is declared nearest.
fn scattered_types(sources: &Sources) -> Vec<String> {
    let declaration = Regex::new(r"\b(?:struct|enum) (\w+)").unwrap();
    let block =
        Regex::new(r"(?m)(?:^|[;}] )impl(?:<[^{;]*?>)?\s(?:[^{;]*?\sfor\s)?\s*&?(?:\w+::)*(\w+)")
            .unwrap();
    let mut declared = BTreeMap::<_, Vec<&str>>::new();
    for (file, text) in sources {
        for found in declaration.captures_iter(text) {
            declared.entry(found[1].to_owned()).or_default().push(file);
        }
    }
    let mut files = BTreeMap::<_, BTreeSet<&str>>::new();
    for (file, text) in sources {
        for found in block.captures_iter(text) {
            let nearness = |other: &&&str| {
                file.split('/')
                    .zip(other.split('/'))
                    .take_while(|(a, b)| a == b)
                    .count()
            };
            if let Some(home) = declared
                .get(&found[1])
                .and_then(|files| files.iter().max_by_key(nearness))
            {
                files
                    .entry(format!("{} of {home}", &found[1]))
                    .or_default()
                    .insert(file);
            }
        }
    }
    let scattered = files.into_iter().filter(|(_, files)| files.len() > 2);
    scattered
        .map(|(name, files)| format!("{name}: {}", Vec::from_iter(files).join(", ")))
        .collect()
}

/// In each folder of `cycle`, its parts are its files, its folders, and `mod`.
fn mutual_imports(sources: &Sources) -> Vec<String> {
    let modules: BTreeMap<ModulePath, &String> = sources
        .iter()
        .filter_map(|(file, text)| Some((module_of(file)?, text)))
        .collect();
    let mut imports = BTreeSet::new();
    for (from, text) in modules
        .iter()
        .filter(|(module, _)| module.first().is_some_and(|top| top == "cycle"))
    {
        for mention in scan::file(from.clone(), text).mentions {
            let mut to = match mention.what {
                Mentioned::Module(path) => path,
                Mentioned::Library(child) => [from.as_slice(), &[child]].concat(),
                Mentioned::CrateRoot | Mentioned::Text(_) => continue,
            };
            while !to.is_empty() && !modules.contains_key(&to) {
                to.pop();
            }
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let [importer, imported] =
                [from, &to].map(|path| path.get(shared).map_or("mod", String::as_str).to_owned());
            imports.insert((from[..shared].join("/"), importer, imported));
        }
    }
    let is_mutual = |(folder, a, b): &&(String, String, String)| {
        a < b && imports.contains(&(folder.clone(), b.clone(), a.clone()))
    };
    imports
        .iter()
        .filter(is_mutual)
        .map(|(folder, a, b)| format!("{folder}: {a} and {b}"))
        .collect()
}
