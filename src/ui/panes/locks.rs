//! Each member's lock and state, one to a row.

use ratatui::buffer::Buffer;

use super::{Panel, Scene, Window, inset, members::name_width, pointed};
use crate::{
    run::StateView,
    ui::{
        model::Scope,
        signs,
        text::{fit, gap, join, shorten, styled},
        theme::{ALARM, PLAIN},
    },
};

pub fn draw(window: Window, panel: Panel, scene: &Scene, buffer: &mut Buffer) {
    let members = &scene.run.members;
    let held = members.iter().filter(|member| member.held_lock().is_some()).count();
    let unwritten = members.iter().filter(|member| matches!(member.state, Some(StateView::NotWritten { .. }))).count();
    let troubles = [(held, "held"), (unwritten, "not written")].into_iter().filter(|(count, _)| *count > 0);
    let foot = troubles.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ");
    let focused = panel.focused;
    let inner = panel.titled("3 Locks and state").foot(styled(foot, ALARM)).draw(buffer);
    let width = usize::from(inset(inner).width);
    let names = name_width(scene.run).min(width.saturating_sub(20).max(6));
    for ((index, member), area) in members.iter().enumerate().skip(window.first).zip(inner.rows()) {
        let lock = signs::lock(member.lock.as_ref());
        let rest = match member.held_lock() {
            Some(held) => styled(signs::holder(&held.holder, scene.now), PLAIN),
            None => signs::state(member.state.as_ref()),
        };
        let name = fit(styled(shorten(member.name(), names), PLAIN), names + 2);
        let line = join([name, fit(lock.clone(), lock.width().max(6)), gap(1).into(), rest]);
        pointed(fit(line, width), scene.scope == Scope::Member(index), focused, area, buffer);
    }
}
