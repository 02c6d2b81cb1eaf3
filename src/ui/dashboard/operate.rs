//! What each key does, and why one cannot be used just now.

use super::{Dashboard, Effect};
use crate::{
    name::MemberName,
    plan::{Unchanged, text::one_line},
    run::{Command, MemberAddress, Options, Outcome, Stage, StateView, Together},
    ui::{
        detail::{Entry, Tab, plain_text},
        keys::{Action, Group, Pane},
        model::{Member, Phase, Scope, Standing},
        overlay::{Approval, Checklist, Help, Overlay, TypedConfirmation},
        signs,
    },
};

fn can_join(member: &Member) -> bool {
    member.deferral().is_some_and(|deferral| deferral.can_join)
}

fn has_failed(member: &Member) -> bool {
    member.standing() == Standing::Failed
}

fn is_held(member: &Member) -> bool {
    member.held_lock().is_some()
}

impl Dashboard {
    /// None when the key works.
    pub(super) fn obstacle(&self, action: Action) -> Option<String> {
        use Action::*;
        let run = &self.run;
        let any = |test: fn(&Member) -> bool| run.members.iter().any(test);
        let replans = matches!(action, Plan | PlanOptions | ChooseMembers | Drop | LetIn | Target | Exclude | Replace);
        let reason = match action {
            _ if self.read_only && action.changes_something() => "This dashboard is read-only.",
            _ if self.quitting && (replans || matches!(action, Approve | Recover)) => "Quitting.",
            _ if run.is_applying() && (replans || matches!(action, Edit | Recover)) => "Not while an apply runs.",
            Approve => return self.why_not_approve(),
            Destructive(_) if run.destructive.is_empty() => "Nothing is destroyed or replaced.",
            NextError if !any(has_failed) => "No member has failed.",
            Filter | Search if run.changes.is_empty() && self.view.tab != Tab::State => {
                "There are no changes to look through."
            }
            Trace if self.lead().is_none() => {
                "Put the cursor on a change that reads another member, or on an output that is read."
            }
            Browse if self.subject().is_none() => "Select a member first.",
            Graph | ChooseMembers if run.overview.is_none() => "The members are not known.",
            CopyAddress if self.address_to_copy().is_none() => "Put the cursor on a resource first.",
            CopyDiff if !self.entry().is_some_and(Entry::is_item) => "Put the cursor on a change first.",
            Edit if self.entry().and_then(Entry::source).is_none() => {
                "Put the cursor on a change or an error that has a source line."
            }
            Target | Exclude | Replace if self.resource().is_none() => "Put the cursor on a resource first.",
            Drop if self.to_drop().is_none() => "Select a member first.",
            Drop if run.members.len() == 1 => "It is the only member.",
            LetIn if !any(can_join) => "No deferred member can be let in.",
            Force if !matches!(run.phase, Phase::Applying(Stage::Stopping)) => {
                "Only an apply that was asked to stop can be forced."
            }
            Release if !any(is_held) => "Nobody else holds a lock.",
            RetryWrites if !any(|member| matches!(member.state, Some(StateView::Retrying { .. }))) => {
                "No write is waiting to be retried."
            }
            Recover if !self.needs_recovery() => "There is nothing to recover.",
            _ => return None,
        };
        Some(reason.to_owned())
    }

    fn why_not_approve(&self) -> Option<String> {
        match self.run.phase {
            Phase::Review => {}
            Phase::Planning(_) => return Some("The plan is not ready yet.".to_owned()),
            Phase::Applying(_) => return Some("The plan is being applied.".to_owned()),
            Phase::Finished(_) => return Some("No plan is waiting for approval.".to_owned()),
        }
        if self.options != self.planned {
            return Some(format!("Marks changed since this plan. Press {} to plan with them.", Action::Plan.key()));
        }
        // The engine waits out a lock when it has time to, and takes over one that guards a kept state.
        let blocks = |member: &&Member| {
            member.plan.as_ref().is_some_and(|plan| plan.deferred.is_none())
                && !member.guards_kept_state()
                && self.planned.lock_timeout.is_zero()
        };
        let (member, held) =
            self.run.members.iter().filter(blocks).find_map(|member| Some((member, member.held_lock()?)))?;
        Some(format!("Cannot approve: {} is locked by {}.", member.name(), signs::holder(&held.holder, self.now)))
    }

    pub(super) fn needs_recovery(&self) -> bool {
        !self.run.unfinished.is_empty() || self.run.report().is_some_and(|report| report.outcome == Outcome::Unwritten)
    }

    fn resource(&self) -> Option<MemberAddress> {
        let entry = self.entry()?;
        Some(MemberAddress { member: self.name_of(entry.member()?), address: entry.resource()?.to_owned() })
    }

    fn address_to_copy(&self) -> Option<&str> {
        match self.focus {
            Pane::Locks => Some(&self.run.members[self.subject()?].held_lock()?.holder.id),
            _ => self.entry()?.address(),
        }
    }

    fn to_drop(&self) -> Option<usize> {
        self.subject().or_else(|| self.run.members.iter().position(has_failed))
    }

    fn name_of(&self, member: usize) -> MemberName {
        self.run.members[member].info.name.clone()
    }

    pub(super) fn perform(&mut self, action: Action) {
        match action {
            Action::Move(motion) => self.travel(motion),
            Action::Skip(direction) => self.skip(direction),
            Action::Sideways(direction) => self.sideways(direction),
            Action::Focus(pane) => self.focus_on(pane),
            Action::CyclePane(direction) => self.cycle_pane(direction),
            Action::CycleTab(direction) => self.show_tab(self.view.tab.next(direction)),
            Action::Open => self.open_selected(),
            Action::Back => self.back(),
            Action::Zoom => self.zoomed = !self.zoomed,
            Action::Graph => self.toggle_graph(),
            Action::HideUnchanged => self.roster.hide_unchanged = Some(self.roster.hidden == 0),
            Action::Mouse => {
                self.mouse = !self.mouse;
                self.effects.push(Effect::Mouse(self.mouse));
                self.inform(if self.mouse { "The mouse is on." } else { "The mouse is off, so text can be selected." });
            }
            Action::Help => {
                let first = match self.focus {
                    Pane::Locks => Group::Locks,
                    _ if self.shows_progress() => Group::Running,
                    _ => Group::Reviewing,
                };
                self.open(Overlay::Help(Help::new(first, self.read_only)));
            }
            Action::Quit => self.quit(),
            Action::Destructive(direction) => self.step_to_destructive(direction),
            Action::NextError => self.step_to_error(),
            Action::Search => self.search(),
            Action::Filter => self.cycle_filter(),
            Action::FoldAll => self.detail.outline.flip_all(),
            Action::ShowUnchanged => {
                let shown = self.detail.unchanged == Unchanged::Shown;
                self.detail.unchanged = if shown { Unchanged::Folded } else { Unchanged::Shown };
            }
            Action::Trace => self.trace(),
            Action::Browse => {
                self.view.scope = self.subject().map_or(Scope::All, Scope::Member);
                (self.view.tab, self.browsing) = (Tab::State, None);
                self.focus_on(Pane::Detail);
            }
            // A lock's id is anyone's text, and a line break in it would run a command where it is pasted.
            Action::CopyAddress => self.copy(self.address_to_copy().map(one_line)),
            Action::CopyDiff => self.copy(self.entry().and_then(|entry| plain_text(entry, self.detail.unchanged))),
            Action::Edit => {
                if let Some((source, overview)) = self.entry().and_then(Entry::source).zip(self.run.overview.as_ref()) {
                    self.effects.push(Effect::Edit { file: overview.dir.join(&source.file), line: source.line });
                }
            }
            Action::Approve => {
                if let Some(plan) = &self.run.plan {
                    self.open(Overlay::Approve(Approval::new(&self.run, plan, &self.planned)));
                }
            }
            Action::Plan => self.plan(self.options.clone()),
            Action::PlanOptions => self.open(Overlay::Checklist(Checklist::options(&self.options))),
            Action::ChooseMembers => {
                if let Some(overview) = &self.run.overview {
                    self.open(Overlay::Checklist(Checklist::members(overview)));
                }
            }
            Action::Drop => self.drop_member(),
            Action::LetIn => self.let_in(),
            Action::Target => self.mark(|options| &mut options.targets),
            Action::Exclude => self.mark(|options| &mut options.excludes),
            Action::Replace => self.mark(|options| &mut options.replaces),
            Action::Interrupt if self.run.is_applying() => self.interrupt(),
            Action::Interrupt => self.interrupt_and_quit(),
            Action::Force => self.open(Overlay::Typed(Box::new(TypedConfirmation::force()))),
            Action::Release => self.offer_release(),
            Action::RefreshLocks => {
                self.send(Command::RefreshLocks);
                self.inform("Checking the locks.");
            }
            Action::RetryWrites => self.send(Command::RetryWrites),
            Action::Recover => self.open(Overlay::Recover),
            Action::Confirm
            | Action::Toggle
            | Action::ToggleAll
            | Action::Accept
            | Action::Submit
            | Action::Field(_)
            | Action::Cancel => {}
        }
    }

    pub(super) fn plan(&mut self, options: Options) {
        self.send(Command::Plan(Box::new(options.clone())));
        self.planned = options.clone();
        self.options = options;
        self.notice = None;
        self.run.restart(self.run.overview.clone(), self.now);
        self.start_over();
    }

    fn drop_member(&mut self) {
        let Some(member) = self.to_drop().map(|index| self.name_of(index)) else { return };
        let mut options = self.options.clone();
        options.selection.dropped.insert(member.clone());
        self.plan(options);
        self.inform(format!("Dropped {member} and its readers. {} brings them back.", Action::PlanOptions.key()));
    }

    fn let_in(&mut self) {
        let Some(member) = self.subject_or_first(can_join) else { return };
        let mut options = self.options.clone();
        if let Together::Members(members) = &mut options.together {
            members.insert(self.name_of(member));
        }
        self.plan(options);
    }

    /// Marks gather until the next plan, since planning at once would take the other resources off the screen.
    fn mark(&mut self, list: fn(&mut Options) -> &mut Vec<MemberAddress>) {
        let Some(resource) = self.resource() else { return };
        let marks = list(&mut self.options);
        match marks.iter().position(|mark| *mark == resource) {
            Some(at) => drop(marks.remove(at)),
            None => marks.push(resource),
        }
    }

    fn offer_release(&mut self) {
        let Some(member) = self.subject_or_first(is_held).map(|index| &self.run.members[index]) else { return };
        if let Some(held) = member.held_lock() {
            self.open(Overlay::Typed(Box::new(TypedConfirmation::release(&member.info.name, held, self.now))));
        }
    }

    fn copy(&mut self, text: Option<String>) {
        if let Some(text) = text {
            self.effects.push(Effect::Copy(text));
            self.inform("Sent to the terminal's clipboard.");
        }
    }

    fn interrupt(&mut self) {
        if !std::mem::replace(&mut self.interrupted, true) {
            self.send(Command::Interrupt);
        }
    }

    /// The dashboard stays up until the engine has ended.
    fn quit(&mut self) {
        self.overlay = None;
        if !std::mem::replace(&mut self.quitting, true) {
            self.send(Command::Quit);
        }
    }

    pub fn interrupt_and_quit(&mut self) {
        self.interrupt();
        self.quit();
    }
}
