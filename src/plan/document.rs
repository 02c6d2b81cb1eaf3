//! Reads what `show -json` prints, and deals it out to the members.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Action, FailedCheck, Secrets, Share, address,
    json::{self, Json},
    share::{Entry, Output},
    values::Sides,
};

/// What was planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A composed root.
    Composed,
    /// The root of the member with this number.
    Alone(usize),
}

impl Shape {
    fn owner(self, name: &str, split: fn(&str) -> Option<(usize, &str)>) -> Option<(usize, String)> {
        match self {
            Self::Composed => split(name).map(|(n, own)| (n, own.to_owned())),
            Self::Alone(n) => Some((n, name.to_owned())),
        }
    }

    fn resource(self, address: &str) -> Option<(usize, String)> {
        self.owner(address, address::split)
    }

    fn own_address(self, address: &str) -> String {
        self.resource(address).map_or_else(|| address.to_owned(), |(_, own)| own)
    }
}

/// Splits a plan by member number, and teaches `secrets` every value that it marks sensitive.
/// A member with nothing in the plan is absent.
pub fn shares(show_json: Bytes, shape: Shape, secrets: &Secrets) -> anyhow::Result<BTreeMap<usize, Share>> {
    let text = std::str::from_utf8(&show_json).context("the plan is not UTF-8")?;
    // The parser's own message may quote a value.
    let document: Document = serde_json::from_str(text).map_err(|error| {
        anyhow::anyhow!("the plan's JSON cannot be read at line {}, column {}", error.line(), error.column())
    })?;
    let version = &document.format_version;
    ensure!(matches!(version.split('.').next(), Some("0" | "1")), "plan format {version:?} is not supported");

    let mut reader = Reader { bytes: &show_json, shape, secrets, shares: BTreeMap::new() };
    for change in document.resource_changes {
        reader.resource(change, |share| &mut share.resources)?;
    }
    for change in document.resource_drift {
        reader.resource(change, |share| &mut share.drift)?;
    }
    for (name, change) in document.output_changes {
        reader.output(&name, &change)?;
    }
    document.action_invocations.into_iter().for_each(|invocation| reader.invocation(invocation));
    document.checks.into_iter().for_each(|check| reader.check(check));
    for relevant in document.relevant_attributes {
        if let Some((share, own)) = reader.share_of(&relevant.resource) {
            share.relevant.entry(own).or_default().push(Json::within(&show_json, relevant.attribute));
        }
    }
    // Data sources that were read while planning are only here.
    document.prior_state.values.root_module.teach(secrets);
    if shape != Shape::Composed {
        for (name, variable) in &document.variables {
            if document.configuration.root_module.variables.get(name).is_some_and(|declared| declared.sensitive) {
                secrets.learn_masked(variable.value.map_or("", RawValue::get), "true");
            }
        }
    }
    Ok(reader.shares)
}

struct Reader<'a> {
    bytes: &'a Bytes,
    shape: Shape,
    secrets: &'a Secrets,
    shares: BTreeMap<usize, Share>,
}

impl Reader<'_> {
    fn share_of(&mut self, address: &str) -> Option<(&mut Share, String)> {
        let (n, own) = self.shape.resource(address)?;
        Some((self.shares.entry(n).or_default(), own))
    }

    fn sides(&self, change: &Change) -> Arc<Sides> {
        let slice = |raw| Json::within(self.bytes, raw);
        let sides = Sides {
            before: slice(change.before),
            after: slice(change.after),
            after_unknown: slice(change.after_unknown),
            before_sensitive: slice(change.before_sensitive),
            after_sensitive: slice(change.after_sensitive),
            replace_paths: slice(change.replace_paths),
        };
        sides.teach(self.secrets);
        Arc::new(sides)
    }

    fn resource(&mut self, resource: Resource, section: fn(&mut Share) -> &mut Vec<Entry>) -> anyhow::Result<()> {
        let sides = self.sides(&resource.change);
        let moved_from = resource.previous_address.as_deref().filter(|&previous| previous != resource.address);
        let entry = Entry {
            address: String::new(),
            action: resource.action(moved_from.is_some()).with_context(|| address::without_keys(&resource.address))?,
            deposed: resource.deposed,
            cause: resource.action_reason.as_deref().map(cause),
            moved_from: moved_from.map(|previous| self.shape.own_address(previous)),
            importing: resource.change.importing.map(|importing| json::parse(importing.get())),
            sides,
        };
        if let Some((share, address)) = self.share_of(&resource.address) {
            section(share).push(Entry { address, ..entry });
        }
        Ok(())
    }

    fn output(&mut self, name: &str, change: &Change) -> anyhow::Result<()> {
        let sides = self.sides(change);
        if let Some((n, name)) = self.shape.owner(name, address::split_output) {
            let action = change.action().with_context(|| format!("output {name}"))?;
            self.shares.entry(n).or_default().outputs.push(Output { name, action, sides });
        }
        Ok(())
    }

    fn invocation(&mut self, invocation: Invocation) {
        let sides = self.sides(&Change {
            after: invocation.config_values,
            after_unknown: invocation.config_unknown,
            after_sensitive: invocation.config_sensitive,
            ..Change::default()
        });
        let cause = invocation.lifecycle_action_trigger.map(|trigger| {
            format!(
                "{} of {}",
                trigger.action_trigger_event,
                self.shape.own_address(&trigger.triggering_resource_address)
            )
        });
        if let Some((share, address)) = self.share_of(&invocation.address) {
            let action = Some(Action::Invoke);
            let entry = Entry { address, action, cause, sides, deposed: None, moved_from: None, importing: None };
            share.invocations.push(entry);
        }
    }

    fn check(&mut self, check: Check) {
        if !matches!(check.status.as_str(), "fail" | "error") {
            return;
        }
        if !check.instances.is_empty() {
            return check.instances.into_iter().for_each(|instance| self.check(instance));
        }
        if let Some((share, address)) = self.share_of(&check.address.to_display) {
            let messages = check.problems.into_iter().map(|problem| problem.message).collect();
            share.failed_checks.push(FailedCheck { address, messages });
        }
    }
}

fn cause(reason: &str) -> String {
    match reason {
        "replace_because_tainted" => "tainted",
        "replace_because_cannot_update" => "cannot be updated in place",
        "replace_by_request" => "replacement requested",
        "replace_by_triggers" => "replace_triggered_by changed",
        "delete_because_no_resource_config" => "no longer in the configuration",
        "delete_because_wrong_repetition" => "its count or for_each was added, removed or swapped",
        "delete_because_count_index" => "index beyond count",
        "delete_because_each_key" => "key no longer in for_each",
        "delete_because_no_module" => "its module is no longer in the configuration",
        "delete_because_no_move_target" => "moved to an address that is not in the configuration",
        "delete_because_enabled_false" => "enabled is false",
        "read_because_config_unknown" => "its configuration is unknown until apply",
        "read_because_dependency_pending" => "depends on pending changes",
        "forgot_because_lifecycle_destroy_in_state" | "forgot_because_lifecycle_destroy_in_config" => {
            "lifecycle destroy is false"
        }
        other => return other.replace('_', " "),
    }
    .to_owned()
}

#[derive(Deserialize)]
struct Document<'a> {
    format_version: String,
    #[serde(default, borrow)]
    resource_changes: Vec<Resource<'a>>,
    #[serde(default, borrow)]
    resource_drift: Vec<Resource<'a>>,
    #[serde(default, borrow)]
    output_changes: BTreeMap<String, Change<'a>>,
    #[serde(default, borrow)]
    action_invocations: Vec<Invocation<'a>>,
    #[serde(default)]
    checks: Vec<Check>,
    #[serde(default, borrow)]
    relevant_attributes: Vec<Relevant<'a>>,
    #[serde(default, borrow)]
    prior_state: PriorState<'a>,
    #[serde(default, borrow)]
    variables: BTreeMap<String, Variable<'a>>,
    #[serde(default)]
    configuration: Configuration,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    address: Cow<'a, str>,
    previous_address: Option<String>,
    #[serde(default, borrow)]
    mode: Cow<'a, str>,
    deposed: Option<String>,
    action_reason: Option<String>,
    #[serde(borrow)]
    change: Change<'a>,
}

impl Resource<'_> {
    fn action(&self, moved: bool) -> anyhow::Result<Option<Action>> {
        if self.mode == "ephemeral" || self.action_reason.as_deref() == Some("read_because_check_nested") {
            return Ok(None);
        }
        Ok(match self.change.action()? {
            Some(Action::Delete) if self.mode == "data" => None,
            None if self.change.importing.is_some() => Some(Action::Import),
            None if moved => Some(Action::Move),
            action => action,
        })
    }
}

#[derive(Default, Deserialize)]
struct Change<'a> {
    #[serde(borrow)]
    actions: Vec<&'a str>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    after_unknown: Option<&'a RawValue>,
    before_sensitive: Option<&'a RawValue>,
    after_sensitive: Option<&'a RawValue>,
    replace_paths: Option<&'a RawValue>,
    importing: Option<&'a RawValue>,
}

impl Change<'_> {
    fn action(&self) -> anyhow::Result<Option<Action>> {
        Ok(Some(match self.actions[..] {
            ["no-op" | "open"] => return Ok(None),
            ["create"] => Action::Create,
            ["read"] => Action::Read,
            ["update"] => Action::Update,
            ["delete"] => Action::Delete,
            ["delete", "create"] => Action::Replace,
            ["create", "delete"] => Action::ReplaceCreateFirst,
            ["forget"] => Action::Forget,
            ["forget", "create"] | ["create", "forget"] => Action::ForgetAndCreate,
            // What cannot be shown must not be approved.
            _ => bail!("the planned action {:?} is unknown to this version of tfcompose", self.actions),
        }))
    }
}

#[derive(Deserialize)]
struct Invocation<'a> {
    address: String,
    #[serde(borrow)]
    config_values: Option<&'a RawValue>,
    config_unknown: Option<&'a RawValue>,
    config_sensitive: Option<&'a RawValue>,
    lifecycle_action_trigger: Option<Trigger>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Trigger {
    triggering_resource_address: String,
    action_trigger_event: String,
}

/// A checkable block, or one of its instances.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Check {
    address: CheckAddress,
    status: String,
    instances: Vec<Check>,
    problems: Vec<Problem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CheckAddress {
    to_display: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Problem {
    message: String,
}

#[derive(Deserialize)]
struct Relevant<'a> {
    resource: String,
    #[serde(borrow)]
    attribute: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct PriorState<'a> {
    #[serde(default, borrow)]
    values: PriorValues<'a>,
}

#[derive(Default, Deserialize)]
struct PriorValues<'a> {
    #[serde(default, borrow)]
    root_module: PriorModule<'a>,
}

#[derive(Default, Deserialize)]
struct PriorModule<'a> {
    #[serde(default, borrow)]
    resources: Vec<PriorResource<'a>>,
    #[serde(default, borrow)]
    child_modules: Vec<PriorModule<'a>>,
}

impl PriorModule<'_> {
    fn teach(&self, secrets: &Secrets) {
        for resource in &self.resources {
            if let (Some(values), Some(mask)) = (resource.values, resource.sensitive_values) {
                secrets.learn_masked(values.get(), mask.get());
            }
        }
        self.child_modules.iter().for_each(|module| module.teach(secrets));
    }
}

#[derive(Deserialize)]
struct PriorResource<'a> {
    #[serde(borrow)]
    values: Option<&'a RawValue>,
    sensitive_values: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Variable<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: RootModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootModule {
    variables: BTreeMap<String, Declared>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Declared {
    sensitive: bool,
}
