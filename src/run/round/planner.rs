//! Plans a round in passes: unlinked first, then again only where links or deferrals change something.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures::{StreamExt, stream};

use super::{Entry, Round, findings::Findings, linking::Linking, packing, unit::Unit};
use crate::{
    compose::{Recipe, Role},
    estate::MemberId,
    plan::{Deferral, Mode},
    run::{
        Failure, Status,
        prepare::{Run, cores},
        session::Remark,
    },
};

/// One plan of one unit.
pub struct Attempt {
    /// None if it could not be set up.
    pub unit: Option<Rc<Unit>>,
    pub recipe: Recipe,
    pub findings: BTreeMap<MemberId, Findings>,
}

impl Attempt {
    /// After an error anywhere, the rest of a plan is incomplete.
    pub fn is_sound(&self) -> bool {
        self.findings.values().all(|findings| findings.error().is_none())
    }

    /// The members that applying it would affect or rely on.
    fn bound(&self) -> BTreeSet<MemberId> {
        let joined = self.recipe.iter().filter(|(_, role)| **role != Role::default());
        let joined = joined.flat_map(|(id, role)| role.waits_for.iter().chain(&role.deletes_before).chain([id]));
        let changing = self.findings.iter().filter(|(_, findings)| findings.changes_anything()).map(|(id, _)| id);
        joined.chain(changing).copied().collect()
    }
}

pub async fn plan(run: &Run, candidates: BTreeSet<MemberId>) -> Result<Round, Failure> {
    // How heavy the providers are decides how much to link. A failure comes up again, under its member.
    for &id in candidates.iter().filter(|id| !run.is_alone(**id) && run.estate()[**id].problems.is_empty()) {
        let _ = run.install(id).await;
    }
    let mut linking = Linking::new(run, candidates);
    let mut attempts: Vec<Rc<Attempt>> = Vec::new();
    loop {
        let roles = linking.decide();
        let covered = cover(run, &attempts, &roles);
        let mut missing: Recipe = roles.into_iter().filter(|(id, _)| !covered.contains_key(id)).collect();
        if missing.is_empty() {
            return Ok(conclude(&linking, &covered));
        }
        let unfit = prepare(run, &missing).await;
        if !unfit.is_empty() {
            missing.clear();
        }
        tracing::info!(members = missing.len(), "planning");
        missing.keys().for_each(|id| run.session.status(&run.estate()[*id].name, Status::Planning));
        // Plans wait on providers' APIs at least as much as on the processor.
        let planned = stream::iter(packing::pack(run, missing, |id| linking.is_likely_to_change(id)))
            .map(|recipe| attempt(run, recipe))
            .buffer_unordered(2 * cores());
        for attempt in unfit.into_iter().chain(planned.collect::<Vec<_>>().await).map(Rc::new) {
            linking.learn(&attempt);
            attempts.push(attempt);
        }
    }
}

fn failed(recipe: Recipe, remark: &Remark) -> Attempt {
    let findings =
        recipe.keys().map(|id| (*id, Findings { remarks: vec![remark.clone()], ..Findings::default() })).collect();
    Attempt { unit: None, recipe, findings }
}

/// Installs providers, and answers with the members that cannot be planned at all.
async fn prepare(run: &Run, members: &Recipe) -> Vec<Attempt> {
    let (estate, mut unfit) = (run.estate(), Vec::new());
    for (&id, role) in members {
        let member = &estate[id];
        let unfed = member.variables.inputs().find(|(_, input)| {
            let Ok(upstream) = estate.id(&input.member) else { return false };
            // An output that is null is not stored. A whole plan of its member will tell if it is new instead.
            let is_planned = run.selected.contains(&upstream) && !run.is_partial(upstream);
            let may_be_null =
                || is_planned || run.options.mode == Mode::Destroy || estate[upstream].is_null(&input.output);
            let is_known = (run.vault.state(upstream))
                .is_some_and(|state| state.outputs.contains_key(&input.output) || (!state.is_empty() && may_be_null()));
            !is_known && !role.links.contains_key(&upstream)
        });
        let remark = if let Some(problem) = member.problems.first() {
            Remark {
                origin: problem.origin.clone(),
                ..Remark::error(&problem.message, problem.hint.as_deref().unwrap_or_default())
            }
        } else if let Some((name, input)) = unfed {
            Remark::error(
                format!("its input `{name}` has no value"),
                format!(
                    "{input} is new or null, so no state has it. Apply {} first, or select all of it too.",
                    input.member
                ),
            )
        } else if run.is_alone(id) {
            continue;
        } else if let Some(origin) = member.tree.absent.first() {
            Remark {
                origin: Some(origin.clone()),
                ..Remark::error("this module is not installed", "Check its `source`.")
            }
        } else if let Err(error) = run.install(id).await {
            Remark::error("its providers cannot be installed", error)
        } else {
            continue;
        };
        unfit.push(failed([(id, role.clone())].into(), &remark));
    }
    unfit
}

async fn attempt(run: &Run, recipe: Recipe) -> Attempt {
    let planned = async {
        let unit = Unit::new(run, recipe.clone()).await?;
        let findings = unit.plan(run).await?;
        anyhow::Ok(Attempt { unit: Some(Rc::new(unit)), recipe: recipe.clone(), findings })
    };
    let attempt = match planned.await {
        Ok(attempt) => attempt,
        Err(error) => return failed(recipe, &Remark::error("it cannot be planned", error)),
    };
    // Which outputs are null or unknown decides what may stay linked, and only `show` tells.
    if let Some(unit) =
        attempt.unit.as_ref().filter(|_| attempt.is_sound() && recipe.values().any(|role| !role.links.is_empty()))
        && attempt.findings.values().any(Findings::changes_anything)
        && let Err(error) = unit.show(run).await
    {
        return failed(recipe, &Remark::error("it cannot be planned", error));
    }
    attempt
}

/// For each member, a plan made so far that still holds for it. Newer plans win.
fn cover<'a>(run: &Run, attempts: &'a [Rc<Attempt>], roles: &Recipe) -> BTreeMap<MemberId, &'a Attempt> {
    let mut needed_by = BTreeMap::<MemberId, Vec<MemberId>>::new();
    for (id, role) in roles {
        role.waits_for
            .iter()
            .chain(&role.deletes_before)
            .for_each(|other| needed_by.entry(*other).or_default().push(*id));
    }
    let mut covered = BTreeMap::new();
    for attempt in attempts.iter().rev().filter(|attempt| attempt.is_sound()) {
        let ran_alone = attempt.unit.as_ref().is_some_and(|unit| unit.alone().is_some());
        let has_role = |id: &MemberId| {
            run.is_alone(*id) == ran_alone && roles.get(id).is_some_and(|role| attempt.recipe.get(id) == Some(role))
        };
        let holds = |id: &MemberId| {
            has_role(id) && !covered.contains_key(id) && needed_by.get(id).into_iter().flatten().all(has_role)
        };
        // That an unlinked member has no changes stays true even if the plan is never applied.
        let bound = attempt.bound();
        let can_apply = bound.iter().all(holds);
        let held: Vec<_> =
            attempt.recipe.keys().copied().filter(|id| holds(id) && (can_apply || !bound.contains(id))).collect();
        covered.extend(held.into_iter().map(|id| (id, &**attempt)));
    }
    covered
}

fn conclude(linking: &Linking, covered: &BTreeMap<MemberId, &Attempt>) -> Round {
    let entry = |id: MemberId| {
        let attempt = covered.get(&id).copied().or(linking.latest(id));
        let findings = attempt.and_then(|attempt| attempt.findings.get(&id));
        let blocked = linking
            .blocked
            .get(&id)
            .map(|upstream| Deferral::firm(format!("{} could not be planned", linking.estate[*upstream].name)));
        let deferred = linking.deferred.get(&id).cloned().or(blocked);
        let mut remarks = findings.map_or_default(|findings| findings.remarks.clone());
        // Waiting will not mend this error, and after the round it is too late to keep the output.
        if let Some(error) = findings.and_then(Findings::error).filter(|_| deferred.is_some())
            && let Some(output) = linking.missing_output(id)
        {
            let summary = format!("it will fail once {output} is removed");
            let warning = Remark::warning(summary, "Keep that output, or stop reading it in the same change.");
            remarks.push(Remark { origin: error.origin.clone(), ..warning });
        }
        remarks.retain(|remark| deferred.is_none() || !remark.raw.is_error());
        remarks.extend(linking.run.cautions(id));
        let unit = attempt.and_then(|attempt| attempt.unit.clone());
        (id, Entry { unit, changes: findings.is_some_and(Findings::changes_anything), deferred, remarks })
    };
    Round { entries: linking.candidates.iter().copied().map(entry).collect() }
}
