//! An installed provider, and what is known of the common ones.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use crate::estate::ProviderSource;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Package {
    pub source: ProviderSource,
    pub version: String,
    pub platform: String,
    pub executable: PathBuf,
    /// The root that it was installed in, which is made anew whenever the package changes.
    pub home: PathBuf,
}

/// A member's packages, by the sources that its configuration and its state name.
pub type Packages = BTreeMap<ProviderSource, Arc<Package>>;

/// What a provider may look at outside its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Neither its directory nor its environment.
    Nothing,
    /// Its environment, and a local path only when an argument with a telling name gives it one.
    NamedPaths,
    Unknown,
}

impl Package {
    /// A provider this large takes seconds, and hundreds of megabytes, to start.
    pub fn is_heavy(&self) -> bool {
        self.executable.metadata().is_ok_and(|file| file.len() > 100 << 20)
    }

    pub fn reach(&self) -> Reach {
        match self.source.flavor().and(self.source.name().strip_prefix("hashicorp/")) {
            Some("random" | "null" | "time" | "tls" | "cloudinit") => Reach::Nothing,
            Some("aws" | "awscc" | "google" | "google-beta" | "azurerm" | "azuread") => Reach::NamedPaths,
            _ => Reach::Unknown,
        }
    }

    /// Whether one version always gives the same schema. In `azurerm`, variables switch on the next version's.
    pub fn has_fixed_schema(&self) -> bool {
        self.reach() != Reach::Unknown && self.source.kind() != "azurerm"
    }
}
