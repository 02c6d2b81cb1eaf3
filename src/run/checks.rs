//! What must hold before anything is planned.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{
    Event, Failure, MissingVariable, NoticeKind,
    prepare::{Run, cores},
    session::Remark,
    stock::Stock,
};
use crate::{
    compose::{Package, State},
    estate::{LOCK_FILE, MemberId, ProviderSource, Typing, flag, written_by},
    plan::{Mode, text::one_line},
    tool::{Flavor, Tool, Version},
};

impl Run {
    /// "No state" makes a plan create everything, so it is believed only when nothing speaks against it.
    pub async fn confirm_missing_states(&self) -> Result<(), Failure> {
        let estate = self.estate();
        let is_stateless =
            |id: &MemberId| self.vault.state(*id).is_none() && estate[*id].problems.is_empty() && !self.is_alone(*id);
        let stateless: Vec<_> = self.selected.iter().copied().filter(is_stateless).collect();
        for member in stateless.iter().map(|id| &estate[*id]) {
            let default = member.dir.join("terraform.tfstate");
            let has_content =
                std::fs::read(&default).is_ok_and(|bytes| State::parse(&bytes).is_ok_and(|state| !state.is_empty()));
            let stray = Some(crate::backend::Location::from(default.to_string_lossy().into_owned()));
            let stray =
                stray.filter(|stray| has_content && member.workspace() == "default" && estate.owner(stray).is_none());
            if let Some(former) = member.former_location.clone().or(stray) {
                let failure =
                    self.session.failure(format!("its backend holds no state, and it used to keep one at {former}"));
                let hint = format!(
                    "run `{} init -migrate-state` in its directory, or `init -reconfigure` to start afresh",
                    self.tool.flavor.program()
                );
                return Err(failure.of(&member.name).hint(hint));
            }
        }
        let remote = stateless
            .into_iter()
            .filter(|id| estate[*id].backend.kind != "local" && self.options.mode != Mode::Destroy);
        let remote = remote.take_while(|_| !self.session.control.stop.is_cancelled());
        let asked = stream::iter(remote).map(async |id| (id, self.confirm_no_state(id).await));
        for (id, confirmed) in asked.buffered(4 * cores()).collect::<Vec<_>>().await {
            let unconfirmed = |error| {
                self.session
                    .failure(format!("it seems to have no state, and the binary could not confirm that: {error:#}"))
            };
            if !confirmed.map_err(|error| unconfirmed(error).of(&estate[id].name))? {
                // Someone may have written one in the meantime.
                self.pull_one(id).await?;
                if self.vault.state(id).is_none_or(|state| state.is_empty()) {
                    self.leave_to_binary(id).await?;
                }
            }
        }
        Ok(())
    }

    /// On some backends `init` locks a missing state, and so fails while someone else is creating it.
    /// Their lock or their state then shows that we look in the right place.
    async fn confirm_no_state(&self, id: MemberId) -> anyhow::Result<bool> {
        let mut retries = 0..2;
        loop {
            let confirmed = Stock::confirms_no_state(&self.tool, &self.estate()[id], &self.scratch()).await;
            if confirmed.is_ok() {
                return confirmed;
            }
            let is_held = self.vault.is_held_by_another(id).await;
            if is_held || (self.pull_one(id).await.is_ok() && self.vault.state(id).is_some()) {
                return Ok(true);
            }
            if retries.next().is_none() {
                return confirmed;
            }
        }
    }

    /// A change that adds a root and forgets to list it would otherwise pass as no change.
    pub fn mention_unlisted_roots(&self) {
        let unlisted = if self.options.selection.patterns.is_empty() { self.estate().unlisted() } else { Vec::new() };
        let Some(first) = unlisted.first() else { return };
        let more =
            if unlisted.len() > 1 { format!(" (and {} more; see `graph`)", unlisted.len() - 1) } else { String::new() };
        let text = format!("{} is passed over{more}: {}", first.dir.display(), first.reason);
        self.session.notice(NoticeKind::Info, one_line(&text));
    }

    /// The dashboard says this in its approval.
    pub fn mention_missing_locks(&self, members: impl Iterator<Item = MemberId>) {
        let unguarded: Vec<_> = members.filter(|id| self.vault.has_no_lock(*id)).collect();
        let Some(&first) = unguarded.first() else { return };
        let more = if unguarded.len() > 1 { format!(" and {} more", unguarded.len() - 1) } else { String::new() };
        let text = format!(
            "no lock is configured for {}{more}, so nothing keeps another run out; see `tfcompose locks`",
            self.estate()[first].name
        );
        self.session.notice(NoticeKind::Info, one_line(&text));
    }

    /// What is allowed, and is often a slip that nothing else in the member's plan would show.
    pub fn cautions(&self, id: MemberId) -> Vec<Remark> {
        let (member, mut remarks) = (&self.estate()[id], Vec::new());
        if member.workspace() != "default" && self.vault.state(id).is_none_or(|state| state.is_empty()) {
            let summary = format!("the workspace `{}` has no state yet", member.workspace());
            remarks.push(Remark::warning(summary, "Everything in it is new. If it should exist, check its name."));
        }
        let packages = self.providers.packages();
        let is_unpinned = |(source, package): &(&ProviderSource, &Arc<Package>)| {
            **source == package.source && member.dependency_lock.entries_for(source).is_empty()
        };
        for (source, package) in packages.get(&id).into_iter().flatten().filter(is_unpinned) {
            if member.dir.join(LOCK_FILE).exists() {
                let summary = format!("{} {} is used, and is not in its {LOCK_FILE}", source.name(), package.version);
                let detail = format!("Run `{} init` in its directory to pin a version.", self.tool.flavor.program());
                remarks.push(Remark::warning(summary, &detail));
            }
        }
        remarks
    }

    /// The other binary, if nobody chose one and the states are that one's.
    pub fn rightful_binary(&self) -> Option<Flavor> {
        let estate = self.estate();
        if !self.setting.follows_lock_files
            || estate.members.iter().any(|member| member.dependency_lock.flavor().is_some())
        {
            return None;
        }
        let signs = self.selected.iter().filter_map(|id| {
            let state = self.vault.state(*id)?;
            // OpenTofu wrote one line before 1.12.
            let could_be_tofu = self.tool.flavor == Flavor::Tofu
                && Version::parse(&state.terraform_version)
                    .is_some_and(|version| (Version(1, 12)..=self.tool.version).contains(&version));
            let by_layout = (self.vault.is_indented(*id) && !could_be_tofu).then_some(Flavor::Terraform);
            written_by(state.providers(self.tool.flavor).iter()).or(by_layout)
        });
        let (ours, theirs): (Vec<_>, Vec<_>) = signs.partition(|flavor| *flavor == self.tool.flavor);
        let is_installed = |flavor: &Flavor| Tool::locate(flavor.program(), &self.setting.env, &estate.dir).is_some();
        theirs.first().copied().filter(|_| theirs.len() > ours.len()).filter(is_installed)
    }

    pub fn check_variables(&self, members: impl Iterator<Item = MemberId>) -> Result<(), Failure> {
        let estate = self.estate();
        let members =
            members.map(|id| &estate[id]).filter(|member| member.problems.is_empty() && !member.is_in_cloud());
        let missing: Vec<_> = members
            .flat_map(|member| member.variables.missing(member.tree.root()).map(move |variable| (member, variable)))
            .map(|(member, variable)| MissingVariable {
                member: member.name.clone(),
                name: one_line(variable.label(0)),
                description: one_line(
                    variable.attribute("description").and_then(|text| text.value().as_literal()).unwrap_or_default(),
                ),
                declared_type: variable.attribute("type").map(|wanted| one_line(wanted.text())),
                expression: Typing::of(variable).takes_expression(),
                sensitive: flag(variable, "sensitive") || flag(variable, "ephemeral"),
            })
            .collect();
        let Some(first) = missing.first() else { return Ok(()) };
        let list: String =
            missing.iter().map(|variable| format!("\n  {}: {}", variable.member, variable.name)).collect();
        let failure = self.session.failure(format!("required variables have no value:{list}"));
        let failure = failure.hint(format!(
            "give each with --var, as in `--var {}:{}=VALUE`, or in a variable file",
            first.member, first.name
        ));
        self.session.emit(Event::MissingVariables(missing));
        Err(failure)
    }

    /// A reader that outlives what it reads could no longer be planned, or destroyed.
    pub fn check_destroy(&self) -> Result<(), Failure> {
        let estate = self.estate();
        let has_objects = |id: MemberId| self.vault.state(id).is_some_and(|state| state.objects().next().is_some());
        if self.options.mode != Mode::Destroy || !self.options.targets.is_empty() {
            return Ok(());
        }
        let is_doomed = |id: &MemberId| self.vault.state(*id).is_some_and(|state| !state.is_empty());
        let is_spared = |id: &MemberId| self.options.excludes.iter().any(|given| given.member == estate[*id].name);
        let survivors = estate.with_readers(self.selected.clone()).into_iter();
        for reader in survivors.filter(|id| has_objects(*id) && (!self.selected.contains(id) || is_spared(id))) {
            let mut upstreams = estate.with_upstreams([reader].into()).into_iter().rev();
            if let Some(id) = upstreams.find(|id| *id != reader && self.selected.contains(id) && is_doomed(id)) {
                let hint = match is_spared(&reader) {
                    true => format!("destroy {} by itself, with --only", estate[reader].name),
                    false => format!("select {} too, or destroy it first", estate[reader].name),
                };
                let reader = &estate[reader].name;
                let failure = self
                    .session
                    .failure(format!("it cannot be destroyed while {reader}, which reads it, still has resources"));
                return Err(failure.of(&estate[id].name).hint(hint));
            }
        }
        Ok(())
    }
}
