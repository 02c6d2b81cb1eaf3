//! Turns a round into what people and hooks review.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{Entry, Impact, Round, unit::Runner};
use crate::{
    compose,
    estate::{Estate, MemberId, Moment, Through},
    hcl,
    plan::{self, Action, ComposedPlan, Deferral, Digest, MemberPlan, OutputRef, Plan, Slice, address, text::one_line},
    private,
    run::{
        Failure, MemberAddress, hooks,
        prepare::{Run, cores},
    },
};

impl Round {
    /// Runs `show` where there is something to show: it costs as much as starting every provider again.
    pub async fn show(&self, run: &Run, everyone: bool) -> Result<(), Failure> {
        let estate = run.estate();
        let is_addressed = |id| {
            run.options.targets.iter().chain(&run.options.excludes).any(|given| estate.id(&given.member) == Ok(id))
        };
        let is_wanted = |id, entry: &Entry| {
            entry.changes
                || (entry.deferred.is_none()
                    && (everyone || is_addressed(id) || hooks::exist(&estate, id, Moment::AfterPlan)))
        };
        let shown = stream::iter(self.units(is_wanted)).map(async |(unit, members)| (unit.show(run).await, members));
        for (result, members) in shown.buffered(cores()).collect::<Vec<_>>().await {
            // A plan that failed may have left nothing to show.
            let is_needed = |id: &&MemberId| self.entries[id].deferred.is_none() && !self.has_errors();
            if let (Err(error), Some(id)) = (result, members.iter().find(is_needed)) {
                return Err(run.session.failure(error).of(&estate[*id].name));
            }
        }
        Ok(())
    }

    pub fn has_errors(&self) -> bool {
        self.entries.values().flat_map(|entry| &entry.remarks).any(|remark| remark.raw.is_error())
    }

    pub fn review(&self, run: &Run, digest: Digest) -> Plan {
        let (estate, session) = (run.estate(), &run.session);
        let impact = Impact::of(self, run);
        // By upstream, each changed output and whether it is unknown.
        let changed: BTreeMap<MemberId, Vec<(String, bool)>> = (self.entries.iter())
            .filter_map(|(id, entry)| Some((*id, entry.share(*id).filter(|_| entry.changes)?)))
            .map(|(id, share)| {
                (
                    id,
                    share
                        .outputs()
                        .filter(|output| output.changed)
                        .map(|output| (output.name, output.unknown))
                        .collect(),
                )
            })
            .collect();
        let members = self.entries.iter().map(|(&id, entry)| {
            let share = entry.share(id).filter(|_| entry.changes);
            let mut slice = share.map_or_default(|share| share.slice(run.options.mode, &session.secrets));
            annotate(run, &estate, id, &mut slice, &changed);
            let taps = estate.relations[id]
                .reads
                .iter()
                .any(|upstream| changed.contains_key(upstream))
                .then(|| &estate.flow(id).used);
            let unknown = taps.into_iter().flatten().flat_map(|tap| {
                let outputs = changed
                    .get(&tap.member)
                    .into_iter()
                    .flatten()
                    .filter(|(name, unknown)| *unknown && tap.covers(name));
                outputs.map(|(name, _)| OutputRef { member: estate[tap.member].name.clone(), output: one_line(name) })
            });
            MemberPlan {
                name: estate[id].name.clone(),
                slice: Arc::new(slice),
                deferred: entry
                    .deferred
                    .as_ref()
                    .map(|deferral| Deferral { reason: one_line(&session.mask(&deferral.reason)), ..*deferral }),
                alone: run.alone(id),
                provisional: impact
                    .provisional(run, id, run.vault.state(id).as_deref())
                    .filter(|_| entry.deferred.is_none() && run.options.mode != plan::Mode::Destroy),
                unknown_reads: unknown.collect::<BTreeSet<_>>().into_iter().collect(),
                diagnostics: entry.remarks.iter().map(|remark| session.diagnostic(remark)).collect(),
            }
        });
        Plan { round: session.round.get(), mode: run.options.mode, digest, members: members.collect() }
    }

    /// The binaries ignore an address that matches nothing.
    pub fn check_addresses(&self, run: &Run) -> Result<(), Failure> {
        let (options, estate) = (&run.options, run.estate());
        let all = [("--target", &options.targets), ("--exclude", &options.excludes), ("--replace", &options.replaces)];
        for (flag, MemberAddress { member, address }) in
            all.into_iter().flat_map(|(flag, given)| given.iter().map(move |given| (flag, given)))
        {
            let Ok(id) = estate.id(member) else { continue };
            let Some(entry) = self.entries.get(&id) else { continue };
            if run.session.ledger.borrow().members.get(member).is_some_and(|report| report.round.is_some()) {
                continue;
            }
            let is_within = |own: &str| {
                own.strip_prefix(address.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            let state = run.vault.state(id);
            let stored = || state.iter().flat_map(|state| state.objects()).map(|object| object.address());
            let is_declared = estate[id].tree.find(&address::without_keys(address)).is_some();
            let share = entry.share(id);
            let matches = match flag {
                _ if entry.deferred.is_some() => is_declared || stored().any(|own| is_within(&own)),
                "--replace" => share.is_some_and(|share| {
                    share
                        .changes()
                        .any(|(own, action)| own == address && (action.destroys() || action == Action::Create))
                }),
                "--target" if address.contains('[') => {
                    share.is_some_and(|share| share.addresses().any(is_within)) || stored().any(|own| is_within(&own))
                }
                // An excluded instance that does not exist yet shows nowhere.
                _ => is_declared || stored().any(|own| is_within(&own)),
            };
            if !matches {
                let nearest = stored().min_by_key(|own| strsim::damerau_levenshtein(own, address));
                let hint = nearest.map_or("check the address".into(), |nearest| {
                    format!("did you mean `{}`?", run.session.secrets.mask_address(&nearest))
                });
                return Err(run.session.failure(format!("{flag} {address} matches nothing")).of(member).hint(hint));
            }
        }
        Ok(())
    }

    /// `DIR/NAME.json` for each member that is not deferred.
    pub fn write_plan_json(&self, run: &Run, dir: &Path) -> Result<(), Failure> {
        let mut standard = StandardPlans::new(self, run);
        self.entries.iter().try_for_each(|(&id, entry)| {
            let name = &run.estate()[id].name;
            let parts = name.split('/').map(|part| if matches!(part, "" | "." | "..") { "_" } else { part });
            let path = dir.join(format!("{}.json", Vec::from_iter(parts).join("/")));
            let written = match entry.deferred {
                None => standard.of(id).and_then(|json| private::write(&path, json)),
                // An earlier plan's would pass for this one's.
                Some(_) if path.exists() => std::fs::remove_file(&path).map_err(Into::into),
                Some(_) => Ok(()),
            };
            written.map_err(|error| run.session.failure(error).of(name))
        })
    }

    pub async fn run_after_plan_hooks(&self, run: &Run) -> Result<(), Failure> {
        let estate = run.estate();
        let mut standard = StandardPlans::new(self, run);
        for id in self.undeferred().filter(|id| hooks::exist(&estate, *id, Moment::AfterPlan)) {
            let path = run.scratch().join("plan.json");
            let written = standard.of(id).and_then(|json| private::write(&path, json));
            written.map_err(|error| run.session.failure(error).of(&estate[id].name))?;
            hooks::run(&run.session, &estate, id, Moment::AfterPlan, Some(&path)).await?;
        }
        Ok(())
    }
}

/// Members' slices as the documents that `show -json` prints for them alone.
struct StandardPlans<'a> {
    round: &'a Round,
    run: &'a Run,
    /// By the directory of their unit, so that each is read once.
    composed: HashMap<&'a Path, ComposedPlan<'a>>,
}

impl<'a> StandardPlans<'a> {
    fn new(round: &'a Round, run: &'a Run) -> Self {
        Self { round, run, composed: HashMap::new() }
    }

    fn of(&mut self, id: MemberId) -> anyhow::Result<Vec<u8>> {
        let unit = self.round.entries[&id].unit.as_ref();
        let Some((unit, json)) = unit.and_then(|unit| Some((unit, unit.json()?))) else {
            let empty = serde_json::json!({ "format_version": "1.2", "terraform_version": self.run.tool.release });
            return Ok(empty.to_string().into());
        };
        let Runner::Composed { maps, .. } = &unit.runner else { return Ok(json.to_vec()) };
        if !self.composed.contains_key(&*unit.dir) {
            self.composed.insert(&unit.dir, ComposedPlan::parse(json)?);
        }
        let plan = compose::standard_plan(&self.composed[&*unit.dir], id, &self.run.estate()[id], &maps[&id]);
        Ok(serde_json::to_vec(&plan)?)
    }
}

/// Adds what only the sources can tell: where each block is, and which values cross members.
fn annotate(
    run: &Run,
    estate: &Estate,
    id: MemberId,
    slice: &mut Slice,
    changed: &BTreeMap<MemberId, Vec<(String, bool)>>,
) {
    let tree = &estate[id].tree;
    let reads_changes = estate.relations[id].reads.iter().any(|upstream| changed.contains_key(upstream));
    let mut by_block = BTreeMap::new();
    for change in slice.resources.iter_mut().chain(&mut slice.drift).chain(&mut slice.invocations) {
        let describe = |address: &String| {
            let Some((node, block)) = tree.find(address) else { return Default::default() };
            let mut reads = BTreeSet::new();
            let mut trace = |name: &str, value: &hcl::Expr| {
                for tap in estate.flow(id).taps(tree, node, value).iter().filter(|tap| tap.through == Through::Values) {
                    let outputs =
                        changed.get(&tap.member).into_iter().flatten().filter(|(output, _)| tap.covers(output));
                    reads.extend(outputs.map(|(output, _)| {
                        (
                            name.to_owned(),
                            OutputRef { member: estate[tap.member].name.clone(), output: one_line(output) },
                        )
                    }));
                }
            };
            if reads_changes {
                block
                    .attributes()
                    .filter(|given| given.item.name != "depends_on")
                    .for_each(|given| trace(&given.item.name, given.value()));
                for inner in block.parts().flat_map(|part| &part.item.body.blocks) {
                    let name = if inner.kind == "dynamic" { inner.label(0) } else { &inner.kind };
                    inner.body.each_attribute(&mut |attribute| trace(name, &attribute.value));
                }
            }
            (Some(run.session.source_line(&block.base().origin())), Vec::from_iter(reads))
        };
        (change.source, change.reads) =
            by_block.entry(address::without_keys(&change.address)).or_insert_with_key(describe).clone();
    }
    for output in &mut slice.outputs {
        output.source = tree
            .root()
            .get(&format!("output.{}", output.name))
            .map(|block| run.session.source_line(&block.base().origin()));
        let uses = |reader: &&MemberId| {
            estate.flow(**reader).used.iter().any(|tap| tap.member == id && tap.covers(&output.name))
        };
        output.read_by = estate.readers(id).iter().filter(uses).map(|reader| estate[*reader].name.clone()).collect();
    }
}
