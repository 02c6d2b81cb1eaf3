//! Merges members' states into one working state, and splits that back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Recipe,
    state::{Fields, Object, ProviderAddress, Resource, State},
};
use crate::{estate::MemberId, plan::address};

pub const WORKING_LINEAGE: &str = "tfcompose";

/// All that it takes to carry one member's state in and out. The journal keeps it for recovery.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberMap {
    pub providers: ProviderMap,
    /// Where a reader can spread `create_before_destroy` to this member: the blocks that have it by themselves.
    pub own_create_first: Option<BTreeSet<String>>,
    /// The original arguments of each read that was pointed elsewhere, by address.
    pub reads: BTreeMap<String, OriginalRead>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OriginalRead {
    pub backend: Value,
    pub workspace: Value,
    pub config: Map<String, Value>,
    pub sensitive: bool,
    /// The upstream whose module fed it, which the data source itself never saw.
    pub linked: Option<MemberId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProviderMap {
    /// The source in the composed root, by the source in the member's state.
    pub inward: BTreeMap<String, String>,
    /// The member's own source, by the source in the composed root.
    pub outward: BTreeMap<String, String>,
    /// The provider blocks of its root module.
    pub blocks: Vec<ProviderBlock>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProviderBlock {
    /// In the composed root.
    pub source: String,
    pub alias: Option<String>,
    /// Its alias in the composed root, if it was moved there to be shared.
    pub lifted: Option<String>,
}

impl ProviderMap {
    fn composed(&self, own: &str, module: &str) -> String {
        let Some(own) = ProviderAddress::parse(own) else { return own.into() };
        let source = self.inward.get(own.source).map_or(own.source, String::as_str);
        let block = self.blocks.iter().find(|block| block.source == source && block.alias.as_deref() == own.alias);
        let inner = format!("{module}.{}", own.module);
        let (module, alias) = match block.map(|block| block.lifted.as_deref()) {
            Some(Some(lifted)) if own.module.is_empty() => ("", Some(lifted)),
            None if own.module.is_empty() && own.alias.is_none() => ("", None),
            _ => (inner.as_str(), own.alias),
        };
        ProviderAddress { module, source, alias, key: own.key }.to_string()
    }

    pub fn own(&self, composed: &str) -> String {
        let Some(composed) = ProviderAddress::parse(composed) else { return composed.into() };
        let lifted = |block: &&ProviderBlock| {
            composed.module.is_empty() && block.lifted.is_some() && block.lifted.as_deref() == composed.alias
        };
        ProviderAddress {
            module: address::split(composed.module).map_or("", |(_, own)| own),
            source: self.outward.get(composed.source).map_or(composed.source, String::as_str),
            alias: self.blocks.iter().find(lifted).map_or(composed.alias, |block| block.alias.as_deref()),
            key: composed.key,
        }
        .to_string()
    }
}

/// Rewrites every address that a resource holds apart from its own.
fn readdress(
    resource: &mut Resource,
    provider: impl Fn(&str) -> String,
    dependencies: impl Fn(Vec<String>) -> Vec<String>,
) {
    resource.provider = provider(&resource.provider);
    for fields in &mut resource.instances {
        if let Some(own) = fields.get::<String>("provider") {
            fields.set("provider", &provider(&own));
        }
        match dependencies(fields.get("dependencies").unwrap_or_default()) {
            none if none.is_empty() => fields.remove("dependencies"),
            some => fields.set("dependencies", &some),
        }
    }
}

/// Equal inputs give equal bytes, so that a saved plan finds the state that it was made from.
pub fn merge<'a>(
    recipe: &Recipe,
    maps: &BTreeMap<MemberId, MemberMap>,
    stored: impl Fn(MemberId) -> Option<&'a State>,
    release: &str,
) -> State {
    let module_of = |id| format!("module.{}", address::module_name(id));
    let mut working = State::new(release, WORKING_LINEAGE.into());
    working.serial = 1;
    for (&id, role) in recipe {
        let (Some(state), Some(map)) = (stored(id), maps.get(&id)) else { continue };
        let module = module_of(id);
        // Stored states hold no dependencies between members, and deletes are ordered by nothing else.
        let mut seeded = BTreeSet::new();
        for &upstream in &role.deletes_before {
            let managed = stored(upstream)
                .into_iter()
                .flat_map(|state| &state.resources)
                .filter(|resource| resource.is_managed());
            seeded.extend(
                managed
                    .map(|resource| format!("{}.{}", module_of(upstream), address::without_keys(&resource.address()))),
            );
        }
        working
            .outputs
            .extend(state.outputs.iter().map(|(name, output)| (address::output_name(id, name), output.clone())));
        for mut resource in state.resources.iter().cloned() {
            let seeded = seeded.iter().take(if resource.is_managed() { usize::MAX } else { 0 }).cloned();
            let prefixed =
                |own: Vec<String>| own.iter().map(|own| format!("{module}.{own}")).chain(seeded.clone()).collect();
            readdress(&mut resource, |provider| map.providers.composed(provider, &module), prefixed);
            resource.module =
                if resource.module.is_empty() { module.clone() } else { format!("{module}.{}", resource.module) };
            working.resources.push(resource);
        }
    }
    working
}

/// Each member's part, with no lineage or serial yet.
pub fn split(working: State, maps: &BTreeMap<MemberId, MemberMap>) -> BTreeMap<MemberId, State> {
    let mut parts: BTreeMap<_, _> =
        maps.keys().map(|id| (*id, State::new(&working.terraform_version, String::new()))).collect();
    for (name, output) in working.outputs {
        if let Some((part, own)) = address::split_output(&name).and_then(|(id, own)| Some((parts.get_mut(&id)?, own))) {
            part.outputs.insert(own.into(), output);
        }
    }
    for mut resource in working.resources {
        let Some((id, own)) = address::split(&resource.module) else { continue };
        let (Some(part), Some(map)) = (parts.get_mut(&id), maps.get(&id)) else { continue };
        resource.module = own.into();
        let own_only = |all: Vec<String>| all.iter().filter_map(|address| own_address(address, id)).collect();
        readdress(&mut resource, |provider| map.providers.own(provider), own_only);
        if map.own_create_first.as_ref().is_some_and(|own| !own.contains(&address::without_keys(&resource.address()))) {
            resource.instances.iter_mut().for_each(|fields| fields.remove("create_before_destroy"));
        }
        // Terraform's snapshots list a resource that is still being created.
        if !resource.instances.is_empty() {
            part.resources.push(resource);
        }
    }
    for mut check in working.check_results.into_iter().flatten() {
        let Some((id, _)) = check["config_addr"].as_str().and_then(address::split) else { continue };
        let localise = |text: Option<&mut Value>| {
            text.into_iter().for_each(|text| *text = text.as_str().and_then(|address| own_address(address, id)).into());
        };
        localise(check.get_mut("config_addr"));
        let objects = check.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten();
        objects.for_each(|object| localise(object.get_mut("object_addr")));
        parts.entry(id).and_modify(|part| part.check_results.get_or_insert_default().push(check));
    }
    restore_reads(&mut parts, maps);
    parts
}

fn own_address(composed: &str, id: MemberId) -> Option<String> {
    address::split(composed).filter(|(owner, _)| *owner == id).map(|(_, own)| own.into())
}

/// Makes each remote-state record say what it would have said alone.
fn restore_reads(parts: &mut BTreeMap<MemberId, State>, maps: &BTreeMap<MemberId, MemberMap>) {
    let linked: BTreeSet<_> = maps.values().flat_map(|map| map.reads.values()).filter_map(|read| read.linked).collect();
    let outputs: BTreeMap<_, _> =
        linked.into_iter().filter_map(|id| Some((id, parts.get(&id)?.outputs.clone()))).collect();
    for (part, map) in parts.values_mut().zip(maps.values()) {
        for resource in part.resources.iter_mut().filter(|resource| resource.kind == "terraform_remote_state") {
            let addresses: Vec<_> =
                resource.instances.iter().map(|fields| Object { resource, fields }.address()).collect();
            for (fields, address) in resource.instances.iter_mut().zip(addresses) {
                if let Some(original) = map.reads.get(&address) {
                    original.restore(fields, original.linked.and_then(|id| outputs.get(&id)));
                }
            }
        }
    }
}

impl OriginalRead {
    fn restore(&self, fields: &mut Fields, linked: Option<&BTreeMap<String, Fields>>) {
        let Some(Value::Object(mut attributes)) = fields.get("attributes") else { return };
        let config = Value::Object(self.config.clone());
        attributes.insert("backend".into(), self.backend.clone());
        attributes.insert("workspace".into(), self.workspace.clone());
        attributes.insert("config".into(), json!({ "type": implied_type(&config), "value": config }));
        for (name, output) in linked.into_iter().flatten() {
            for (place, field) in [("/value", "value"), ("/type/1", "type")] {
                if let Some(all) =
                    attributes.get_mut("outputs").and_then(|outputs| outputs.pointer_mut(place)?.as_object_mut())
                {
                    all.insert(name.clone(), output.get(field).unwrap_or_default());
                }
            }
        }
        fields.set("attributes", &attributes);
        if self.sensitive {
            fields.set("sensitive_attributes", &json!([[{ "type": "get_attr", "value": "config" }]]));
        }
    }
}

fn implied_type(value: &Value) -> Value {
    match value {
        Value::Null => "dynamic".into(),
        Value::Bool(_) => "bool".into(),
        Value::Number(_) => "number".into(),
        Value::String(_) => "string".into(),
        Value::Array(items) => json!(["tuple", items.iter().map(implied_type).collect::<Value>()]),
        Value::Object(entries) => {
            json!(["object", entries.iter().map(|(key, value)| (key.clone(), implied_type(value))).collect::<Value>()])
        }
    }
}
