//! The crate's files depend one way.
//!
//! A file depends on the modules that it declares, and on those that it names in a path from
//! `crate`, `super` or `self`. A call of a method that another file adds to a type is not seen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the crate's root.
type ItemPath = Vec<String>;
/// The files that each file depends on.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// What a file mentions.
#[derive(Default)]
struct Mentions {
    paths: Vec<ItemPath>,
    /// The modules that have files of their own.
    children: Vec<ItemPath>,
}

impl Mentions {
    fn scan(&mut self, stream: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(stream);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..])
                    if word == "mod" =>
                {
                    let child = [module, &[name.to_string()]].concat();
                    match body {
                        TokenTree::Group(body) => self.scan(body.stream(), &child),
                        _ => self.children.push(child),
                    }
                    after
                }
                (TokenTree::Ident(word), _)
                    if (word == "crate" || word == "super" || word == "self")
                        && after_separator(after).is_some() =>
                {
                    self.follow(rest, module.to_vec())
                }
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream(), module);
                    after
                }
                _ => after,
            };
        }
    }

    /// Notes the path or the tree of paths at the start of `tokens`, and returns what follows it.
    fn follow<'a>(&mut self, tokens: &'a [TokenTree], mut path: ItemPath) -> &'a [TokenTree] {
        match tokens {
            [TokenTree::Group(tree), rest @ ..] if tree.delimiter() == Delimiter::Brace => {
                let inner = Vec::from_iter(tree.stream());
                for branch in inner.split(|token| is_mark(token, ',')).filter(|it| !it.is_empty()) {
                    self.follow(branch, path.clone());
                }
                return rest;
            }
            [TokenTree::Ident(name), rest @ ..] => {
                match &*name.to_string() {
                    "crate" => path.clear(),
                    "super" => _ = path.pop(),
                    "self" => {}
                    name => path.push(name.to_owned()),
                }
                if let Some(rest) = after_separator(rest) {
                    return self.follow(rest, path);
                }
            }
            _ => {}
        }
        self.paths.push(path);
        tokens.get(1..).unwrap_or_default()
    }
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let (marks, rest) = tokens.split_at_checked(2)?;
    marks.iter().all(|token| is_mark(token, ':')).then_some(rest)
}

fn read_graph(source: &Path) -> Graph {
    let (mut files, mut unread) = (BTreeMap::new(), vec![ItemPath::new()]);
    while let Some(module) = unread.pop() {
        let stem = if module.is_empty() { "lib".to_owned() } else { module.join("/") };
        let names = [format!("{stem}.rs"), format!("{stem}/mod.rs")];
        let name = names.into_iter().find(|name| source.join(name).exists()).expect(&stem);
        let mut mentions = Mentions::default();
        mentions.scan(fs::read_to_string(source.join(&name)).unwrap().parse().unwrap(), &module);
        unread.extend(mentions.children.clone());
        files.insert(module, (name, [mentions.paths, mentions.children].concat()));
    }
    let file_of = |path: &ItemPath| {
        let (name, _) = (0..=path.len()).rev().find_map(|length| files.get(&path[..length]))?;
        Some(name.clone())
    };
    let edges = |(name, paths): &(String, Vec<ItemPath>)| {
        (name.clone(), paths.iter().filter_map(file_of).filter(|other| other != name).collect())
    };
    files.values().map(edges).collect()
}

fn shortest_cycle(graph: &Graph, start: &str) -> Option<String> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for next in &graph[*route.last()?] {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer.join(" -> "));
            }
            if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

/// One for each file that is on any.
fn cycles(source: &Path) -> Vec<String> {
    let graph = read_graph(source);
    graph.keys().filter_map(|file| shortest_cycle(&graph, file)).collect()
}

#[test]
fn no_files_depend_on_each_other_in_a_circle() {
    let cycles = cycles(Path::new("src"));
    assert!(cycles.is_empty(), "{} files are in circles:\n{}", cycles.len(), cycles.join("\n"));
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    let first_cycle = |last: &str| {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("b")).unwrap();
        for (name, text) in [
            ("lib.rs", "mod a; mod b; mod z;"),
            ("a.rs", "use crate::b::Thing;"),
            ("b/mod.rs", "mod c;"),
            ("b/c.rs", last),
            ("z.rs", ""),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        cycles(folder.path()).into_iter().next()
    };
    for text in [
        "use crate::{z, a::{self, Other}};",
        "use super::super::a::*;",
        "fn f() { g(crate::a::h::<u8>()) }",
        "macro_rules! m { () => { $crate::a::f() } }",
    ] {
        assert_eq!(first_cycle(text).unwrap(), "a.rs -> b/mod.rs -> b/c.rs -> a.rs", "{text}");
    }
    assert_eq!(first_cycle("use super::Thing;").unwrap(), "b/c.rs -> b/mod.rs -> b/c.rs");
    for text in [
        "/// [`crate::a`]\npub(crate) const TEXT: &str = \"crate::a\";",
        "use crate::{z,}; mod tests { use super::*; }",
    ] {
        assert_eq!(first_cycle(text), None, "{text}");
    }
}
