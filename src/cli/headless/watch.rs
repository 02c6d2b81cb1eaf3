//! Follows a run's events to its end: prints them, and asks what has to be asked.

use std::{
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{FutureExt, future::OptionFuture};
use serde_json::json;

use super::{
    activity::Activity,
    bars::Bars,
    narration,
    supervisor::{self, Line},
};
use crate::{
    cli::{
        console::{Console, Stream, in_foreground},
        exit::{self, Ended, Error},
        logging, render,
    },
    plan::Plan,
    run::{Approval, Command, Event, Options, Purpose, Report, Stage},
};

const FRAME: Duration = Duration::from_millis(200);
/// Well under the minute of silence after which some pipelines give a job up.
const REMIND_EVERY: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Text,
    Json,
}

pub struct Watched {
    pub report: Arc<Report>,
    /// Of the last round.
    pub plan: Option<Arc<Plan>>,
    pub ended: Ended,
}

/// Returns only when every state is written, whatever becomes of the output.
pub async fn watch(options: Options, purpose: Purpose, style: Style, console: &Console) -> Result<Watched, Error> {
    let _log = logging::start(&options.dir);
    let plans_to = match purpose {
        Purpose::Plan { .. } => None,
        // Whoever is asked must see the plan, wherever the data goes.
        Purpose::Apply(Approval::Ask) if style == Style::Json || !console.out.is_terminal() => Some(&console.err),
        _ => (style == Style::Text).then_some(&console.out),
    };
    let draws =
        style == Style::Text && console.err.is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
    let mut watcher = Watcher {
        console,
        style,
        plans_to,
        bars: draws.then(Bars::new),
        activity: Activity::new(),
        reminded: Instant::now(),
        plan: None,
        explained: Vec::new(),
        question: None,
    };
    let (line, settled) = supervisor::start(options, purpose).context("cannot listen for signals")?;
    let _ = AssertUnwindSafe(watcher.follow(line)).catch_unwind().await;
    watcher.clear();
    match settled.await {
        Ok(Ok(report)) => {
            logging::record(&report);
            let ended = exit::of_run(&report).map_err(|error| error.without_repeating(&watcher.explained));
            Ok(Watched { report, plan: watcher.plan.take(), ended })
        }
        _ => Err(Error::new("the run stopped on an internal error")
            .hint("`tfcompose recover` writes what was applied and releases the locks")),
    }
}

struct Watcher<'a> {
    console: &'a Console,
    style: Style,
    /// `None` where the caller prints the plan, or JSON carries it.
    plans_to: Option<&'a Stream>,
    bars: Option<Bars>,
    activity: Activity,
    reminded: Instant,
    plan: Option<Arc<Plan>>,
    /// The details of the diagnostics that were printed.
    explained: Vec<String>,
    question: Option<Question>,
}

struct Question {
    /// The answer that sends `then`.
    word: &'static str,
    then: Command,
    otherwise: Option<Command>,
    answer: Pin<Box<dyn Future<Output = Option<String>>>>,
}

impl Watcher<'_> {
    async fn follow(&mut self, mut line: Line) {
        let mut frames = tokio::time::interval(FRAME);
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        while !self.console.is_lost() {
            let answer = OptionFuture::from(self.question.as_mut().map(|question| question.answer.as_mut()));
            tokio::select! {
                () = line.hung_up.cancelled() => return,
                event = line.events.recv() => match event {
                    Some(event) => self.show(&event),
                    None => return,
                },
                Some(answer) = answer => {
                    if let Some(command) = self.answered(answer.as_deref()) {
                        let _ = line.commands.send(command);
                    }
                }
                _ = frames.tick() => self.pass_time(),
            }
        }
    }

    fn show(&mut self, event: &Event) {
        let repeats = self.activity.is_repeated_by(event);
        let took = self.activity.note(event);
        if self.style == Style::Json {
            render::json::event(event).into_iter().for_each(|line| self.console.out.json_line(line));
        } else if !(repeats || self.bars.is_some() && narration::is_routine(event))
            && let Some(text) = narration::narrate(event, took)
        {
            self.clear();
            self.console.err.print(&text);
        }
        match event {
            Event::Planned(plan) => self.planned(plan),
            Event::Diagnostic { diagnostic, .. } if self.style == Style::Text => {
                self.explained.push(diagnostic.detail.clone());
            }
            Event::Stage { stage: Stage::Review, .. } => {
                if let Some(approve) = self.plan.as_ref().map(|plan| Command::Approve(plan.digest.clone())) {
                    self.ask("\nType yes to apply this plan: ", "yes", approve, Some(Command::Quit));
                }
            }
            Event::Stage { stage: Stage::Stopping, .. } if !repeats => self.offer_force(),
            Event::Stage { .. } if !repeats => self.question = None,
            Event::Finished(_) if self.question.take().is_some() => self.console.err.line(""),
            _ => {}
        }
    }

    fn planned(&mut self, plan: &Arc<Plan>) {
        self.clear();
        self.plan = Some(plan.clone());
        if self.style == Style::Json && self.plans_to.is_none() {
            return;
        }
        for member in &plan.members {
            for diagnostic in &member.diagnostics {
                self.console.err.print(&render::plan::diagnostic(Some(&member.name), diagnostic));
                self.explained.push(diagnostic.detail.clone());
            }
        }
        self.console.err.line("");
        if let Some(stream) = self.plans_to {
            render::plan::text(plan, |text| stream.print(text));
            stream.print(&render::plan::digest(plan));
        }
    }

    fn offer_force(&mut self) {
        if self.console.is_interactive() && in_foreground() {
            self.clear();
            self.console.err.print(&narration::reminder(&self.activity));
            let warning = "To kill the apply instead, and lose track of what is in flight, type force and Enter.\n";
            self.ask(warning, "force", Command::Force, None);
        }
    }

    fn ask(&mut self, question: &str, word: &'static str, then: Command, otherwise: Option<Command>) {
        self.clear();
        self.question = Some(Question { word, then, otherwise, answer: Box::pin(self.console.ask(question)) });
    }

    fn answered(&mut self, answer: Option<&str>) -> Option<Command> {
        let question = self.question.take()?;
        if answer == Some(question.word) {
            return Some(question.then);
        }
        if answer.is_some() && self.activity.stage == Stage::Stopping {
            self.offer_force();
        }
        question.otherwise
    }

    fn pass_time(&mut self) {
        if self.activity.stage == Stage::Review {
            self.reminded = Instant::now();
        } else if let (Some(bars), None) = (&mut self.bars, &self.question) {
            bars.draw(&self.activity);
        } else if self.reminded.elapsed() >= REMIND_EVERY {
            self.reminded = Instant::now();
            if self.style == Style::Json {
                let fields = json!({"stage": self.activity.stage, "seconds": self.activity.in_stage().as_secs()});
                self.console.out.json_line(render::json::line("heartbeat", fields));
            } else {
                self.console.err.print(&narration::reminder(&self.activity));
            }
        }
    }

    fn clear(&mut self) {
        self.bars.iter_mut().for_each(Bars::clear);
    }
}
