//! The plan: of every member at a glance, or of one in full.

use jiff::Timestamp;

use super::{Entry, Heading, Naming, Page, View};
use crate::{
    plan::text::{counted, one_line},
    ui::{
        keys::Action,
        model::{Member, Part, Phase, Run, Said, Scope, Search, Standing, is_error},
        signs,
        text::{join, some_of, span, styled},
        theme::{ALARM, CAUTION, FAINT, FOCUS, GOOD, LATER, PLAIN, STRONG},
    },
};

const HOOK_LINES: usize = 12;

pub(super) fn page(run: &Run, view: &View, search: &Search, now: Timestamp) -> Page {
    let mut page = Page::default();
    let whole = view.filter.is_empty();
    if whole {
        troubles(&mut page, run, view.scope);
    }
    match view.scope {
        _ if run.plan.is_none() => progress(&mut page, run, view.scope, now),
        Scope::All => all_members(&mut page, run, view, search),
        Scope::Member(index) => one_member(&mut page, run, index, view, search),
    }
    if whole {
        for (index, member) in run.in_scope(view.scope) {
            page.problems(Some(index), member.plan_diagnostics().iter().filter(|diagnostic| !is_error(diagnostic)));
        }
        hook_output(&mut page, run, view.scope);
    } else if !page.0.iter().any(Entry::is_item) {
        page.gap();
        page.text(
            if view.filter.words().is_empty() || search.percent().is_none() {
                "No change matches."
            } else {
                "No match so far."
            },
            FAINT,
        );
    }
    page
}

fn troubles(page: &mut Page, run: &Run, scope: Scope) {
    if run.stale.is_empty() {
        page.failure(run, scope);
    } else {
        page.section("✗ This plan is out of date, and nothing was applied", ALARM);
        run.stale.iter().for_each(|reason| page.note(" ", PLAIN, reason));
    }
    for (index, member) in run.in_scope(scope) {
        page.problems(Some(index), member.plan_diagnostics().iter().filter(|diagnostic| is_error(diagnostic)));
        for check in member.plan.iter().flat_map(|plan| &plan.slice.failed_checks) {
            let title = vec![span("! ", CAUTION), span(format!("{}: {}", member.name(), check.address), STRONG)];
            page.heading(title.into(), "check failed".into(), Some(index));
            check.messages.iter().flat_map(|message| message.lines()).for_each(|line| page.note(" ", PLAIN, line));
        }
    }
    page.gap();
}

fn progress(page: &mut Page, run: &Run, scope: Scope, now: Timestamp) {
    let Phase::Planning(stage) = run.phase else { return };
    page.note(signs::spinner(now), FOCUS, signs::activity(stage));
    page.gap();
    let members = run.in_scope(scope).map(|(_, member)| member);
    let refreshes = members.clone().filter_map(|member| member.refreshed);
    let (done, total) = refreshes.fold((0, 0), |sum, (done, total)| (sum.0 + done, sum.1 + total));
    if total > 0 {
        page.note(" ", PLAIN, format!("{done} of {} refreshed", counted(total, "object")));
    }
    let busy: Vec<&str> = members.filter(|member| member.standing() == Standing::Planning).map(Member::name).collect();
    if !busy.is_empty() {
        page.hanging(styled(format!("  Waiting for {}", some_of(busy, 8)), FAINT), 2);
    }
}

fn all_members(page: &mut Page, run: &Run, view: &View, search: &Search) {
    let destructive = run.destructive.iter().map(|&at| &run.changes[at]);
    let destroyed: Vec<_> =
        destructive.filter(|change| !change.forecast && view.filter.admits(change, search)).collect();
    if !destroyed.is_empty() {
        let all = run.totals.delete + run.totals.replace;
        let shown = if destroyed.len() < all { format!(", {} shown", destroyed.len()) } else { String::new() };
        page.section(format!("Destroys {}{shown}", counted(all, "object")), ALARM);
        page.0.extend(destroyed.into_iter().map(|change| Entry::Change(change.clone(), Naming::WithMember)));
    }
    for (index, member) in run.members.iter().enumerate() {
        let changes = run.changes_in(Scope::Member(index)).iter();
        let mut others = changes
            .filter(|change| (change.forecast || !change.destroys()) && view.filter.admits(change, search))
            .peekable();
        let remarks = if view.filter.is_empty() { remarks(member) } else { Page::default() };
        if others.peek().is_some() || (is_unsettled(member) && view.filter.is_empty()) {
            page.heading(styled(member.name(), STRONG), signs::changes(member), Some(index));
            page.0.extend(remarks.0);
            page.0.extend(others.map(|change| Entry::Change(change.clone(), Naming::Bare)));
        }
    }
    let unchanged =
        run.members.iter().filter(|member| member.standing() == Standing::Unchanged && !is_unsettled(member));
    let unchanged: Vec<&str> = unchanged.map(Member::name).collect();
    if view.filter.is_empty() && !unchanged.is_empty() {
        page.gap();
        if unchanged.len() == run.members.len() {
            page.note("✓", GOOD, "No changes. Every member matches its configuration.");
        } else {
            page.text(format!("No changes in {}.", some_of(unchanged, 6)), FAINT);
        }
    }
}

/// Whether it may come to more than this plan shows.
fn is_unsettled(member: &Member) -> bool {
    let is_planned_again =
        member.plan.as_ref().is_some_and(|plan| plan.deferred.is_some() || plan.provisional.is_some());
    is_planned_again || !member.info.unresolved.is_empty()
}

/// How the member takes part in the round, where that is out of the ordinary.
fn remarks(member: &Member) -> Page {
    let mut page = Page::default();
    if let Some(deferral) = member.deferral() {
        let forecast = if signs::changes(member).width() > 0 { " This is a forecast." } else { "" };
        let join =
            if deferral.can_join { format!(" Press {} to let it in.", Action::LetIn.key()) } else { String::new() };
        page.note("»", LATER, format!("Waits for a later round: {}.{forecast}{join}", deferral.reason));
    }
    if let Some(reason) = member.plan.as_ref().and_then(|plan| plan.provisional.as_ref()) {
        page.note("»", LATER, format!("Will be planned again: {reason}."));
    }
    if let Some(reason) = member.plan.as_ref().map_or(&member.info.alone, |plan| &plan.alone) {
        page.note("·", FAINT, format!("Runs alone: {reason}."));
    }
    for read in &member.info.unresolved {
        page.note("?", CAUTION, format!("Unresolved read: {}", one_line(read)));
    }
    page
}

fn one_member(page: &mut Page, run: &Run, index: usize, view: &View, search: &Search) {
    let member = &run.members[index];
    page.0.extend(remarks(member).0);
    if let Some(plan) = member.plan.as_ref().filter(|plan| !plan.unknown_reads.is_empty()) {
        let reads = some_of(plan.unknown_reads.iter().map(ToString::to_string), 8);
        page.note("↑", LATER, format!("Unknown until apply: {reads}"));
    }
    page.gap();
    let changes = run.changes_in(view.scope);
    let mut part = Part::Resource;
    for change in changes.iter().filter(|change| view.filter.admits(change, search)) {
        let after_outputs = part == Part::Output;
        if std::mem::replace(&mut part, change.part) != part {
            let title = match part {
                Part::Resource => "Resources",
                Part::Invocation => "Actions",
                Part::Output => "Outputs",
                Part::Drift => "Changed outside the configuration",
            };
            if after_outputs {
                page.gap();
            }
            // An open resource ends in an empty row already.
            page.0.push(Entry::Heading(Box::new(Heading {
                title: styled(title, STRONG),
                aside: "".into(),
                member: None,
            })));
        }
        page.0.push(Entry::Change(change.clone(), Naming::Bare));
    }
    match member.standing() {
        _ if !changes.is_empty() => {}
        Standing::Unchanged => {
            page.text(format!("No changes. Press {} to browse its state.", Action::Browse.key()), FAINT);
        }
        Standing::Applied => page.text("Applied in an earlier round.", FAINT),
        Standing::Unplanned => page.text("Not planned in this round.", FAINT),
        _ => {}
    }
}

/// Before an apply, the only lines in the log are those of hooks.
fn hook_output(page: &mut Page, run: &Run, scope: Scope) {
    let wanted = |member: &Member| scope != Scope::All || member.standing() == Standing::Failed;
    for (index, member) in run.in_scope(scope).filter(|(_, member)| run.applying_since.is_none() && wanted(member)) {
        let numbers = member.log.numbers();
        if !numbers.is_empty() {
            page.heading(styled(format!("Hooks of {}", member.name()), STRONG), "".into(), Some(index));
        }
        for line in numbers.rev().take(HOOK_LINES).rev().filter_map(|number| member.log.get(number)) {
            if let Said::Output { origin, line } = &line.said {
                page.hanging(join([styled(format!("  {origin} │ "), FAINT), styled(line, PLAIN)]), 4);
            }
        }
    }
}
