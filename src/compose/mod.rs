//! The composed root: rewritten members, provider launchers, and the working state.

mod checkpoint;
mod expression;
mod imports;
mod install;
mod launchers;
mod linker;
mod merge;
mod package;
mod provider_blocks;
mod relay;
mod remote_state;
mod root;
mod server;
mod source_map;
mod state;
#[cfg(test)]
mod tests;
mod unlink;

use std::collections::{BTreeMap, BTreeSet};

pub use install::Installer;
pub use launchers::{Launch, PLUGIN_DIR};
pub use merge::{MemberMap, ProviderMap, WORKING_LINEAGE, merge, split};
pub use package::{Package, Packages};
pub use provider_blocks::HeavyProcesses;
pub use relay::Relays;
pub use root::{Composed, Composer, create_first, input_literal};
use serde::{Deserialize, Serialize};
pub use server::{ADDRESS_VARIABLE, UNDERSTUDY_ARGUMENT, WORKING_STATE, WorkingState, understudy};
pub use source_map::{SourceMap, Traced};
pub use state::{Fields, Object, State, StateError};
pub use unlink::standard_plan;

use crate::estate::MemberId;

/// The members of one composed root.
pub type Recipe = BTreeMap<MemberId, Role>;

/// How a member is joined to the others in its composed root. By default it is not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    /// Members whose creates and updates finish before any of its own begin.
    pub waits_for: BTreeSet<MemberId>,
    /// The outputs that it takes from an upstream's module rather than from its stored state.
    pub links: BTreeMap<MemberId, BTreeSet<String>>,
    /// Members whose deletes wait for its own.
    pub deletes_before: BTreeSet<MemberId>,
    /// Data sources that look up what it read, or that a new resource would keep, wait for the apply, since the upstream changes resources.
    pub late_lookups: bool,
}
