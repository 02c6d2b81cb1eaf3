//! What an earlier run left undone.

use super::{Frame, text_width};
use crate::{
    plan::text::one_line,
    ui::{
        panes::{Scene, draw_lines},
        text::{Styled, age, some_of, styled, wrap},
        theme::{DANGER, FAINT, STRONG},
    },
};

pub(super) fn draw(frame: Frame, scene: &Scene) {
    let mut lines = Vec::new();
    for run in &scene.run.unfinished {
        let origin = format!("Run {} by {}, started {} ago", run.run, run.who, age(run.started, scene.now));
        lines.extend([
            styled(one_line(&run.what), STRONG),
            styled(one_line(&origin), FAINT),
            format!("Members: {}", some_of(run.members.iter().map(|name| &**name), 12)).into(),
            Styled::default(),
        ]);
    }
    let promise = "Recovery waits for an apply that still runs, writes its states back and releases its locks. \
                   It changes no resource. A new plan follows.";
    lines.push(promise.into());
    let lines: Vec<Styled> = lines.into_iter().flat_map(|line| wrap(line, text_width(frame.screen), 0)).collect();
    let (area, buffer) = frame.open("An earlier run did not finish", DANGER, lines.len());
    draw_lines(lines, area, buffer);
}
