//! A small estate to try the dashboard on: applied once, then edited, in a scratch directory.

use std::{fmt::Write as _, fs, path::Path, sync::Arc};

use anyhow::{Context, bail};
use include_dir::{Dir, include_dir};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::{
    backend::{self, LockRecord, Spec},
    run::{self, Approval, Options, Purpose},
    tool::Flavor,
};

static APPLIED: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/demo/applied");
static EDITED: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/demo/edited");

/// Each member, and those that it reads.
const MEMBERS: [(&str, &[&str]); 7] = [
    ("iam", &[]),
    ("network", &[]),
    ("alerts", &["iam"]),
    ("cluster", &["iam", "network"]),
    ("database", &["iam"]),
    ("app", &["cluster", "database"]),
    ("dns", &["app"]),
];

/// Dropping it removes the estate.
pub struct Demo {
    _scratch: TempDir,
    options: Options,
}

impl Demo {
    pub fn options(&self) -> Options {
        self.options.clone()
    }
}

/// With an endpoint, the states live in that S3 server and one of them has an abandoned lock.
pub async fn prepare(binary: Option<String>, s3_endpoint: Option<String>) -> anyhow::Result<Demo> {
    let scratch = tempfile::Builder::new().prefix("tfcompose-demo-").tempdir().context("cannot make a directory")?;
    let dir = scratch.path().canonicalize()?.join("shop");
    let store = match s3_endpoint {
        Some(endpoint) => Store::S3 { endpoint, prefix: uuid::Uuid::new_v4().simple().to_string()[..8].to_owned() },
        None => Store::Local,
    };
    fs::create_dir(&dir)?;
    APPLIED.extract(&dir)?;
    for (member, reads) in MEMBERS {
        fs::write(dir.join(member).join("state.tf"), store.wiring(member, reads)?)?;
    }

    let options = Options { binary, ..Options::new(dir.clone()) };
    apply(options.clone()).await.context("cannot set up the demo")?;
    EDITED.extract(&dir)?;
    if let Store::S3 { .. } = store {
        abandon_lock(&store, &dir, "dns").await.context("cannot leave a lock for the demo")?;
    }
    Ok(Demo { _scratch: scratch, options })
}

async fn apply(options: Options) -> anyhow::Result<()> {
    let mut handle = run::start(options, Purpose::Apply(Approval::EveryRound));
    while handle.events.recv().await.is_some() {}
    let report = handle.task.await?;
    match &report.failure {
        Some(failure) => Err(failure.clone().into()),
        None if report.ok => Ok(()),
        None => bail!("its first apply did not finish"),
    }
}

/// Leaves what a pipeline that was killed some hours ago would have left.
async fn abandon_lock(store: &Store, estate: &Path, member: &str) -> anyhow::Result<()> {
    let spec = Spec {
        kind: store.kind().to_owned(),
        settings: store.settings(member),
        workspace: "default".to_owned(),
        dir: estate.join(member),
        env: Arc::default(),
        flavor: Flavor::Tofu,
    };
    let record = LockRecord {
        who: "ci@runner-4".to_owned(),
        created: Some(Timestamp::now() - SignedDuration::from_mins(192)),
        ..LockRecord::new(String::new(), "1.11.5".to_owned())
    };
    Ok(backend::open(&spec)?.lock(&record).await?)
}

enum Store {
    Local,
    S3 { endpoint: String, prefix: String },
}

impl Store {
    fn kind(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::S3 { .. } => "s3",
        }
    }

    fn settings(&self, member: &str) -> Map<String, Value> {
        let settings = match self {
            Self::Local => vec![("path", json!(format!("../{member}/terraform.tfstate")))],
            // Fixed keys, so that the demo never picks up the operator's own credentials.
            Self::S3 { endpoint, prefix } => vec![
                ("bucket", json!("demo")),
                ("key", json!(format!("{prefix}/{member}.tfstate"))),
                ("region", json!("us-east-1")),
                ("endpoints", json!({ "s3": endpoint })),
                ("access_key", json!("testkey")),
                ("secret_key", json!("testsecret")),
                ("use_lockfile", json!(true)),
                ("use_path_style", json!(true)),
                ("skip_credentials_validation", json!(true)),
                ("skip_metadata_api_check", json!(true)),
                ("skip_requesting_account_id", json!(true)),
            ],
        };
        settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The member's backend block, and a remote state for each member that it reads.
    fn wiring(&self, member: &str, reads: &[&str]) -> anyhow::Result<String> {
        let kind = self.kind();
        let line = |(name, value)| format!("{name} = {}\n", crate::hcl::literal(&value));
        let body = |member| self.settings(member).into_iter().map(line).collect::<String>();
        let mut text = format!("terraform {{\nbackend \"{kind}\" {{\n{}}}\n}}\n", body(member));
        for upstream in reads {
            let config = body(upstream);
            writeln!(
                text,
                "data \"terraform_remote_state\" \"{upstream}\" {{\nbackend = \"{kind}\"\nconfig = {{\n{config}}}\n}}"
            )?;
        }
        Ok(text)
    }
}
