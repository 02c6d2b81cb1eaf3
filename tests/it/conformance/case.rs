//! A case file: a TOML header, then files and steps.
//!
//! ```text
//! about = "what it shows"
//! order = ["network", "app"]   # as the stock binary applies them
//! together = ["network"]       # must be composed in round 1; by default, all
//! only = "tofu"
//! env = { TF_VAR_x = "1" }
//! -- network/main.tf --        # after the name: `crlf`, `bom`, or `-> link target`
//! == step                      # later files edit the tree; after it: `destroy`, `fails`
//! ```
//!
//! `@ROOT@` stands for the estate's path, and `setup.sh` runs in the step that writes it.

use std::{collections::BTreeMap, fs};

use serde::Deserialize;

use crate::support::{Estate, Ran};

#[derive(Deserialize)]
pub struct Case {
    pub order: Vec<String>,
    pub together: Option<Vec<String>>,
    pub only: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(skip)]
    pub steps: Vec<Step>,
}

#[derive(Default)]
pub struct Step {
    pub destroys: bool,
    pub fails: bool,
    /// Changes nothing, and must leave every state as it was.
    pub idle: bool,
    files: Vec<(String, String)>,
}

impl Case {
    pub fn parse(text: &str) -> Self {
        let (mut header, mut steps) = (String::new(), vec![Step::default()]);
        for line in text.lines() {
            let files = &mut steps.last_mut().unwrap().files;
            if let Some(kind) = line.strip_prefix("== step") {
                steps.push(Step {
                    destroys: kind.contains("destroy"),
                    fails: kind.contains("fails"),
                    ..Step::default()
                });
            } else if let Some(name) = line.strip_circumfix("-- ", " --") {
                files.push((name.into(), String::new()));
            } else {
                files.last_mut().map_or(&mut header, |(_, body)| body).extend([line, "\n"]);
            }
        }
        if steps.last().is_some_and(|last| !last.destroys && !last.fails) {
            steps.push(Step { idle: true, ..Step::default() });
        }
        Self { steps, ..toml::from_str(&header).unwrap() }
    }
}

impl Step {
    pub fn edit(&self, estate: &Estate) {
        for (name, body) in &self.files {
            if let Some((link, target)) = name.split_once(" -> ") {
                let link = estate.root.join(link);
                fs::create_dir_all(link.parent().unwrap()).unwrap();
                std::os::unix::fs::symlink(target, link).unwrap();
                continue;
            }
            let body = if name.contains(" crlf") { body.replace('\n', "\r\n") } else { body.clone() };
            let mark = if name.contains(" bom") { "\u{feff}" } else { "" };
            estate.write(&name.replace(" crlf", "").replace(" bom", ""), &format!("{mark}{body}"));
        }
        if self.files.iter().any(|(name, _)| name == "setup.sh") {
            Ran::of(&mut estate.command("sh", "", &["-e", "setup.sh"])).exits(0);
        }
    }
}
