//! Evaluates what needs no provider: variables, locals, module arguments and pure functions.
//!
//! It answers "unknown" whenever it cannot be sure. The composed root checks each address that
//! we work out against the binary's own, so a mistake here fails a plan rather than misleading it.

mod expression;
mod functions;
mod unify;
mod value;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    path::Path,
};

use unify::uniform;
pub use value::Value;
use value::{Evaluated, Halt};

use super::{Assigned, Declaration, NodeId, Tree, Variables, variables};
use crate::hcl::{self, Expr, Kind, Reference};

/// Steps for one member. What is left when they run out is unknown.
const FUEL: usize = 4_000_000;
const MAX_RECURSION: usize = 200;
const MAX_INSTANCES: usize = 20_000;

/// One instance of a module. The root is 0.
pub type ScopeId = usize;

/// The values of `each`, `count` and loop variables. Later entries hide earlier ones.
pub type Bindings = Vec<(String, Value)>;

struct Scope {
    node: NodeId,
    /// The calling instance, and what `each` or `count` is in the call.
    caller: Option<(ScopeId, Bindings)>,
    prefix: String,
}

/// One instance of a block that may have `count` or `for_each`.
pub struct Instance {
    /// Such as `["east"]`, or empty.
    pub key: String,
    pub bindings: Bindings,
}

pub struct Evaluator<'a> {
    tree: &'a Tree,
    variables: &'a Variables,
    workspace: &'a str,
    scopes: RefCell<Vec<Scope>>,
    children: RefCell<HashMap<(ScopeId, NodeId), Vec<ScopeId>>>,
    memory: RefCell<HashMap<(ScopeId, String), Value>>,
    fuel: Cell<usize>,
    depth: Cell<usize>,
}

impl<'a> Evaluator<'a> {
    pub fn new(tree: &'a Tree, variables: &'a Variables, workspace: &'a str) -> Self {
        Self {
            tree,
            variables,
            workspace,
            scopes: RefCell::new(vec![Scope { node: 0, caller: None, prefix: String::new() }]),
            children: RefCell::default(),
            memory: RefCell::default(),
            fuel: Cell::new(FUEL),
            depth: Cell::new(0),
        }
    }

    fn dir(&self) -> &Path {
        &self.tree.root().dir
    }

    pub fn evaluate(&self, expr: &Expr, scope: ScopeId, bindings: &Bindings) -> Value {
        self.expr(expr, scope, &mut bindings.clone()).unwrap_or(Value::Unknown)
    }

    /// Such as `module.app["east"].`.
    pub fn prefix(&self, scope: ScopeId) -> String {
        self.scopes.borrow()[scope].prefix.clone()
    }

    /// Where the number is unknown, one instance stands for all, with `each` and `count` unknown.
    pub fn instances(&self, block: Declaration, scope: ScopeId) -> Vec<Instance> {
        let bound = |key: String, name: &str, fields: &[(&str, Value)]| {
            let object = Value::map(fields.iter().map(|(field, value)| ((*field).to_owned(), value.clone())));
            Instance { key: format!("[{key}]"), bindings: vec![(name.to_owned(), object)] }
        };
        let evaluated = |name| Some(self.evaluate(block.attribute(name)?.value(), scope, &Vec::new()));
        let instances = if let Some(collection) = evaluated("for_each") {
            let each = |(key, value): (Value, Value)| {
                Ok(bound(key_text(&key.text()?), "each", &[("key", key), ("value", value)]))
            };
            collection.pairs().and_then(|pairs| pairs.into_iter().map(each).collect())
        } else if let Some(count) = evaluated("count") {
            let each = |index: i64| bound(index.to_string(), "count", &[("index", Value::Integer(index))]);
            count.integer().map(|count| (0..count.min(MAX_INSTANCES as i64 + 1)).map(each).collect())
        } else {
            Ok(vec![Instance { key: String::new(), bindings: Vec::new() }])
        };
        match instances {
            Ok(all) if all.len() <= MAX_INSTANCES && self.burn(all.len()).is_ok() => all,
            _ => vec![Instance { key: "[*]".into(), bindings: Vec::new() }],
        }
    }

    /// Every instance of a module call.
    pub fn scopes_of(&self, node: NodeId) -> Vec<ScopeId> {
        match &self.tree.nodes[node].parent {
            None => vec![0],
            Some((parent, _)) => {
                self.scopes_of(*parent).into_iter().flat_map(|scope| self.called(scope, node)).collect()
            }
        }
    }

    fn called(&self, caller: ScopeId, node: NodeId) -> Vec<ScopeId> {
        if let Some(known) = self.children.borrow().get(&(caller, node)) {
            return known.clone();
        }
        let Some((_, call)) = self.tree.call(node) else { return Vec::new() };
        let mut instances = self.instances(call, caller);
        if self.scopes.borrow().len() + instances.len() > MAX_INSTANCES {
            instances = vec![Instance { key: "[*]".into(), bindings: Vec::new() }];
        }
        let outer = self.prefix(caller);
        let mut scopes = self.scopes.borrow_mut();
        let first = scopes.len();
        scopes.extend(instances.into_iter().map(|instance| Scope {
            node,
            prefix: format!("{outer}{}{}.", call.key, instance.key),
            caller: Some((caller, instance.bindings)),
        }));
        self.children.borrow_mut().entry((caller, node)).or_insert((first..scopes.len()).collect()).clone()
    }

    fn burn(&self, amount: usize) -> Evaluated<()> {
        let left = self.fuel.get().checked_sub(amount);
        self.fuel.set(left.unwrap_or(0));
        left.map(drop).ok_or(Halt::Unknown)
    }

    fn remembered(&self, scope: ScopeId, key: String, compute: impl FnOnce() -> Option<Value>) -> Value {
        let key = (scope, key);
        if let Some(value) = self.memory.borrow().get(&key) {
            return value.clone();
        }
        // A cycle meets this.
        self.memory.borrow_mut().insert(key.clone(), Value::Unknown);
        let value = compute().unwrap_or(Value::Unknown);
        self.memory.borrow_mut().insert(key, value.clone());
        value
    }

    /// The value that a reference starts from, and how many of its steps that took.
    fn resolve(&self, reference: Reference, scope: ScopeId) -> Option<(Value, usize)> {
        let node = &self.tree.nodes[self.scopes.borrow()[scope].node];
        let name = reference.name(0)?;
        let value = match (reference.root, name) {
            ("var", _) => self.variable(scope, name),
            ("local", _) => self.remembered(scope, format!("local.{name}"), || {
                Some(self.evaluate(node.module.local(name)?.value(), scope, &Vec::new()))
            }),
            ("path", "module") => node.path.as_str().into(),
            ("path", "root") => ".".into(),
            ("path", "cwd") => self.dir().to_str()?.into(),
            ("terraform" | "tofu", "workspace") => self.workspace.into(),
            ("module", _) => {
                let child = *node.children.get(name).filter(|child| self.is_single(**child))?;
                let output = self.tree.nodes[child].module.get(&format!("output.{}", reference.name(1)?))?;
                let inner = *self.called(scope, child).first()?;
                let compute = || Some(self.evaluate(output.attribute("value")?.value(), inner, &Vec::new()));
                return Some((self.remembered(inner, output.key.to_owned(), compute), 2));
            }
            _ => return None,
        };
        Some((value, 1))
    }

    fn is_single(&self, node: NodeId) -> bool {
        self.tree.call(node).is_some_and(|(_, call)| !call.is_repeated() && !call.may_be_disabled())
    }

    pub fn variable(&self, scope: ScopeId, name: &str) -> Value {
        self.remembered(scope, format!("var.{name}"), || {
            let (node, caller) = {
                let scope = &self.scopes.borrow()[scope];
                (scope.node, scope.caller.clone())
            };
            let declared = variables::declaration(&self.tree.nodes[node].module, name)?;
            let given = match (caller, self.variables.values.get(name)) {
                (Some((caller, bindings)), _) => {
                    let argument = self.tree.call(node)?.1.attribute(name);
                    argument.map(|argument| self.evaluate(argument.value(), caller, &bindings))
                }
                (None, Some(Assigned::Constant { text, .. })) => {
                    Some(self.evaluate(&hcl::parse_expression(text).ok()?, scope, &Vec::new()))
                }
                (None, Some(Assigned::Input(_))) => return None,
                (None, None) => None,
            };
            let refuses_null = declared.attribute("nullable").is_some() && !variables::flag(declared, "nullable");
            let value = match given.filter(|value| !(refuses_null && *value == Value::Null)) {
                Some(value) => value,
                None => self.evaluate(declared.attribute("default")?.value(), scope, &Vec::new()),
            };
            match declared.attribute("type") {
                Some(wanted) => self.convert(&value, wanted.value()).ok(),
                None => Some(value),
            }
        })
    }

    fn convert(&self, value: &Value, wanted: &Expr) -> Evaluated {
        self.burn(1)?;
        let (name, inner) = match &wanted.kind {
            _ if matches!(value, Value::Null | Value::Unknown) => return Ok(value.clone()),
            Kind::Variable(name) => (name.as_str(), None),
            Kind::Call(call) => (call.name.as_str(), call.arguments.first()),
            _ => return Err(Halt::Unknown),
        };
        let converted = |value: &Value, wanted| self.convert(value, wanted).unwrap_or(Value::Unknown);
        Ok(match (name, inner) {
            ("string", _) => Value::Text(value.text()?),
            ("number", _) => Value::Integer(value.integer()?),
            ("bool", _) => Value::Bool(value.boolean()?),
            ("optional", Some(inner)) => converted(value, inner),
            ("list" | "set", Some(inner)) => {
                let list = uniform(&Value::list(value.items()?.iter().map(|item| converted(item, inner))));
                if name == "set" { list.to_set()? } else { list }
            }
            ("map", Some(inner)) => {
                uniform(&Value::map(value.entries()?.iter().map(|(key, value)| (key.clone(), converted(value, inner)))))
            }
            ("tuple", Some(inner)) => {
                Value::list(value.items()?.iter().zip(inner.items()).map(|(item, wanted)| converted(item, wanted)))
            }
            ("object", Some(fields)) => {
                let given = value.entries()?;
                Value::map(fields.entries().iter().filter_map(|(name, wanted)| {
                    let name = name.as_literal()?;
                    let default = || match &wanted.kind {
                        Kind::Call(call) => Some(self.evaluate(call.arguments.get(1)?, 0, &Vec::new())),
                        _ => None,
                    };
                    let value = given.get(name).filter(|value| **value != Value::Null).cloned().or_else(default);
                    Some((name.to_owned(), converted(&value.unwrap_or(Value::Null), wanted)))
                }))
            }
            _ => value.clone(),
        })
    }
}

/// An instance key as addresses spell it.
pub fn key_text(key: &str) -> String {
    serde_json::Value::from(key).to_string().replace("${", "$${").replace("%{", "%%{")
}
