//! What an apply came to, and what a state holds.

use std::collections::HashMap;

use super::{Entry, Object, ObjectKind, Page, View, lock};
use crate::{
    run::{Status, StoredView},
    ui::{
        keys::Action,
        model::{Applied, Part, Run, Scope, Search, Standing},
        signs,
        text::{Styled, gap, join, styled},
        theme::{ALARM, CAUTION, FAINT, PLAIN, STRONG},
    },
};

pub(super) fn page(run: &Run, scope: Scope) -> Page {
    let mut page = Page::default();
    page.failure(run, scope);
    let Some(since) = run.applying_since else {
        page.text("Nothing has been applied yet.", FAINT);
        return page;
    };
    page.problems(None, &run.diagnostics);
    for (index, member) in run.in_scope(scope) {
        page.problems(Some(index), &member.diagnostics);
    }
    leftovers(&mut page, run, scope);
    for (index, member) in run.in_scope(scope) {
        let standing = member.standing();
        if scope == Scope::All && standing == Standing::Unchanged && !member.has_write_trouble() {
            continue;
        }
        let title = join([styled(member.name(), STRONG), gap(2).into(), signs::standing(standing, since).both()]);
        page.heading(title, signs::state(member.state.as_ref()), Some(index));
        if let Some(Status::NotStarted { because }) = &member.status {
            page.note(" ", PLAIN, because);
        }
        lock::write_trouble(&mut page, member);
        if let Some(latest) = member.applied.last() {
            outputs(&mut page, index, &latest.stored, |_, _| true);
        }
        if scope != Scope::All {
            resolved(&mut page, index, &member.applied);
        }
    }
    page
}

/// Objects that need the operator's hand.
fn leftovers(page: &mut Page, run: &Run, scope: Scope) {
    for (index, report) in run.member_reports(scope) {
        if !report.to_import.is_empty() {
            page.heading(
                styled(format!("{}: in no state, so import them", report.name), ALARM),
                "".into(),
                Some(index),
            );
        }
        for orphan in &report.to_import {
            let id = orphan.id.as_deref().unwrap_or("(its creation had begun; it may exist)");
            page.note("!", ALARM, format!("{}  {id}", orphan.address));
        }
        if !report.tainted.is_empty() {
            let title = format!("{}: tainted, so the next plan replaces them", report.name);
            page.heading(styled(title, STRONG), "".into(), Some(index));
        }
        report.tainted.iter().for_each(|address| page.note("!", CAUTION, address));
    }
}

fn outputs(page: &mut Page, member: usize, stored: &StoredView, wanted: impl Fn(usize, &str) -> bool) {
    for (_, (name, values)) in stored.outputs.iter().enumerate().filter(|(at, (name, _))| wanted(*at, name)) {
        let object = Object { member, address: name.clone(), kind: ObjectKind::Output, values: values.clone() };
        page.0.push(Entry::Object(Box::new(object)));
    }
}

fn resolved(page: &mut Page, member: usize, rounds: &[Applied]) {
    let mut objects = Vec::new();
    for Applied { changes, stored } in rounds {
        let by_address: HashMap<&str, _> = stored.resources.iter().map(|object| (&*object.address, object)).collect();
        for change in changes.iter().filter(|change| change.part == Part::Resource) {
            if let Some(object) = by_address.get(change.address()) {
                let kind = ObjectKind::Applied(change.clone());
                objects.push(Object { member, address: object.address.clone(), kind, values: object.values.clone() });
            }
        }
    }
    if !objects.is_empty() {
        page.section("Values that were unknown at plan", STRONG);
        page.0.extend(objects.into_iter().map(|object| Entry::Object(Box::new(object))));
    }
}

pub(super) fn stored_page(run: &Run, view: &View, search: &Search) -> Page {
    let mut page = Page::default();
    let Scope::Member(member) = view.scope else {
        page.text("Select a member to browse its state.", FAINT);
        return page;
    };
    let Some(stored) = &run.members[member].stored else {
        page.text(format!("Waiting for its state. Press {} to ask again.", Action::Browse.key()), FAINT);
        return page;
    };
    let Some(serial) = stored.serial else {
        page.text("It has no state yet.", FAINT);
        return page;
    };
    page.heading(styled("Resources", STRONG), styled(format!("serial {serial}"), FAINT), None);
    let found = |at, name: &str| view.filter.words().is_empty() || search.finds(at, &name.to_lowercase());
    for (_, object) in stored.resources.iter().enumerate().filter(|(at, object)| found(*at, &object.address)) {
        let kind = ObjectKind::Resource { tainted: object.tainted };
        let object = Object { member, address: object.address.clone(), kind, values: object.values.clone() };
        page.0.push(Entry::Object(Box::new(object)));
    }
    if !stored.outputs.is_empty() {
        page.heading(styled("Outputs", STRONG), Styled::default(), None);
        outputs(&mut page, member, stored, |at, name| found(stored.resources.len() + at, name));
    }
    page
}
