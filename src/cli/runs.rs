//! `runs`: the history of the estate's runs on this machine.

use jiff::Timestamp;
use serde_json::json;

use super::{
    args::{self, Global},
    console::Console,
    exit::{Ended, Error, Exit},
    render::{self, names, table, word},
};
use crate::{
    plan::text::one_line,
    run::{self, MemberOutcome, Report},
};

pub fn print(args: args::Runs, global: &Global, console: &Console) -> Ended {
    let estate = global.options()?.dir;
    let reports = run::history(&estate)?;
    match (args.id, args.json) {
        (Some(id), true) => console.out.json(json!(find(&reports, &id)?)),
        (Some(id), false) => {
            let report = find(&reports, &id)?;
            let failure = report.failure.clone().map(|failure| Error::from(failure).text());
            console.out.print(&(heading(report) + &render::summary(report, &estate) + &failure.unwrap_or_default()));
        }
        (None, true) => console.out.json(json!({"runs": reports})),
        (None, false) if reports.is_empty() => console.err.line("No runs yet."),
        (None, false) => {
            console
                .out
                .print(&table(["RUN", "STARTED", "WHO", "OUTCOME", "APPROVED", "WHAT"], reports.iter().map(row)));
        }
    }
    Ok(Exit::Done)
}

fn find<'r>(reports: &'r [Report], id: &str) -> Result<&'r Report, Error> {
    let exact = reports.iter().find(|report| report.run == id);
    let similar: Vec<_> = reports.iter().filter(|report| report.run.starts_with(id)).collect();
    match (exact, similar.as_slice()) {
        (Some(report), _) | (None, &[report]) => Ok(report),
        (None, []) => Err(Error::new(format!("there is no run {id}")).hint("`tfcompose runs` lists them")),
        (None, several) => Err(Error::new(format!("{} runs start with {id}", several.len()))),
    }
}

fn row(report: &Report) -> [String; 6] {
    let digests: Vec<_> = report.approvals.iter().map(|approval| approval.digest.short()).collect();
    let touched = report
        .members
        .iter()
        .filter(|member| !matches!(member.status, MemberOutcome::NoChanges | MemberOutcome::NotStarted))
        .map(|member| member.name.to_string());
    let mut what: Vec<_> =
        touched.chain(report.releases.iter().map(|release| format!("unlocked {}", release.member))).collect();
    if let Some(failure) = report.failure.as_ref().filter(|_| what.is_empty()) {
        what.push(
            failure.to_string().lines().next().unwrap_or_default().trim_end_matches(':').chars().take(60).collect(),
        );
    }
    if what.len() > 4 {
        let more = what.drain(3..).count();
        what.push(format!("{more} more"));
    }
    [report.run.clone(), time(report.started), report.who.clone(), word(report.outcome), names(&digests), names(&what)]
}

fn heading(report: &Report) -> String {
    let (started, finished) = (time(report.started), time(report.finished));
    let run = format!("Run {} by {}, {started} to {finished}: {}", report.run, report.who, word(report.outcome));
    let approvals = report.approvals.iter().map(|approval| {
        format!("Round {} approved by {} at {}: {}", approval.round, approval.who, time(approval.at), approval.digest)
    });
    let releases = report.releases.iter().map(|release| {
        format!(
            "Released lock {} of {}, held by {}, at {}",
            release.lock,
            release.member,
            release.holder,
            time(release.at)
        )
    });
    [run].into_iter().chain(approvals).chain(releases).map(|line| one_line(&line) + "\n").collect()
}

fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}
