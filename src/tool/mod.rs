//! The only place that starts `tofu` or `terraform`, and the JSON they print.

mod message;
mod process;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
pub use message::{Message, Phase, RawDiagnostic};
pub use process::{Detached, Finished, Invocation, Server, still_running};
use serde::{Deserialize, Serialize};

/// A complete process environment.
pub type Env = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    Tofu,
    Terraform,
}

impl Flavor {
    pub const ALL: [Self; 2] = [Self::Tofu, Self::Terraform];

    pub fn program(self) -> &'static str {
        match self {
            Self::Tofu => "tofu",
            Self::Terraform => "terraform",
        }
    }

    /// The host of a provider whose source names none.
    pub fn registry(self) -> &'static str {
        match self {
            Self::Tofu => "registry.opentofu.org",
            Self::Terraform => "registry.terraform.io",
        }
    }

    /// What a program is likely to be, before it has been asked.
    pub fn guess(program: &str) -> Self {
        let name = program.rsplit('/').next().unwrap_or(program);
        if name.contains("terraform") { Self::Terraform } else { Self::Tofu }
    }

    fn oldest_supported(self) -> Version {
        match self {
            Self::Tofu => Version(1, 8),
            Self::Terraform => Version(1, 9),
        }
    }
}

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

#[derive(Clone, Debug)]
pub struct Tool {
    path: PathBuf,
    pub flavor: Flavor,
    /// Such as `1.11.5`.
    pub release: String,
    pub version: Version,
}

impl Tool {
    /// A path is relative to `dir`.
    pub fn locate(program: &str, env: &Env, dir: &Path) -> Option<PathBuf> {
        which::which_in(program, env.get("PATH"), dir).ok()
    }

    /// Finds the program and asks what it is.
    pub async fn find(program: &str, env: &Env, dir: &Path) -> anyhow::Result<Self> {
        let path = Self::locate(program, env, dir).with_context(|| format!("`{program}` was not found"))?;
        let asked = Invocation::of_binary(&path, dir, env).args(["version"]).output().await?;
        let answer = String::from_utf8_lossy(&asked.stdout);
        let (flavor, release, version) = answer
            .lines()
            .find_map(|line| {
                let (flavor, release) = match line.trim().split_once(" v")? {
                    ("OpenTofu", release) => (Flavor::Tofu, release),
                    ("Terraform", release) => (Flavor::Terraform, release),
                    _ => return None,
                };
                Some((flavor, release.to_owned(), Version::parse(release)?))
            })
            .with_context(|| format!("`{program}` is neither OpenTofu nor Terraform. {}", asked.stderr.trim()))?;
        let Version(major, minor) = flavor.oldest_supported();
        if version < flavor.oldest_supported() {
            bail!("{} {release} is too old: {major}.{minor} or later is needed", flavor.program());
        }
        Ok(Self { path, flavor, release, version })
    }

    pub fn command(&self, dir: &Path, env: &Env) -> Invocation {
        Invocation::of_binary(&self.path, dir, env)
    }

    /// Older releases refuse variables beside a saved plan; newer ones need them for ephemeral values.
    pub fn takes_variables_at_apply(&self) -> bool {
        self.version >= if self.flavor == Flavor::Tofu { Version(1, 11) } else { Version(1, 10) }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.flavor.program(), self.release)
    }
}
