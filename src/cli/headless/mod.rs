//! `plan`, `apply` and `recover`: a run watched from a shell or a pipeline.

mod activity;
mod bars;
mod narration;
mod supervisor;
mod watch;

use std::path::Path;

use self::watch::{Style, Watched, watch};
use super::{
    args::{self, Global},
    console::Console,
    exit::{Ended, Error, Exit},
    options::{absolute, file_to_write},
    render::{self, command_line, json, markdown},
};
use crate::{
    plan::text::one_line,
    run::{Approval, Options, Outcome, Purpose, Report, StateFate},
};

pub async fn plan(args: args::Plan, global: &Global, console: &Console) -> Ended {
    let options = args.run.options(global)?;
    let estate = options.dir.clone();
    let purpose = Purpose::Plan {
        out: args.out.as_deref().map(file_to_write).transpose()?,
        plan_json: args.plan_json.as_deref().map(absolute).transpose()?,
    };
    let Watched { report, plan, ended } = watch(options, purpose, Style::Text, console).await?;
    let Some(plan) = plan.filter(|_| report.outcome != Outcome::Interrupted) else {
        match &ended {
            Err(error) if args.markdown => console.out.print(&markdown::failure(&error.text())),
            Err(_) => {}
            Ok(_) => console.err.print(&render::summary(&report, &estate)),
        }
        return ended;
    };
    match &ended {
        Err(error) if args.json => {
            let withdrawn = serde_json::json!({"digest": null});
            console.out.json(json::merged(json::merged(json::plan(&plan), withdrawn), error.json()));
        }
        Ok(_) if args.json => console.out.json(json::plan(&plan)),
        // A plan that a hook refused must not read as one that can be approved.
        Err(error) if args.markdown && !plan.has_errors() => console.out.print(&markdown::failure(&error.text())),
        _ if args.markdown => {
            let comment = markdown::plan(&plan);
            if comment.len() > markdown::LIMIT {
                console.err.line("warning: the deletes and replacements alone are too long for a GitHub comment");
            }
            console.out.print(&comment);
        }
        _ => render::plan::text(&plan, |text| console.out.print(text)),
    }
    if ended? != Exit::Done {
        return Ok(report.outcome.into());
    }
    if !args.json && !args.markdown {
        console.out.print(&render::plan::digest(&plan));
    }
    if let Some(file) = args.out.map(|file| absolute(&file)).transpose()? {
        let apply = command_line(&estate, &["apply", &file.to_string_lossy()]);
        console.err.line(&format!("Saved. To apply exactly this plan, run `{apply}`."));
    }
    let changes = plan.members.iter().any(|member| member.slice.has_changes(plan.mode));
    Ok(if args.detailed_exitcode && changes { Exit::ChangesRemain } else { Exit::Done })
}

pub async fn apply(mut args: args::Apply, global: &Global, console: &Console) -> Ended {
    let names = &mut args.run.choice.members;
    let saved = match names.as_slice() {
        [file] if Path::new(file).is_file() => names.pop(),
        _ => None,
    };
    let approval = match (saved, args.digest) {
        (Some(_), Some(_)) => return Err(Error::new("give either a saved plan or --digest, not both")),
        (Some(file), None) => Approval::Saved(absolute(Path::new(&file))?),
        (None, Some(digest)) => Approval::Digest(digest),
        (None, None) if args.auto_approve => Approval::EveryRound,
        (None, None) if console.is_interactive() => Approval::Ask,
        (None, None) => {
            let no_file =
                if let [name] = names.as_slice() { format!(" ({name} is not a file)") } else { String::new() };
            return Err(Error::new("apply needs an approval, and there is no terminal to ask on")
                .hint(format!("pass --digest, --auto-approve or a saved plan{no_file}")));
        }
    };
    let options = match approval {
        Approval::Saved(_) => args.run.options_for_saved_plan(global)?,
        _ => args.run.options(global)?,
    };
    carry_out(options, Purpose::Apply(approval), args.json, console).await
}

pub async fn recover(args: args::Recover, global: &Global, console: &Console) -> Ended {
    let purpose = Purpose::Recover { discard: args.discard.iter().map(|name| name.as_str().into()).collect() };
    let options = Options { variables: args.variables.0, ..global.options()? };
    carry_out(args.ending.apply_to(options)?, purpose, args.json, console).await
}

async fn carry_out(options: Options, purpose: Purpose, json: bool, console: &Console) -> Ended {
    let estate = options.dir.clone();
    let recovers = matches!(purpose, Purpose::Recover { .. });
    let Watched { report, ended, .. } =
        watch(options, purpose, if json { Style::Json } else { Style::Text }, console).await?;
    if !json {
        console.out.print(&outputs(&report));
    }
    let untouched =
        report.members.iter().all(|member| member.state == StateFate::Unchanged && member.to_import.is_empty());
    if recovers && untouched && report.outcome == Outcome::Done {
        console.err.line("Every state is written. Nothing is left to recover.");
    } else {
        console.err.print(&render::summary(&report, &estate));
    }
    ended
}

/// The outputs of the members that were written.
fn outputs(report: &Report) -> String {
    let written = report.members.iter().filter(|member| member.state == StateFate::Written);
    let lines: String = written
        .flat_map(|member| member.outputs.iter().map(|(name, value)| format!("  {}.{name} = {value}", member.name)))
        .map(|line| one_line(&line) + "\n")
        .collect();
    if lines.is_empty() { lines } else { format!("\nOutputs:\n{lines}") }
}
