//! Progress bars under the lines that a run prints on a terminal.

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{
    activity::{Activity, Member, since},
    narration::doing,
};
use crate::{cli::render::elapsed, plan::text::one_line, run::Status};

const MOST_MEMBERS: usize = 12;

pub struct Bars {
    all: MultiProgress,
    rows: Vec<ProgressBar>,
    with_total: ProgressStyle,
    without_total: ProgressStyle,
}

impl Bars {
    pub fn new() -> Self {
        let style =
            |template| ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        Self {
            all: MultiProgress::new(),
            rows: Vec::new(),
            with_total: style("{prefix:24!} [{bar:20}] {pos}/{len}  {wide_msg}"),
            without_total: style("{prefix:24!} {wide_msg}"),
        }
    }

    /// A bar for each member at work, and one for the whole stage.
    pub fn draw(&mut self, activity: &Activity) {
        let at_work = activity
            .members
            .iter()
            .filter(|(_, member)| member.status == Some(Status::Applying) || !member.work.is_idle());
        let members = at_work.take(MOST_MEMBERS).map(|(name, Member { work, .. })| {
            let now = work.oldest().map(|(flight, others)| {
                let more = if others > 0 { format!(" and {others} more") } else { String::new() };
                format!("{} {}{more}", elapsed(since(flight.since)), flight.address)
            });
            (one_line(name), (work.done, work.total), now.unwrap_or_default())
        });
        let overall = (doing(activity.stage).to_owned(), activity.progress(), elapsed(activity.in_stage()));
        let rows: Vec<_> = members.chain([overall]).collect();
        self.keep(rows.len());
        self.rows.resize_with(rows.len(), || self.all.add(ProgressBar::no_length()));
        for (bar, (label, (done, total), message)) in self.rows.iter().zip(rows) {
            bar.set_style(if total > 0 { &self.with_total } else { &self.without_total }.clone());
            bar.update(|state| {
                state.set_len(total as u64);
                state.set_pos(done as u64);
            });
            bar.set_prefix(label);
            bar.set_message(one_line(&message));
        }
    }

    /// Makes way for other output, until the next `draw`.
    pub fn clear(&mut self) {
        if !self.rows.is_empty() {
            self.keep(0);
            let _ = self.all.clear();
        }
    }

    fn keep(&mut self, rows: usize) {
        for bar in self.rows.drain(rows.min(self.rows.len())..) {
            self.all.remove(&bar);
        }
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.clear();
    }
}
