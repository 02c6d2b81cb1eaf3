//! The top line: the estate, how far the run has come, and its totals.

use ratatui::{buffer::Buffer, layout::Rect};

use super::{Scene, draw_lines, inset};
use crate::{
    plan::{
        Mode,
        text::{counted, one_line},
    },
    run::{Options, Outcome, Stage},
    ui::{
        model::{Phase, Run, Standing},
        signs,
        text::{Styled, elapsed, shorten, spaced, span, spread, styled},
        theme::{ALARM, FAINT, GOOD, KEY, LATER, PLAIN, STRONG},
    },
};

const STEPS: [&str; 4] = ["plan", "review", "apply", "write"];

/// `planned` are the options of the plan on screen.
pub fn draw(scene: &Scene, planned: &Options, read_only: bool, area: Rect, buffer: &mut Buffer) {
    let run = scene.run;
    let dir = run.overview.as_ref().map_or(&planned.dir, |overview| &overview.dir);
    let name = dir.file_name().map_or("tfcompose".into(), |name| one_line(&name.to_string_lossy()));
    let name = styled(shorten(&name, 20), STRONG);
    let badges = badges(run, planned, read_only);
    let width = usize::from(inset(area).width);
    let line = |steps: &[Styled]| spaced([name.clone()].iter().chain(steps).chain(&badges).cloned());
    let (steps, current) = steps(run);
    let mut totals = totals(scene);
    let mut left = line(&steps);
    if left.width() + totals.first().map_or(0, Styled::width) + 2 > width {
        left = line(&steps[current..=current]);
    }
    while !totals.is_empty() && left.width() + spaced(totals.clone()).width() + 2 > width {
        totals.pop();
    }
    draw_lines([spread(left, spaced(totals), width)], inset(area), buffer);
}

/// And which of them the run is at, or stopped at.
fn steps(run: &Run) -> (Vec<Styled>, usize) {
    let applied = run.applying_since.is_some();
    let (at, mark) = match &run.phase {
        Phase::Planning(_) => (0, None),
        Phase::Review => (1, None),
        Phase::Applying(Stage::Write) => (3, None),
        Phase::Applying(_) => (2, None),
        Phase::Finished(report) => match report.outcome {
            Outcome::Unwritten => (3, Some(span("✗", ALARM))),
            Outcome::Failed if run.plan.as_ref().is_some_and(|plan| plan.has_errors()) => (0, Some(span("✗", ALARM))),
            Outcome::Failed | Outcome::Interrupted => (if applied { 2 } else { 0 }, Some(span("✗", ALARM))),
            _ => (if applied { 3 } else { 0 }, Some(span("✓", GOOD))),
        },
    };
    // An apply that failed or was stopped still has its states written.
    let written_anyway = at == 2 && mark.is_some();
    let step = |(index, name): (usize, &str)| match &mark {
        _ if index < at || (index > at && written_anyway) => {
            vec![span(format!("{name} "), PLAIN), span("✓", GOOD)].into()
        }
        _ if index > at => styled(name, FAINT),
        Some(mark) => vec![span(format!("{name} "), STRONG), mark.clone()].into(),
        None => styled(format!("[{}]", name.to_uppercase()), KEY),
    };
    (STEPS.into_iter().enumerate().map(step).collect(), at)
}

fn badges(run: &Run, options: &Options, read_only: bool) -> Vec<Styled> {
    let mode = run.plan.as_ref().map_or(options.mode, |plan| plan.mode);
    let badges = [
        (mode == Mode::Destroy).then(|| styled("DESTROY", ALARM)),
        (mode == Mode::RefreshOnly).then(|| styled("refresh-only", LATER)),
        (run.has_rounds() && run.finished_at.is_none()).then(|| styled(format!("round {}", run.round), LATER)),
        (!options.refresh).then(|| styled("no-refresh", LATER)),
        (!options.targets.is_empty() || !options.excludes.is_empty()).then(|| styled("targeted", LATER)),
        read_only.then(|| styled("read-only", LATER)),
    ];
    badges.into_iter().flatten().collect()
}

/// The most telling first, since the last give way on a narrow screen.
fn totals(scene: &Scene) -> Vec<Styled> {
    let run = scene.run;
    let failed = run.members.iter().filter(|member| member.standing() == Standing::Failed).count();
    let failed = (failed > 0).then(|| styled(format!("{failed} failed"), ALARM));
    let digest = run.plan.as_ref().map(|plan| styled(format!("plan {}", plan.digest.short()), FAINT));
    let members = match run.overview.as_ref().map(|overview| overview.members.len()) {
        Some(all) if all > run.members.len() => Some(styled(format!("{} of {all} members", run.members.len()), LATER)),
        all => all.map(|all| styled(counted(all, "member"), PLAIN)),
    };
    let main = match run.phase {
        Phase::Planning(_) => elapsed(run.planning_since, scene.now).into(),
        Phase::Applying(_) | Phase::Finished(_) if run.applying_since.is_some() => {
            let (done, total) = run.progress();
            format!("{done}/{total} changes").into()
        }
        _ => signs::counts(run.totals),
    };
    [failed, Some(main).filter(|main| main.width() > 0), members, digest].into_iter().flatten().collect()
}
