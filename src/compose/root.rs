//! Writes a composed root: one module call per member, and what joins them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use serde_json::Value;

use super::{
    Launch, MemberMap, Packages, Recipe, Role, SourceMap, State, checkpoint,
    expression::Way,
    linker::{Emitted, Linker, ORDER_VARIABLE},
    merge::{OriginalRead, merge},
    provider_blocks::{MemberProviders, RootProviders},
    remote_state::{self, LINKS_VARIABLE},
    server::backend_block,
};
use crate::{
    estate::{Assigned, Declaration, Estate, MemberId, Typing, flag, variable},
    hcl::{Generated, parenthesised, quote},
    plan::{
        Secrets,
        address::{self, module_name},
    },
    private,
    tool::{Flavor, Tool},
};

pub struct Composer<'a> {
    pub estate: &'a Estate,
    pub tool: &'a Tool,
    /// By member, for all that are composed or read.
    pub states: &'a [Option<Arc<State>>],
    pub packages: &'a BTreeMap<MemberId, Packages>,
    pub secrets: &'a Secrets,
}

pub struct Composed {
    pub working_state: Vec<u8>,
    pub maps: BTreeMap<MemberId, MemberMap>,
    pub source_map: SourceMap,
    pub launches: Vec<Launch>,
}

/// The value that `inputs` gives a variable from an upstream's state, where a null output is absent.
pub fn input_literal(variable: Declaration, upstream: Option<&State>, output: &str) -> String {
    let value = upstream.and_then(|state| state.outputs.get(output)?.get("value"));
    Typing::of(variable).literal(&value.unwrap_or(Value::Null))
}

impl Composer<'_> {
    fn state(&self, id: MemberId) -> Option<&State> {
        self.states[id].as_deref()
    }

    pub fn compose(&self, recipe: &Recipe, checkpoints: usize, root: &Path) -> anyhow::Result<Composed> {
        let mut source_map = SourceMap { estate: self.estate.dir.clone(), ..SourceMap::default() };
        let mut write = |name: String, file: Generated, owners: Vec<MemberId>| {
            private::write(&root.join(&name), &file.text)
                .map(|()| drop(source_map.files.insert(name, (owners, file.origins))))
        };
        let (mut providers, mut maps, mut ways) =
            (RootProviders::new(self.implied_by_imports(recipe)), BTreeMap::new(), Vec::new());
        let mut stand_ins = BTreeMap::new();
        let exposed = self.exposed_to_create_first(recipe);
        for (&id, role) in recipe {
            let (member, way) = (&self.estate[id], Way::new(root, &self.estate[id].dir));
            let own = providers.add(id, member, self.packages.get(&id).unwrap_or(&Packages::new()));
            for (name, file) in self.member_files(id, role, &own, &way)? {
                write(name, file, vec![id])?;
            }
            for (_, upstream) in member.reads.iter().flat_map(|read| remote_state::sources(self.estate, read)) {
                stand_ins
                    .extend(upstream.map(|up| (remote_state::stand_in(up, role), (up, role.links.contains_key(&up)))));
            }
            let own_create_first = exposed.contains(&id).then(|| self.create_first(id));
            maps.insert(id, MemberMap { providers: own.map, own_create_first, reads: self.original_reads(id, role) });
            ways.push((id, way));
        }
        for (alias, block, members) in providers.blocks() {
            write(format!("{alias}.tf"), block, members)?;
        }
        let settings =
            format!("terraform {{\n{}\nrequired_providers {{\n{}}}\n}}\n", backend_block(), providers.required());
        let mut main = Generated::default();
        main.push(&(settings + &checkpoint::blocks(checkpoints)), None);
        write("main.tf".into(), main, Vec::new())?;
        let launches = providers.launchers.write(root)?;
        for (name, (upstream, is_linked)) in stand_ins {
            self.write_stand_in(&root.join(name), upstream, is_linked)?;
        }
        source_map.ways.extend(ways);
        for (launcher, package) in providers.launchers.all() {
            let source = providers.launchers.source(launcher);
            let users = maps.iter().filter(|(_, map)| map.providers.outward.contains_key(&source)).map(|(id, _)| *id);
            source_map.hosts.insert(launcher.host(), (package.source.host().into(), users.collect()));
        }
        let working = merge(recipe, &maps, |id| self.state(id), &self.tool.release);
        Ok(Composed { working_state: serde_json::to_vec(&working)?, maps, source_map, launches })
    }

    /// The provider names that the targets of imports imply, where that matters.
    fn implied_by_imports(&self, recipe: &Recipe) -> BTreeSet<String> {
        let blocks = recipe.keys().flat_map(|id| self.estate[*id].tree.root().blocks());
        let implied = blocks.filter(|block| block.item.kind == "import").filter_map(|block| {
            let target = address::without_keys(block.attribute("to")?.text());
            Some(target.rsplit('.').nth(1)?.split('_').next()?.trim().to_owned())
        });
        implied.filter(|name| self.tool.flavor == Flavor::Tofu && name != "terraform").collect()
    }

    fn member_files(
        &self,
        id: MemberId,
        role: &Role,
        providers: &MemberProviders,
        way: &Way,
    ) -> anyhow::Result<Emitted> {
        let (member, module) = (&self.estate[id], module_name(id));
        let (mut call, mut outside, mut ephemeral) = <(Generated, Generated, Generated)>::default();
        call.line(format!("module \"{module}\" {{\nsource = \"./{module}\""), None);
        let passed: Vec<_> = providers.passed.iter().map(|(own, root)| format!("{own} = {root}")).collect();
        if !passed.is_empty() {
            call.line(format!("providers = {{ {} }}", passed.join(", ")), None);
        }
        for (name, assigned) in &member.variables.values {
            let Some(declared) = variable(member.tree.root(), name) else { continue };
            let (mut value, origin) = match assigned {
                Assigned::Constant { text, origin } => (text.clone(), origin.clone()),
                Assigned::Input(input) => {
                    (self.input(declared, self.estate.id(&input.member)?, &input.output, role), None)
                }
            };
            let origin = origin.unwrap_or_else(|| declared.base().origin());
            // A plan file holds the configuration, and must not hold these.
            if flag(declared, "ephemeral") && matches!(assigned, Assigned::Constant { .. }) {
                let carrier = format!("tfcompose_{module}_{name}");
                outside.line(format!("variable \"{carrier}\" {{ ephemeral = true }}"), None);
                ephemeral.line(format!("{carrier} = {value}"), Some(&origin));
                value = format!("var.{carrier}");
            }
            call.line(format!("{name} = {value}"), Some(&origin));
        }
        if !role.waits_for.is_empty() {
            let modules: Vec<_> =
                role.waits_for.iter().map(|upstream| format!("module.{}", module_name(*upstream))).collect();
            call.line(format!("{ORDER_VARIABLE} = length([{}])", modules.join(", ")), None);
        }
        if !role.links.is_empty() {
            call.line(format!("{LINKS_VARIABLE} = {{"), None);
            for (&upstream, outputs) in &role.links {
                let outputs: Vec<_> = outputs
                    .iter()
                    .map(|name| format!("{} = {}", quote(name), self.linked_output(upstream, name)))
                    .collect();
                call.line(
                    format!("{} = {{ {} }}", quote(&remote_state::stand_in(upstream, role)), outputs.join(", ")),
                    None,
                );
            }
            call.line("}", None);
        }
        call.line("}", None);
        for output in member.tree.root().declared("output") {
            let (name, sensitive) = (output.label(0), flag(output, "sensitive"));
            let label = quote(&address::output_name(id, name));
            // OpenTofu stores it.
            let deprecated =
                output.attribute("deprecated").map(|why| format!("deprecated = {}\n", parenthesised(why.text())));
            let arguments = format!("sensitive = {sensitive}\n{}", deprecated.unwrap_or_default());
            let block = format!("output {label} {{\nvalue = module.{module}.{name}\n{arguments}}}");
            call.line(block, Some(&output.base().origin()));
        }
        call.push(&outside.text, None);
        let stored = role.late_lookups.then(|| self.state(id).map_or_default(State::blocks));
        let kept = &stored.map_or_default(|all| self.estate.flow(id).kept_by_new_resources(&member.tree, &all));
        let mut files =
            Linker { estate: self.estate, id, role, providers, module: &module, way, kept }.emit(&mut call)?;
        files.push((format!("{module}.tf"), call));
        files.extend((!ephemeral.text.is_empty()).then(|| (format!("{module}.auto.tfvars"), ephemeral)));
        Ok(files)
    }

    /// An output as remote state would hand it over: with no mark at any depth. A call to `one`
    /// gathers the marks at the top, the only place that `nonsensitive` clears.
    fn linked_output(&self, upstream: MemberId, name: &str) -> String {
        let value = format!("module.{}.{name}", module_name(upstream));
        let declared = self.estate[upstream].tree.root().get(&format!("output.{name}"));
        if declared.is_some_and(|output| flag(output, "sensitive")) {
            format!("nonsensitive(sensitive(one([{value}])))")
        } else {
            value
        }
    }

    /// Linked or not, the variable must end up with the same value and type.
    fn input(&self, variable: Declaration, upstream: MemberId, output: &str, role: &Role) -> String {
        let value = self.linked_output(upstream, output);
        match Typing::of(variable) {
            _ if !role.links.contains_key(&upstream) => input_literal(variable, self.state(upstream), output),
            Typing::Untyped => format!("try(tostring({value}), jsondecode(jsonencode({value})))"),
            Typing::Open => format!("jsondecode(jsonencode({value}))"),
            Typing::Primitive | Typing::Structured => value,
        }
    }

    fn write_stand_in(&self, path: &Path, upstream: MemberId, is_linked: bool) -> anyhow::Result<()> {
        let mut stand_in = State::new(&self.tool.release, "tfcompose".into());
        match self.state(upstream) {
            _ if is_linked => {}
            Some(state) => stand_in.outputs = state.outputs.clone(),
            // These two make an empty state when asked for a missing one. With the others the read fails.
            None if matches!(self.estate[upstream].backend.kind.as_str(), "gcs" | "azurerm") => {}
            None => return Ok(()),
        }
        private::write(path, serde_json::to_vec(&stand_in)?)
    }

    fn original_reads(&self, id: MemberId, role: &Role) -> BTreeMap<String, OriginalRead> {
        let reads = self.estate[id].reads.iter().filter(|read| read.is_resolved());
        let instances = reads.flat_map(|read| remote_state::sources(self.estate, read));
        let redirected = instances.filter(|(instance, upstream)| upstream.is_some() || instance.backend == "local");
        redirected
            .map(|(instance, upstream)| {
                let config = Value::Object(instance.config.clone());
                let original = OriginalRead {
                    backend: instance.backend.clone(),
                    workspace: instance.workspace.clone(),
                    config: instance.config.clone(),
                    sensitive: self.secrets.mask_value(&config) != config,
                    linked: upstream.filter(|upstream| role.links.contains_key(upstream)),
                };
                (instance.address.clone(), original)
            })
            .collect()
    }

    /// The members that a reader's `create_before_destroy` can spread to.
    fn exposed_to_create_first(&self, recipe: &Recipe) -> BTreeSet<MemberId> {
        let joined = recipe.iter().filter(|(_, role)| !role.waits_for.is_empty() || !role.deletes_before.is_empty());
        let spreading = joined.filter(|(reader, _)| !self.create_first(**reader).is_empty());
        spreading.flat_map(|(reader, _)| self.estate.relations[*reader].ancestors.ones()).collect()
    }

    fn create_first(&self, id: MemberId) -> BTreeSet<String> {
        create_first(self.estate, id, self.state(id))
    }
}

/// The blocks that are `create_before_destroy` when the member runs alone. One that has left the
/// configuration keeps what its state says.
pub fn create_first(estate: &Estate, id: MemberId, state: Option<&State>) -> BTreeSet<String> {
    let objects =
        state.into_iter().flat_map(State::objects).filter(|object| object.fields.flag("create_before_destroy"));
    let stored = objects.map(|object| address::without_keys(&object.resource.address()));
    let orphans = stored.filter(|address| estate[id].tree.find(address).is_none());
    orphans.chain(estate.flow(id).create_first.iter().cloned()).collect()
}
