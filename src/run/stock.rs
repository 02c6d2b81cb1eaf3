//! The stock binary on a member's own backend: for members that run alone, and to check on ours.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::bail;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::home::Home;
use crate::{
    backend::{Spec, Stored},
    compose::State,
    estate::{Member, Partial},
    hcl, private,
    tool::{Finished, Flavor, Invocation, Tool},
};

const DEFAULT_WORKSPACE: &str = "default";

/// A member's own directory, as the stock binary is to see it.
#[derive(Clone)]
pub struct Stock {
    pub tool: Tool,
    dir: PathBuf,
    env: crate::tool::Env,
    workspace: String,
    /// A cloud backend names its workspace itself, and refuses to be told `default`.
    names_own_workspace: bool,
    data_dir: PathBuf,
    /// Every variable that has a value, so that our precedence is the binary's.
    pub variables: PathBuf,
    init_arguments: Vec<String>,
}

fn succeeded(done: Finished, what: &str) -> anyhow::Result<Finished> {
    if !done.status.success() {
        bail!("`{what}` failed\n{}", done.stderr.trim());
    }
    Ok(done)
}

impl Stock {
    /// `scratch` is a directory of the run's that is this member's alone.
    pub fn new(tool: Tool, member: &Member, home: &Home, scratch: &Path) -> anyhow::Result<Self> {
        let mut stock = Self {
            tool,
            dir: member.dir.clone(),
            env: member.env().clone(),
            workspace: member.workspace().into(),
            names_own_workspace: member.is_in_cloud() && member.workspace() == DEFAULT_WORKSPACE,
            data_dir: member.data_dir.clone(),
            variables: scratch.join("values.tfvars"),
            init_arguments: Vec::new(),
        };
        stock.set_variables(member, &BTreeMap::new())?;
        // Its settings must not replace what the user's own `init` in that directory recorded.
        if member.shares_dir || !member.partial_backend.is_empty() {
            stock.data_dir = scratch.join("data");
            let manifest = "modules/modules.json";
            private::write(
                &stock.data_dir.join(manifest),
                fs::read(member.dir.join(&member.data_dir).join(manifest)).unwrap_or_default(),
            )?;
            let providers =
                home.create(&format!("providers/alone-{}", &hex::encode(Sha256::digest(&*member.name))[..12]))?;
            std::os::unix::fs::symlink(providers, stock.data_dir.join("providers"))?;
        }
        for (number, partial) in member.partial_backend.iter().enumerate() {
            let file = match partial {
                Partial::File(path) => path.clone(),
                // In a file, since the value may be a secret.
                Partial::Pair(name, value) => {
                    let path = scratch.join(format!("{number}.tfbackend"));
                    private::write(&path, format!("{name} = {}\n", hcl::literal(value)))?;
                    path
                }
            };
            stock.init_arguments.push(format!("-backend-config={}", file.display()));
        }
        Ok(stock)
    }

    /// `inputs` holds the literal for each variable that an upstream feeds.
    pub fn set_variables(&self, member: &Member, inputs: &BTreeMap<&str, String>) -> anyhow::Result<()> {
        let constants = member.variables.constants().chain(inputs.iter().map(|(name, text)| (*name, text.as_str())));
        private::write(&self.variables, constants.map(|(name, text)| format!("{name} = {text}\n")).collect::<String>())
    }

    pub fn variables_argument(&self) -> String {
        format!("-var-file={}", self.variables.display())
    }

    pub fn command(&self, verb: &[&str]) -> Invocation {
        let command = self.tool.command(&self.dir, &self.env).env("TF_DATA_DIR", &self.data_dir).args(verb);
        // OpenTofu lets backends, encryption and module sources use variables, and so takes them with every command.
        let takes_variables = self.tool.flavor == Flavor::Tofu && verb != ["apply"] && verb != ["plan"];
        command
            .env("TF_WORKSPACE", if self.names_own_workspace { "" } else { &self.workspace })
            .args(takes_variables.then(|| self.variables_argument()))
    }

    pub async fn init(&self) -> anyhow::Result<()> {
        let init = || self.command(&["init"]).args(["-input=false", "-no-color"]).args(&self.init_arguments);
        let mut done = init().output().await?;
        // `init` refuses a workspace that does not exist yet, though a plan would create it.
        if !done.status.success() && self.workspace != DEFAULT_WORKSPACE && done.stderr.contains("workspace") {
            done = init().env("TF_WORKSPACE", DEFAULT_WORKSPACE).output().await?;
        }
        succeeded(done, "init").map(drop)
    }

    pub async fn pull(&self) -> anyhow::Result<Stored> {
        let done = succeeded(self.command(&["state", "pull"]).output().await?, "state pull")?;
        Ok(Stored { bytes: done.stdout.slice_ref(done.stdout.trim_ascii()), version: None })
    }

    pub async fn force_unlock(&self, lock: &str) -> anyhow::Result<()> {
        succeeded(
            self.command(&["force-unlock"]).args(["-force", "-no-color", "--", lock]).output().await?,
            "force-unlock",
        )
        .map(drop)
    }

    /// Has the binary fetch the member's remote modules into its own data directory, or find them current.
    pub async fn download_modules(tool: &Tool, member: &Member) -> anyhow::Result<()> {
        let get =
            tool.command(&member.dir, member.env()).env("TF_DATA_DIR", &member.data_dir).args(["get", "-no-color"]);
        succeeded(get.output().await?, "get").map(drop)
    }

    /// Whether the binary, too, finds nothing at the member's address. It runs on a root that has only the backend.
    pub async fn confirms_no_state(tool: &Tool, member: &Member, scratch: &Path) -> anyhow::Result<bool> {
        let Spec { kind, settings, .. } = &member.backend;
        let settings: Value =
            settings.iter().map(|(name, value)| (name.clone(), portable(name, value, &member.dir))).collect();
        private::write(
            &scratch.join("main.tf.json"),
            json!({ "terraform": { "backend": { kind: settings } } }).to_string(),
        )?;
        let stock = Self {
            tool: tool.clone(),
            dir: scratch.into(),
            env: member.env().clone(),
            // In a workspace that does not exist, any command would create it.
            workspace: DEFAULT_WORKSPACE.into(),
            names_own_workspace: false,
            data_dir: ".terraform".into(),
            variables: scratch.join("values.tfvars"),
            // With nowhere to get them, `init` stops at the providers that a state names, its backend ready.
            init_arguments: vec![format!("-plugin-dir={}", scratch.display())],
        };
        private::write(&stock.variables, "")?;
        if member.workspace() != DEFAULT_WORKSPACE {
            // On gcs and azurerm, `init` would store an empty state for the default workspace, which is not the member's.
            let record = json!({ "version": 3, "backend": { "type": kind, "config": settings, "hash": 0 } });
            private::write(&scratch.join(&stock.data_dir).join("terraform.tfstate"), record.to_string())?;
            if let Ok(is_empty) = stock.is_empty(member.workspace()).await {
                return Ok(is_empty);
            }
            // That record is the binary's private format, so only a failure after its own `init` counts.
            fs::remove_dir_all(scratch.join(&stock.data_dir))?;
        }
        let initialised = stock.init().await;
        stock.is_empty(member.workspace()).await.or_else(|error| initialised.and(Err(error)))
    }

    async fn is_empty(&self, workspace: &str) -> anyhow::Result<bool> {
        if workspace != DEFAULT_WORKSPACE && !self.has_workspace(workspace).await? {
            return Ok(true);
        }
        let Stored { bytes, .. } = Self { workspace: workspace.into(), ..self.clone() }.pull().await?;
        Ok(bytes.is_empty() || State::parse(&bytes).is_ok_and(|state| state.is_empty()))
    }

    async fn has_workspace(&self, name: &str) -> anyhow::Result<bool> {
        let listed = succeeded(self.command(&["workspace", "list"]).output().await?, "workspace list")?;
        Ok(String::from_utf8_lossy(&listed.stdout).lines().any(|line| line.trim_start_matches('*').trim() == name))
    }
}

/// The setting with any path to a file made absolute.
fn portable(name: &str, value: &Value, dir: &Path) -> Value {
    let may_be_path = ["file", "files", "_path", "_bundle", "credentials", "encryption_key"]
        .iter()
        .any(|ending| name.ends_with(ending));
    match value {
        Value::String(path) if may_be_path && dir.join(path).is_file() => dir.join(path).to_string_lossy().into(),
        Value::Array(items) => items.iter().map(|item| portable(name, item, dir)).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(name, value)| (name.clone(), portable(name, value, dir))).collect()
        }
        other => other.clone(),
    }
}
