//! Who holds a member's lock, and what became of its state.

use jiff::Timestamp;

use super::{Page, path_text};
use crate::{
    backend::{Holder, Keeper},
    plan::text::one_line,
    run::{LockView, StateView},
    ui::{
        model::{Member, Run, Scope},
        signs,
        text::{age, elapsed, styled},
        theme::{ALARM, CAUTION, FAINT, STRONG},
    },
};

pub(super) fn page(run: &Run, scope: Scope, now: Timestamp) -> Page {
    let mut page = Page::default();
    for (index, member) in run.in_scope(scope).filter(|_| scope != Scope::All) {
        page.heading(styled("Lock", STRONG), signs::lock(member.lock.as_ref()), Some(index));
        match &member.lock {
            None => page.text("Not checked yet.", FAINT),
            Some(LockView::Free) => page.text("Nobody holds it. It is taken at approval.", FAINT),
            Some(LockView::NotConfigured) => {
                page.note("!", CAUTION, "Its backend has no lock configured, so nothing keeps two runs apart.");
            }
            Some(LockView::Unknown(why)) => page.note("?", CAUTION, one_line(why)),
            Some(LockView::Ours { .. }) => page.text("This run holds it.", FAINT),
            Some(LockView::Held(held)) => {
                holder_fields(&held.holder, now).into_iter().for_each(|(name, value)| page.field(name, value));
            }
        }
        if member.guards_kept_state() {
            page.note("!", ALARM, "It guards a state that was applied and is not written yet.");
        }
        page.heading(styled("State", STRONG), signs::state(member.state.as_ref()), Some(index));
        page.field("location", one_line(&member.info.location));
        page.field("directory", path_text(&member.info.dir));
        page.field("workspace", one_line(&member.info.workspace));
        write_trouble(&mut page, member);
        if let Some(StateView::Retrying { next, gives_up, .. }) = member.state {
            page.field("next try", format!("in {}", elapsed(now, next)));
            page.field("gives up", format!("in {}, and keeps the state", elapsed(now, gives_up)));
        }
    }
    page
}

pub fn holder_fields(holder: &Holder, now: Timestamp) -> Vec<(&'static str, String)> {
    let record = &holder.record;
    let since = record.created.map(|at| format!("{} ago, {}", age(at, now), at.strftime("%Y-%m-%d %H:%M UTC")));
    let keeper = match &holder.keeper {
        Keeper::Record => ("", String::new()),
        Keeper::Process { pid: Some(pid), command } => ("process", format!("{pid} {command}")),
        Keeper::Process { pid: None, command } => ("process", command.clone()),
        Keeper::Connection { pid, client } => ("client", format!("{client}, server process {pid}")),
    };
    let fields = [
        ("held by", record.who.clone()),
        ("since", since.unwrap_or_default()),
        ("operation", record.operation_name()),
        ("id", holder.id.clone()),
        ("info", record.info.clone()),
        keeper,
    ];
    // A record is anyone's text, of any length.
    let tamed = |value: &str| one_line(value).chars().take(160).collect();
    fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name, tamed(&value))).collect()
}

pub(super) fn write_trouble(page: &mut Page, member: &Member) {
    if let Some(StateView::Retrying { error, .. } | StateView::NotWritten { error, .. }) = &member.state {
        page.note("✗", ALARM, one_line(error));
    }
    if let Some(StateView::NotWritten { kept: Some(path), .. }) = &member.state {
        page.note("!", CAUTION, format!("Kept in {} until it is recovered.", path_text(path)));
    }
}
