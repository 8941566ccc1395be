//! Reads a crate's source into its modules, with the names that each defines and mentions.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

pub type Segments = Vec<String>;

/// Modules refer to each other by their index, and the crate's root is the first.
#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub parent: Option<usize>,
    pub children: HashMap<String, usize>,
    pub macros: HashSet<String>,
    /// Each name that a `use` binds, with its path.
    pub imports: Vec<(String, Segments)>,
    pub reexports: Vec<Segments>,
    pub globs: Vec<Segments>,
    /// The paths of its code and of its private imports.
    pub mentions: Vec<Segments>,
    pub macro_calls: Vec<String>,
}

pub fn read_crate(root: &Path) -> Vec<Module> {
    let mut reader = Reader {
        modules: vec![Module::default()],
        current: 0,
        folder: root.parent().expect("a file has a folder").into(),
    };
    reader.read_file(root.into());
    reader.modules
}

struct Reader {
    modules: Vec<Module>,
    current: usize,
    /// Where the current module's children have their files.
    folder: PathBuf,
}

impl Reader {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.current]
    }

    fn read_file(&mut self, file: PathBuf) {
        let text = fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.module().file = file;
        if !syntax.attrs.iter().any(requires_test) {
            self.visit_file(&syntax);
        }
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Segments, is_public: bool) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(&step.tree, path, is_public);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.read_use(tree, path.clone(), is_public));
            }
            UseTree::Glob(_) => return self.module().globs.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        let name = name.or_else(|| path.last().filter(|_| original == "self").cloned());
        path.push(original.to_string());
        let module = self.module();
        let name = name.unwrap_or_else(|| original.to_string());
        module.imports.push((name, path.clone()));
        match is_public {
            true => module.reexports.push(path),
            false => module.mentions.push(path),
        }
    }

    /// A macro's input has no grammar, so each run of names joined by `::` counts as a path.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut punctuation = String::new();
        let mut is_in_path = false;
        for token in tokens {
            let mentions = &mut self.module().mentions;
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation != "." => {
                    match mentions.last_mut() {
                        Some(path) if is_in_path && punctuation == "::" => {
                            path.push(name.to_string());
                        }
                        _ => mentions.push(vec![name.to_string()]),
                    }
                    is_in_path = true;
                }
                TokenTree::Group(group) => {
                    self.read_tokens(group.stream());
                    is_in_path = false;
                }
                _ => is_in_path = false,
            }
            punctuation.clear();
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(item) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        if !is_test_only(item) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        if !is_test_only(statement) {
            visit::visit_stmt(self, statement);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let (name, parent, child) = (item.ident.to_string(), self.current, self.modules.len());
        self.module().children.insert(name.clone(), child);
        self.modules.push(Module {
            file: self.modules[parent].file.clone(),
            parent: Some(parent),
            ..Module::default()
        });
        self.current = child;
        self.folder.push(name);
        let flat = self.folder.with_extension("rs");
        match &item.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None if flat.exists() => self.read_file(flat),
            None => self.read_file(self.folder.join("mod.rs")),
        }
        self.folder.pop();
        self.current = parent;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_public = !matches!(item.vis, Visibility::Inherited);
        self.read_use(&item.tree, Vec::new(), is_public);
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        let name = item.ident.iter().map(ToString::to_string);
        self.module().macros.extend(name);
        self.visit_macro(&item.mac);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let name = call.path.get_ident().map(ToString::to_string);
        self.module().macro_calls.extend(name);
        self.visit_path(&call.path);
        self.read_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, arguments: &syn::MetaList) {
        self.read_tokens(arguments.tokens.clone());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|step| step.ident.to_string());
        self.module().mentions.push(segments.collect());
        visit::visit_path(self, path);
    }
}

fn is_test_only(node: &impl ToTokens) -> bool {
    let leading_attributes = |input: ParseStream| {
        let attributes = Attribute::parse_outer(input);
        input.parse::<TokenStream>().and(attributes)
    };
    let attributes = leading_attributes.parse2(node.to_token_stream());
    attributes.is_ok_and(|attributes| attributes.iter().any(requires_test))
}

fn requires_test(attribute: &Attribute) -> bool {
    let text = attribute
        .meta
        .to_token_stream()
        .to_string()
        .replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}
