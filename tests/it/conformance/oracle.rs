//! Runs a case root by root with the stock binary and again with tfcompose, and compares all that is left.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::case::{Case, Step};
use crate::support::{Estate, Ran};

/// Flat, so that a difference has a name.
type Facts = BTreeMap<String, String>;

static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:]{8}Z|\b\d{15,19}\b").unwrap()
});

#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    dir: Option<String>,
    workspace: Option<String>,
    var_files: Vec<String>,
    vars: BTreeMap<String, toml::Value>,
    inputs: BTreeMap<String, String>,
    backend_config: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
}

struct Trial<'a> {
    case: &'a Case,
    binary: &'a str,
    estate: Estate,
}

pub fn check(case: &Case, binary: &str) {
    let mut trial = Trial { case, binary, estate: Estate::new(&[]) };
    trial.estate.env.extend(case.env.clone());
    // Making keys for each provider's socket would take a third of the time.
    trial.estate.env.insert("TF_DISABLE_PLUGIN_TLS".into(), "1".into());
    let (root, after_first) = (&trial.estate.root, trial.estate.outside.join("after-first"));
    let mut expected = trial.run(0..1, Trial::apply_stock, &mut Facts::new());
    Ran::of(trial.estate.command("cp", "", &["-a"]).args([root, &after_first])).exits(0);
    let first = trial.facts();
    expected.extend(trial.run(1..case.steps.len(), Trial::apply_stock, &mut first.clone()));

    fs::remove_dir_all(root).unwrap();
    fs::create_dir(root).unwrap();
    compare("from nothing", &expected, &trial.run(0..case.steps.len(), Trial::apply_composed, &mut Facts::new()));

    fs::remove_dir_all(root).unwrap();
    fs::rename(after_first, root).unwrap();
    compare("taken over", &expected[1..], &trial.run(1..case.steps.len(), Trial::apply_composed, &mut first.clone()));
}

fn compare(track: &str, expected: &[Facts], actual: &[Facts]) {
    for (step, (stock, ours)) in expected.iter().zip(actual).enumerate() {
        for fact in stock.keys().chain(ours.keys()) {
            assert_eq!(stock.get(fact), ours.get(fact), "{track}, step {}: {fact} (stock, ours)", step + 1);
        }
    }
}

impl Trial<'_> {
    fn member(&self, name: &str) -> Member {
        let config: toml::Table = self.estate.read("tfcompose.toml").parse().unwrap();
        let member = config.get("members").and_then(|members| members.get(name));
        member.map_or_default(|member| member.clone().try_into().unwrap())
    }

    fn stored(&self, name: &str) -> String {
        let member = self.member(name);
        let file = match &member.workspace {
            Some(workspace) => format!("terraform.tfstate.d/{workspace}/terraform.tfstate"),
            None => member.backend_config.get("path").cloned().unwrap_or("terraform.tfstate".into()),
        };
        self.estate.read(&format!("{}/{file}", member.dir.as_deref().unwrap_or(name)))
    }

    fn state(&self, name: &str) -> Value {
        serde_json::from_str(&self.stored(name)).unwrap_or_default()
    }

    fn stock(&self, name: &str, verb: &[&str]) -> Ran {
        let member = self.member(name);
        let command = |arguments: &[&str]| {
            let mut command = self.estate.command(self.binary, member.dir.as_deref().unwrap_or(name), arguments);
            command.envs(&member.env).env("TF_WORKSPACE", member.workspace.as_deref().unwrap_or("default"));
            command.envs([("GOGC", "off"), ("GOMAXPROCS", "1")]).args(["-input=false", "-no-color"]);
            command
        };
        let settings = member.backend_config.iter().map(|(name, value)| format!("-backend-config={name}={value}"));
        Ran::of(command(&["init", "-reconfigure"]).args(settings)).exits(0);
        let inputs = member.inputs.iter().map(|(variable, source)| {
            let (upstream, output) = source.rsplit_once('.').unwrap();
            (variable, self.state(upstream)["outputs"][output]["value"].clone())
        });
        let values = member.vars.iter().map(|(variable, value)| (variable, json!(value))).chain(inputs);
        let values = values
            .map(|(name, value)| format!("-var={name}={}", value.as_str().map_or(value.to_string(), str::to_owned)));
        Ran::of(command(verb).args(member.var_files.iter().map(|file| format!("-var-file={file}"))).args(values))
    }

    fn apply_stock(&self, step: &Step) {
        let mut order: Vec<_> = self.case.order.iter().collect();
        if step.destroys {
            order.reverse();
        }
        let verb = [if step.destroys { "destroy" } else { "apply" }, "-auto-approve"];
        let failure = order.into_iter().map(|name| self.stock(name, &verb)).find(|ran| ran.code != Some(0));
        assert_eq!(failure.is_some(), step.fails, "the stock binary: {failure:?}");
    }

    fn apply_composed(&self, step: &Step) {
        let before: Vec<_> = self.case.order.iter().map(|name| self.stored(name)).collect();
        let path = self.estate.outside.join("report.json");
        let mut arguments =
            vec!["apply", "--auto-approve", "--binary", self.binary, "--report", path.to_str().unwrap()];
        arguments.extend(step.destroys.then_some("--destroy"));
        self.estate.tfcompose(&arguments).exits(step.fails.into());
        let report: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let rows: BTreeMap<_, _> =
            report["members"].as_array().unwrap().iter().map(|row| (row["name"].as_str().unwrap(), row)).collect();
        assert!(
            rows.keys().copied().eq(self.case.order.iter().map(String::as_str).collect::<BTreeSet<_>>()),
            "{:?}",
            rows.keys()
        );
        for name in
            self.case.together.as_ref().unwrap_or(&self.case.order).iter().filter(|_| !step.fails && !step.destroys)
        {
            let row = rows[name.as_str()];
            assert!(row["alone"].is_null() && row["round"] == 1, "{name} was not composed in round 1: {row}");
        }
        for (name, old) in self.case.order.iter().zip(before) {
            let new = self.stored(name);
            assert!(!new.contains("tfcompose"), "the state of {name} shows the composed root: {new}");
            assert!(!step.idle || new == old, "the state of {name} was rewritten:\n{old}\n{new}");
            if let (true, Ok(old)) = (new != old, serde_json::from_str::<Value>(&old)) {
                let new = self.state(name);
                assert!(new["lineage"] == old["lineage"] && new["serial"].as_u64() > old["serial"].as_u64(), "{name}");
            }
            if !(step.fails || step.destroys || step.idle) {
                self.stock(name, &["plan", "-detailed-exitcode"]).exits(0);
            }
        }
        assert_eq!(
            fs::read_dir(self.estate.root.join(".tfcompose/work")).unwrap().count(),
            0,
            "copies of states are left"
        );
    }

    fn run(&self, steps: std::ops::Range<usize>, apply: fn(&Self, &Step), before: &mut Facts) -> Vec<Facts> {
        let step = |step: &Step| {
            step.edit(&self.estate);
            apply(self, step);
            let now = self.facts();
            let recreated = now
                .iter()
                .filter(|(fact, id)| fact.ends_with("].id") && before.get(*fact).is_some_and(|old| old != *id));
            let recreated = format!("{:?}", recreated.map(|(fact, _)| fact).collect::<Vec<_>>());
            *before = now.clone();
            let blurred = now.into_iter().map(|(fact, value)| (fact, GENERATED.replace_all(&value, "<id>").into()));
            blurred.chain([("recreated".into(), recreated)]).collect()
        };
        self.case.steps[steps].iter().map(step).collect()
    }

    fn facts(&self) -> Facts {
        let mut facts = Facts::new();
        let all = |value: &Value| value.as_array().cloned().unwrap_or_default();
        for name in &self.case.order {
            let state = self.state(name);
            for (output, value) in state["outputs"].as_object().into_iter().flatten() {
                facts.insert(format!("{name}: output {output}"), value.to_string());
            }
            for resource in all(&state["resources"]) {
                for object in all(&resource["instances"]).iter().filter(|_| resource["mode"] == "managed") {
                    let deposed = if object["deposed"].is_null() { "" } else { " deposed" };
                    let at = format!(
                        "{name}: {}.{}.{}[{}{deposed}]",
                        resource["module"], resource["type"], resource["name"], object["index_key"]
                    );
                    facts.insert(format!("{at} provider"), resource["provider"].to_string());
                    for field in ["status", "create_before_destroy", "sensitive_attributes", "dependencies"] {
                        facts.insert(format!("{at} {field}"), object[field].to_string());
                    }
                    facts.extend(
                        object["attributes"]
                            .as_object()
                            .unwrap()
                            .iter()
                            .map(|(key, value)| (format!("{at}.{key}"), value.to_string())),
                    );
                }
            }
        }
        let mut files = Vec::new();
        list_files(&self.estate.root, &mut files);
        facts.extend(
            files.iter().map(|path| {
                (format!("file {}", path.display()), String::from_utf8_lossy_owned(fs::read(path).unwrap()))
            }),
        );
        facts
    }
}

fn list_files(dir: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with('.') || name.contains(".tfstate") {
            continue;
        }
        if entry.file_type().unwrap().is_dir() {
            list_files(&entry.path(), files);
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
}
