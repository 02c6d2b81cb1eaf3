//! The only place that starts `tofu` or `terraform`, and the JSON they print.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A complete process environment.
pub type Env = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    Tofu,
    Terraform,
}
