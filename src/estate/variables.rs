//! The values of a member's variables, by the stock precedence.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{Declaration, In, Module, Problem, read_values};
use crate::{
    hcl::{self, Attribute, Kind, Origin, Site},
    name::MemberName,
    plan::OutputRef,
    tool::Env,
};

/// A value from the command line.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Variable {
    /// Parsed as `-var` is. Without a member, for each one that declares it.
    Value { member: Option<MemberName>, name: String, text: String },
    /// An absolute path. Without a member, for all.
    File { member: Option<MemberName>, path: PathBuf },
    /// What a saved plan keeps of a pipe: an expression, as a variable file holds it.
    Piped { member: MemberName, name: String, text: String },
}

#[derive(Clone, Debug)]
pub enum Assigned {
    /// A constant HCL expression, as a variable file would hold it.
    Constant {
        text: String,
        origin: Option<Origin>,
    },
    Input(OutputRef),
}

#[derive(Debug, Default)]
pub struct Variables {
    /// Only declared variables, and not those left to their default.
    pub values: BTreeMap<String, Assigned>,
    /// The variable files that were read.
    pub files: Vec<PathBuf>,
    /// A file among them that is not UTF-8.
    pub lossy: bool,
    /// Automatic files that cannot be read, as when they are encrypted in the checkout.
    pub unreadable: Vec<Problem>,
}

/// How a variable takes text from `-var` or the environment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    /// No declared type: the text itself.
    Untyped,
    /// The text, converted.
    Primitive,
    /// An HCL expression, converted.
    Structured,
    /// An HCL expression that keeps some of its own type.
    Open,
}

impl Typing {
    pub fn of(variable: Declaration) -> Self {
        let Some(declared) = variable.attribute("type") else { return Self::Untyped };
        let mut open = false;
        declared.value().each_site(&mut |site| open |= matches!(site, Site::Reference(name) if name.root == "any"));
        match &declared.value().kind {
            _ if open => Self::Open,
            Kind::Variable(name) if matches!(name.as_str(), "string" | "number" | "bool") => Self::Primitive,
            _ => Self::Structured,
        }
    }

    pub fn takes_expression(self) -> bool {
        matches!(self, Self::Structured | Self::Open)
    }

    /// A value from `vars` or `inputs`. Like `-var`, it gives an untyped variable a number or a boolean as text.
    pub fn literal(self, value: &Value) -> String {
        match value {
            Value::Number(_) | Value::Bool(_) if self == Self::Untyped => hcl::quote(&value.to_string()),
            _ => hcl::literal(value),
        }
    }
}

pub fn flag(declaration: Declaration, name: &str) -> bool {
    declaration.attribute(name).is_some_and(is_true)
}

pub fn is_true(argument: In<Attribute>) -> bool {
    argument.text().trim_matches('"') == "true"
}

pub fn declaration<'a>(root: &'a Module, name: &str) -> Option<Declaration<'a>> {
    root.get(&format!("variable.{name}"))
}

/// Each call outranks the ones before it.
pub struct Assigner<'a> {
    pub root: &'a Module,
    pub variables: Variables,
}

impl<'a> Assigner<'a> {
    pub fn declared(&self, name: &str) -> Result<Declaration<'a>, Problem> {
        let names = self.root.declared("variable").map(|variable| variable.label(0));
        declaration(self.root, name).ok_or_else(|| Problem::unknown("variable", name, names))
    }

    pub fn set(&mut self, name: &str, value: Assigned) {
        self.variables.values.insert(name.to_owned(), value);
    }

    /// The environment, then the files that the binary loads unasked.
    pub fn automatic(&mut self, env: &Env) {
        for variable in self.root.declared("variable") {
            if let Some(text) = env.get(&format!("TF_VAR_{}", variable.label(0))) {
                self.text(variable, text);
            }
        }
        let names = fs::read_dir(&self.root.dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let rank = |name: &str| match name.strip_suffix(".json").unwrap_or(name) {
            "terraform.tfvars" => Some(0),
            stem => stem.ends_with(".auto.tfvars").then_some(1),
        };
        let mut files: Vec<_> = names.filter_map(|name| Some((rank(&name.to_string_lossy())?, name))).collect();
        files.sort();
        for (rank, name) in files {
            let path = self.root.dir.join(name);
            // The binary passes over a `terraform.tfvars` that links to nothing.
            if (rank > 0 || path.exists())
                && let Err(problem) = self.file(&path)
            {
                self.variables.unreadable.push(problem);
            }
        }
    }

    pub fn text(&mut self, variable: Declaration, text: &str) {
        let text = if Typing::of(variable).takes_expression() { text.to_owned() } else { hcl::quote(text) };
        self.set(variable.label(0), Assigned::Constant { text, origin: None });
    }

    pub fn file(&mut self, path: &Path) -> Result<(), Problem> {
        let file = read_values(path)?;
        if let Some(block) = file.body.blocks.first() {
            let problem = Problem::new("a variable file cannot hold a block").hint("write `name = value`");
            return Err(problem.at(file.origin(block.span.start)));
        }
        for attribute in file.body.attributes.iter().filter(|value| declaration(self.root, &value.name).is_some()) {
            let (text, origin) = (file.slice(&attribute.value.span).to_owned(), file.origin(attribute.span.start));
            self.set(&attribute.name, Assigned::Constant { text, origin: Some(origin) });
        }
        self.variables.lossy |= file.lossy;
        self.variables.files.push(path.into());
        Ok(())
    }

    pub fn given(&mut self, member: &MemberName, variable: &Variable) -> Result<(), Problem> {
        match variable {
            Variable::Value { member: Some(only), .. } | Variable::File { member: Some(only), .. }
                if only != member => {}
            Variable::Value { member: None, name, .. } if self.declared(name).is_err() => {}
            Variable::Value { name, text, .. } => self.text(self.declared(name)?, text),
            Variable::File { path, .. } => self.file(path)?,
            Variable::Piped { member: only, name, text } if only == member && self.declared(name).is_ok() => {
                self.set(name, Assigned::Constant { text: text.clone(), origin: None });
            }
            Variable::Piped { .. } => {}
        }
        Ok(())
    }

    /// Checks the winning values, and trims each to its expression so that it can be pasted anywhere.
    pub fn check(&mut self) -> Result<(), Problem> {
        for (name, value) in &mut self.variables.values {
            let Assigned::Constant { text, origin } = value else { continue };
            let complaint = match hcl::parse_expression(text) {
                Ok(expr) if expr.is_constant() => {
                    *text = hcl::parenthesised(&text[expr.span]);
                    continue;
                }
                Ok(_) => "refers to something or calls a function".to_owned(),
                Err(error) => format!("is not valid HCL: {error}"),
            };
            let problem = Problem::new(format!("the value of the variable `{name}` {complaint}"));
            return Err(Problem {
                origin: origin.clone(),
                ..problem.hint("give a constant, with text in double quotes")
            });
        }
        Ok(())
    }
}

impl Variables {
    pub fn missing<'a>(&'a self, root: &'a Module) -> impl Iterator<Item = Declaration<'a>> {
        let unset = |variable: &Declaration| !self.values.contains_key(variable.label(0));
        root.declared("variable").filter(|variable| variable.attribute("default").is_none()).filter(unset)
    }

    pub fn constants(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().filter_map(|(name, value)| match value {
            Assigned::Constant { text, .. } => Some((name.as_str(), text.as_str())),
            Assigned::Input(_) => None,
        })
    }

    pub fn inputs(&self) -> impl Iterator<Item = (&str, &OutputRef)> {
        self.values.iter().filter_map(|(name, value)| match value {
            Assigned::Input(output) => Some((name.as_str(), output)),
            Assigned::Constant { .. } => None,
        })
    }
}
