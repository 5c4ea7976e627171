//! What a Rust file mentions: modules of the crate, other crates, and text.
//!
//! It walks tokens, not a syntax tree, because a tree leaves the arguments of macros unparsed.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// The names from the crate's root down to a module.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Scan {
    pub mentions: Vec<Mention>,
    /// The file's own module, and those that it declares.
    pub modules: Vec<ModulePath>,
    /// Those declared under `#[cfg(test)]`. Their text may be in other files.
    pub test_modules: Vec<ModulePath>,
}

pub struct Mention {
    /// Where it stands.
    pub module: ModulePath,
    /// Whether that is under a `#[cfg(test)]` of the same file.
    pub is_test: bool,
    pub what: Mentioned,
}

pub enum Mentioned {
    /// Something in this crate, by its path from the root.
    Module(ModulePath),
    /// The root itself, by a glob or an alias.
    CrateRoot,
    /// The first name of a path that may lead to another crate.
    Library(String),
    /// A string literal, without its quotes.
    Text(String),
}

pub fn file(module: ModulePath, text: &str) -> Scan {
    let tokens = text
        .parse()
        .unwrap_or_else(|error| panic!("{module:?} is not Rust: {error}"));
    let mut scan = Scan {
        modules: vec![module.clone()],
        ..Scan::default()
    };
    scan.walk(tokens, &module, false);
    scan
}

impl Scan {
    fn walk(&mut self, tokens: TokenStream, module: &ModulePath, is_all_test: bool) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut test_item_end = 0;
        let mut at = 0;
        while at < tokens.len() {
            let is_test = is_all_test || at < test_item_end;
            let mut mention = |what| {
                self.mentions.push(Mention {
                    module: module.clone(),
                    is_test,
                    what,
                })
            };
            let mut length = 1;
            match &tokens[at..] {
                [hash, TokenTree::Group(attribute), item @ ..]
                    if is(hash, "#") && is_cfg_test(attribute) =>
                {
                    test_item_end = at + 2 + item_length(item);
                }
                // The lexer turns a doc comment into `#[doc = "…"]`.
                [TokenTree::Group(attribute), ..] if is_doc(attribute) => {}
                [keyword, name, body, ..] if is(keyword, "mod") => {
                    let inner = [module.as_slice(), &[name.to_string()]].concat();
                    if let TokenTree::Group(body) = body {
                        self.walk(body.stream(), &inner, is_test);
                    }
                    if is_test {
                        self.test_modules.push(inner.clone());
                    }
                    self.modules.push(inner);
                    length = 3;
                }
                [TokenTree::Group(group), ..] => self.walk(group.stream(), module, is_test),
                [TokenTree::Literal(literal), ..] => {
                    if let Some(text) = string_content(&literal.to_string()) {
                        mention(Mentioned::Text(text));
                    }
                }
                [TokenTree::Ident(_), ..] => {
                    let is_import =
                        at > 0 && (is(&tokens[at - 1], "use") || is(&tokens[at - 1], "crate"));
                    let tree = PathTree::read(&tokens[at..]);
                    // A single name is a variable, or the `crate` of `pub(crate)`, unless it is
                    // imported.
                    let paths = tree.paths.iter().filter(|path| path.len() > 1 || is_import);
                    paths
                        .filter_map(|path| resolve(module, path))
                        .for_each(mention);
                    length = tree.length;
                }
                _ => {}
            }
            at += length;
        }
    }
}

/// A path that may branch, as in `a::{b, c::*}`.
struct PathTree {
    /// One for each branch.
    paths: Vec<Vec<String>>,
    /// In tokens.
    length: usize,
}

impl PathTree {
    fn read(tokens: &[TokenTree]) -> Self {
        match tokens {
            [TokenTree::Group(branches), ..] => {
                let branches: Vec<_> = branches.stream().into_iter().collect();
                let branches = branches
                    .split(|token| is(token, ","))
                    .filter(|branch| !branch.is_empty());
                Self {
                    paths: branches
                        .flat_map(|branch| Self::read(branch).paths)
                        .collect(),
                    length: 1,
                }
            }
            // `use ::name` and `Vec::<T>` have the colons too, but no path on both sides of them.
            [name, first, second, rest @ ..]
                if is(first, ":")
                    && is(second, ":")
                    && !is(name, "use")
                    && rest.first().is_some_and(|next| !is(next, "<")) =>
            {
                let mut tree = Self::read(rest);
                tree.paths
                    .iter_mut()
                    .for_each(|path| path.insert(0, name.to_string()));
                tree.length += 3;
                tree
            }
            _ => Self {
                paths: vec![vec![tokens[0].to_string()]],
                length: 1,
            },
        }
    }
}

/// What `path` leads to when it is written in `module`.
fn resolve(module: &ModulePath, path: &[String]) -> Option<Mentioned> {
    if !["crate", "super", "self"].contains(&path[0].as_str()) {
        return Some(Mentioned::Library(path[0].clone()));
    }
    let mut absolute = module.clone();
    for name in path {
        match name.as_str() {
            "crate" => absolute.clear(),
            "super" => _ = absolute.pop()?,
            "self" | "*" => {}
            _ => absolute.push(name.clone()),
        }
    }
    Some(if absolute.is_empty() {
        Mentioned::CrateRoot
    } else {
        Mentioned::Module(absolute)
    })
}

/// How many of `tokens` an attribute before them applies to.
fn item_length(tokens: &[TokenTree]) -> usize {
    let mut may_have_generics = false;
    for (index, token) in tokens.iter().enumerate() {
        may_have_generics |= ["const", "enum", "fn", "impl", "static", "struct"]
            .iter()
            .any(|word| is(token, word));
        let is_body =
            matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
        if is_body || is(token, ";") || (is(token, ",") && !may_have_generics) {
            return index + 1;
        }
    }
    tokens.len()
}

fn is(token: &TokenTree, text: &str) -> bool {
    matches!(token, TokenTree::Ident(_) | TokenTree::Punct(_)) && token.to_string() == text
}

fn is_cfg_test(attribute: &Group) -> bool {
    attribute.to_string().replace(' ', "") == "[cfg(test)]"
}

fn is_doc(attribute: &Group) -> bool {
    let tokens: Vec<_> = attribute.stream().into_iter().take(2).collect();
    attribute.delimiter() == Delimiter::Bracket
        && matches!(&tokens[..], [name, sign] if is(name, "doc") && is(sign, "="))
}

/// The text of a string literal of any kind, with escaped line breaks and tabs as spaces.
fn string_content(literal: &str) -> Option<String> {
    let (_prefix, rest) = literal.split_once('"')?;
    let (content, _suffix) = rest.rsplit_once('"')?;
    Some(
        content
            .replace("\\\n", "")
            .replace("\\n", " ")
            .replace("\\t", " "),
    )
}
