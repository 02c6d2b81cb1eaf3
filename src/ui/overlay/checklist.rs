//! Ticking what the next plan covers: its members, or its options.

use ratatui::layout::{Margin, Rect};

use super::{Frame, Reply, text_height};
use crate::{
    name::MemberName,
    plan::{Mode, text::one_line},
    run::{MemberAddress, Options, Overview, Selection, Together, Variable},
    ui::{
        keys::Action,
        panes::{Window, pointed},
        text::{shorten, some_of, span, spread, styled},
        theme::{FAINT, FOCUS, KEY, PLAIN},
    },
};

#[derive(PartialEq)]
enum Choice {
    Member(MemberName),
    Mode(Mode),
    SkipRefresh,
    AllTogether,
    // The rest are in force, and unticking takes them out.
    Together(MemberName),
    Dropped(MemberName),
    Target(MemberAddress),
    Exclude(MemberAddress),
    Replace(MemberAddress),
    Variable(Variable),
}

struct Item {
    choice: Choice,
    ticked: bool,
    label: String,
    aside: String,
}

pub struct Checklist {
    items: Vec<Item>,
    cursor: usize,
    window: Window,
}

impl Checklist {
    pub fn members(overview: &Overview) -> Self {
        Self::of(overview.members.iter().map(|member| {
            let reads = some_of(member.reads.iter().map(|name| &**name), 2);
            let aside = if reads.is_empty() { reads } else { format!("reads {reads}") };
            (Choice::Member(member.name.clone()), member.selected, member.name.to_string(), aside)
        }))
    }

    pub fn options(options: &Options) -> Self {
        let mode = |mode| (Choice::Mode(mode), options.mode == mode);
        let switches = [
            (mode(Mode::Destroy), "Destroy everything in these members", "--destroy"),
            (mode(Mode::RefreshOnly), "Only update the states to match what exists", "--refresh-only"),
            ((Choice::SkipRefresh, !options.refresh), "Skip the refresh", "--no-refresh"),
            (
                (Choice::AllTogether, options.together == Together::All),
                "Let in every reader that destroys",
                "--together",
            ),
        ];
        let mut items: Vec<_> =
            switches.map(|((choice, ticked), label, flag)| (choice, ticked, label.to_owned(), flag.to_owned())).into();
        let mut in_force =
            |choice, label: String, flag: &str| items.push((choice, true, one_line(&label), flag.to_owned()));
        if let Together::Members(members) = &options.together {
            members.iter().for_each(|name| in_force(Choice::Together(name.clone()), format!("Let in {name}"), ""));
        }
        for name in &options.selection.dropped {
            in_force(Choice::Dropped(name.clone()), format!("Drop {name} and its readers"), "");
        }
        let named = |mark: &MemberAddress| format!("{}:{}", mark.member, mark.address);
        options.targets.iter().for_each(|mark| in_force(Choice::Target(mark.clone()), named(mark), "--target"));
        options.excludes.iter().for_each(|mark| in_force(Choice::Exclude(mark.clone()), named(mark), "--exclude"));
        options.replaces.iter().for_each(|mark| in_force(Choice::Replace(mark.clone()), named(mark), "--replace"));
        for variable in &options.variables {
            // Never the value, which may be a secret.
            if let Variable::Value { member, name, .. } = variable {
                let owner = member.as_ref().map_or_default(|member| format!("{member}:"));
                in_force(Choice::Variable(variable.clone()), owner + name, "--var");
            }
        }
        Self::of(items.into_iter())
    }

    fn of(items: impl Iterator<Item = (Choice, bool, String, String)>) -> Self {
        let items = items.map(|(choice, ticked, label, aside)| Item { choice, ticked, label, aside }).collect();
        Self { items, cursor: 0, window: Window::default() }
    }

    pub(super) fn is_members(&self) -> bool {
        matches!(self.items.first(), Some(Item { choice: Choice::Member(_), .. }))
    }

    pub(super) fn act(&mut self, action: Action, options: &Options, screen: Rect) -> Reply {
        match action {
            Action::Move(motion) => self.cursor = motion.applied(self.cursor, text_height(screen), self.items.len()),
            Action::Toggle => self.toggle(),
            Action::ToggleAll => {
                let all = self.items.iter().all(|item| item.ticked);
                self.items.iter_mut().for_each(|item| item.ticked = !all);
            }
            Action::Accept if !self.is_members() => return Reply::Plan(Box::new(self.edited(options.clone()))),
            Action::Accept if self.ticked().next().is_some() => {
                return Reply::Plan(Box::new(self.selecting(options.clone())));
            }
            _ => {}
        }
        self.window.follow(self.cursor, text_height(screen), self.items.len());
        Reply::Stay
    }

    fn toggle(&mut self) {
        let Some(item) = self.items.get(self.cursor) else { return };
        let (ticked, is_mode) = (!item.ticked, matches!(item.choice, Choice::Mode(_)));
        for other in self.items.iter_mut().filter(|other| is_mode && matches!(other.choice, Choice::Mode(_))) {
            other.ticked = false;
        }
        self.items[self.cursor].ticked = ticked;
    }

    fn ticked(&self) -> impl Iterator<Item = &Choice> {
        self.items.iter().filter(|item| item.ticked).map(|item| &item.choice)
    }

    fn selecting(&self, mut options: Options) -> Options {
        let names =
            self.ticked().filter_map(|choice| if let Choice::Member(name) = choice { Some(name) } else { None });
        let names: Vec<&MemberName> = names.collect();
        options.selection = match names.len() == self.items.len() {
            true => Selection::default(),
            false => {
                let patterns = names.iter().map(|name| name.to_string()).collect();
                Selection { patterns, only: true, ..Selection::default() }
            }
        };
        for marks in [&mut options.targets, &mut options.excludes, &mut options.replaces] {
            marks.retain(|mark| names.contains(&&mark.member));
        }
        options
    }

    fn edited(&self, mut options: Options) -> Options {
        options.mode = Mode::Normal;
        for Item { choice, ticked, .. } in &self.items {
            match (choice, *ticked) {
                (Choice::Mode(mode), true) => options.mode = *mode,
                (Choice::SkipRefresh, _) => options.refresh = !ticked,
                (Choice::AllTogether, true) => options.together = Together::All,
                (Choice::AllTogether, false) if options.together == Together::All => {
                    options.together = Together::default()
                }
                (Choice::Together(name), false) => {
                    if let Together::Members(members) = &mut options.together {
                        members.remove(name);
                    }
                }
                (Choice::Dropped(name), false) => options.selection.dropped.retain(|other| other != name),
                (Choice::Target(mark), false) => options.targets.retain(|other| other != mark),
                (Choice::Exclude(mark), false) => options.excludes.retain(|other| other != mark),
                (Choice::Replace(mark), false) => options.replaces.retain(|other| other != mark),
                (Choice::Variable(variable), false) => options.variables.retain(|other| other != variable),
                _ => {}
            }
        }
        options
    }

    pub(super) fn draw(&self, frame: Frame) {
        let title = match self.is_members() {
            true => format!("Plan {} of {} members", self.ticked().count(), self.items.len()),
            false => "Options of the next plan".to_owned(),
        };
        let (area, buffer) = frame.open(title, FOCUS, self.items.len());
        let mut window = self.window;
        window.follow(self.cursor, area.height.into(), self.items.len());
        for ((index, item), row) in self.items.iter().enumerate().skip(window.first).zip(area.rows()) {
            let tick = if item.ticked { span("[x] ", KEY) } else { span("[ ] ", FAINT) };
            let aside = styled(shorten(&item.aside, usize::from(area.width) / 3), FAINT);
            let line = spread(vec![tick, span(&item.label, PLAIN)].into(), aside, area.width.into());
            pointed(line, index == self.cursor, true, row.outer(Margin::new(1, 0)), buffer);
        }
    }
}
