//! The one table behind dispatch, the footer, the help and `docs/keys.md`.

use std::fmt::{self, Write as _};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Down,
    Up,
    PageDown,
    PageUp,
    First,
    Last,
}

impl Motion {
    /// In rows. The ends are further than any list is long.
    pub fn distance(self, page: usize) -> isize {
        let page = page.saturating_sub(1).max(1).cast_signed();
        match self {
            Self::Down => 1,
            Self::Up => -1,
            Self::PageDown => page,
            Self::PageUp => -page,
            Self::First => isize::MIN,
            Self::Last => isize::MAX,
        }
    }

    pub fn applied(self, position: usize, page: usize, length: usize) -> usize {
        position.saturating_add_signed(self.distance(page)).min(length.saturating_sub(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Members,
    Detail,
    Locks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Move(Motion),
    Skip(Direction),
    Sideways(Direction),
    Focus(Pane),
    CyclePane(Direction),
    CycleTab(Direction),
    Open,
    Back,
    Zoom,
    Graph,
    HideUnchanged,
    Mouse,
    Help,
    Quit,
    Destructive(Direction),
    NextError,
    Search,
    Filter,
    FoldAll,
    ShowUnchanged,
    Trace,
    Browse,
    CopyAddress,
    CopyDiff,
    Edit,
    Approve,
    Plan,
    PlanOptions,
    ChooseMembers,
    Drop,
    LetIn,
    Target,
    Exclude,
    Replace,
    Interrupt,
    Force,
    Release,
    RefreshLocks,
    RetryWrites,
    Recover,
    Confirm,
    Toggle,
    ToggleAll,
    Accept,
    Submit,
    Field(Direction),
    Cancel,
}

impl Action {
    /// Whether `--read-only` removes it.
    pub fn changes_something(self) -> bool {
        matches!(self, Self::Approve | Self::Force | Self::Release | Self::RetryWrites | Self::Recover | Self::Edit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Moving,
    Reviewing,
    Running,
    Locks,
    General,
    Dialogs,
}

impl Group {
    pub const ALL: [Self; 6] =
        [Self::Reviewing, Self::Running, Self::Locks, Self::Moving, Self::General, Self::Dialogs];

    pub fn title(self) -> &'static str {
        match self {
            Self::Moving => "Move",
            Self::Reviewing => "Review",
            Self::Running => "Plan and apply",
            Self::Locks => "Locks and state",
            Self::General => "General",
            Self::Dialogs => "In dialogs",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Named(KeyCode, &'static str),
}

impl Key {
    fn matches(self, event: KeyEvent) -> bool {
        let (code, modifiers) = match self {
            Self::Char(c) => (KeyCode::Char(c), KeyModifiers::NONE),
            Self::Ctrl(c) => (KeyCode::Char(c), KeyModifiers::CONTROL),
            Self::Named(code, _) => (code, KeyModifiers::NONE),
        };
        event.code == code && event.modifiers - KeyModifiers::SHIFT == modifiers
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Char(c) => f.write_char(*c),
            Self::Ctrl(c) => write!(f, "ctrl-{c}"),
            Self::Named(_, name) => f.write_str(name),
        }
    }
}

pub struct Binding {
    pub keys: &'static [Key],
    pub action: Action,
    /// For the footer.
    pub label: &'static str,
    pub help: &'static str,
}

const fn bind(keys: &'static [Key], action: Action, label: &'static str, help: &'static str) -> Binding {
    Binding { keys, action, label, help }
}

const ENTER: Key = Key::Named(KeyCode::Enter, "enter");
const SPACE: Key = Key::Named(KeyCode::Char(' '), "space");
const ESC: Key = Key::Named(KeyCode::Esc, "esc");
const TAB: Key = Key::Named(KeyCode::Tab, "tab");
const BACK_TAB: Key = Key::Named(KeyCode::BackTab, "shift-tab");

#[rustfmt::skip]
impl Group {
    pub fn bindings(self) -> &'static [Binding] {
        use {Action::*, Direction::*, Key::{Char, Ctrl, Named}};
        match self {
            Self::Reviewing => const { &[
                bind(&[Char('n')], Destructive(Forward), "next destroy", "Next delete or replacement, in any member"),
                bind(&[Char('N')], Destructive(Backward), "previous destroy", "Previous delete or replacement"),
                bind(&[Char('e')], NextError, "next error", "Next member that failed"),
                bind(&[Char('/')], Search, "search", "Search addresses, attribute names and values"),
                bind(&[Char('f')], Filter, "filter", "Show one kind of change after another"),
                bind(&[Char('w')], Trace, "trace", "From a value to the upstream change behind it, or from an output to its readers"),
                bind(&[ENTER, SPACE], Open, "open", "Open the member, or fold the change"),
                bind(&[Char('-')], FoldAll, "fold all", "Fold or unfold every change"),
                bind(&[Char('.')], ShowUnchanged, "unchanged", "Show or fold unchanged attributes"),
                bind(&[Char('H')], HideUnchanged, "hide unchanged", "Hide or show members with no changes"),
                bind(&[Char('v')], Graph, "graph", "Show or hide the dependency graph"),
                bind(&[Char('b')], Browse, "browse", "Browse the member's stored resources and outputs"),
                bind(&[Char('c')], CopyAddress, "copy", "Copy the address, or the lock's id"),
                bind(&[Char('C')], CopyDiff, "copy diff", "Copy the diff or the error"),
                bind(&[Char('o')], Edit, "edit", "Open the source line in $EDITOR"),
            ] },
            Self::Running => const { &[
                bind(&[Char('a')], Approve, "approve", "Show what will be applied, and ask"),
                bind(&[Char('p')], Plan, "plan again", "Plan again, also to retry after a failure"),
                bind(&[Char('P')], PlanOptions, "options", "Destroy, refresh-only, no-refresh and other options"),
                bind(&[Char('m')], ChooseMembers, "members", "Choose the members to plan"),
                bind(&[Char('d')], Drop, "drop", "Plan without the member and its readers"),
                bind(&[Char('i')], LetIn, "let in", "Let a deferred member into this round"),
                bind(&[Char('t')], Target, "target", "Mark the resource as a target of the next plan"),
                bind(&[Char('x')], Exclude, "exclude", "Mark the resource to be left out of the next plan"),
                bind(&[Char('r')], Replace, "replace", "Mark the resource to be replaced by the next plan"),
                bind(&[Ctrl('c')], Interrupt, "stop and save state", "Stop an apply and save its states; otherwise quit"),
                bind(&[Char('F')], Force, "force", "Kill an apply that does not stop, after asking"),
            ] },
            Self::Locks => const { &[
                bind(&[Char('u')], Release, "unlock", "Release someone else's lock, after asking"),
                bind(&[Ctrl('r')], RefreshLocks, "check locks", "Check every lock now"),
                bind(&[Char('W')], RetryWrites, "retry now", "Retry failed state writes now"),
                bind(&[Char('R')], Recover, "recover", "Finish an interrupted run and write kept states"),
            ] },
            Self::Moving => const { &[
                bind(&[Char('j'), Named(KeyCode::Down, "↓")], Move(Motion::Down), "down", "Down"),
                bind(&[Char('k'), Named(KeyCode::Up, "↑")], Move(Motion::Up), "up", "Up; pauses the log"),
                bind(&[Char('J')], Skip(Forward), "next change", "Next change, or next member with changes"),
                bind(&[Char('K')], Skip(Backward), "previous change", "Previous change, or previous member with changes"),
                bind(&[Named(KeyCode::PageDown, "pgdn"), Ctrl('d')], Move(Motion::PageDown), "page down", "Down a page"),
                bind(&[Named(KeyCode::PageUp, "pgup"), Ctrl('u')], Move(Motion::PageUp), "page up", "Up a page"),
                bind(&[Char('g'), Named(KeyCode::Home, "home")], Move(Motion::First), "top", "To the top"),
                bind(&[Char('G'), Named(KeyCode::End, "end")], Move(Motion::Last), "follow", "To the bottom; follows the log"),
                bind(&[Char('h'), Named(KeyCode::Left, "←")], Sideways(Backward), "upstream", "To the members; in the graph, upstream"),
                bind(&[Char('l'), Named(KeyCode::Right, "→")], Sideways(Forward), "downstream", "To the detail; in the graph, downstream"),
                bind(&[TAB], CyclePane(Forward), "pane", "Next pane"),
                bind(&[BACK_TAB], CyclePane(Backward), "previous pane", "Previous pane"),
                bind(&[Char('1')], Focus(Pane::Members), "members", "The members"),
                bind(&[Char('2')], Focus(Pane::Detail), "detail", "The plan, log, result or stored state"),
                bind(&[Char('3')], Focus(Pane::Locks), "locks", "The locks and states"),
                bind(&[Char(']')], CycleTab(Forward), "tab", "Next of plan, log, result and state"),
                bind(&[Char('[')], CycleTab(Backward), "previous tab", "Previous of those"),
            ] },
            Self::General => const { &[
                bind(&[Char('z')], Zoom, "zoom", "Give the pane the whole screen"),
                bind(&[ESC], Back, "back", "Back out of a jump, search, zoom or error"),
                bind(&[Char('M')], Mouse, "mouse", "Turn the mouse on, or off to select text"),
                bind(&[Char('?')], Help, "help", "List the keys"),
                bind(&[Char('q')], Quit, "quit", "Quit; an apply finishes and is written first"),
            ] },
            Self::Dialogs => const { &[
                bind(&[Char('y')], Confirm, "yes", "Approve the plan, or start the recovery"),
                bind(&[SPACE], Toggle, "toggle", "Tick or untick a line"),
                bind(&[Char('*')], ToggleAll, "all or none", "Tick or untick every member"),
                bind(&[ENTER], Accept, "accept", "Accept what is typed or ticked; never approves"),
                bind(&[TAB], Field(Forward), "next", "Next variable"),
                bind(&[BACK_TAB], Field(Backward), "previous", "Previous variable"),
                bind(&[Ctrl('s')], Submit, "plan", "Plan with the variables as typed"),
                bind(&[ESC], Cancel, "cancel", "Close the dialog"),
            ] },
        }
    }
}

fn bindings() -> impl Iterator<Item = &'static Binding> {
    Group::ALL.into_iter().flat_map(Group::bindings)
}

/// The first action on this key that `wanted` accepts. Those of dialogs come last.
pub fn lookup(event: KeyEvent, wanted: impl Fn(Action) -> bool) -> Option<Action> {
    let on_key = bindings().filter(|binding| binding.keys.iter().any(|key| key.matches(event)));
    on_key.map(|binding| binding.action).find(|action| wanted(*action))
}

impl Action {
    fn binding(self) -> Option<&'static Binding> {
        bindings().find(|binding| binding.action == self)
    }

    pub fn key(self) -> String {
        self.binding().and_then(|binding| binding.keys.first()).map_or_default(Key::to_string)
    }

    pub fn label(self) -> &'static str {
        self.binding().map_or("", |binding| binding.label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings_outside_dialogs() {
        let groups = Group::ALL.into_iter().filter(|group| *group != Group::Dialogs);
        let mut keys: Vec<String> =
            groups.flat_map(Group::bindings).flat_map(|binding| binding.keys).map(Key::to_string).collect();
        keys.sort();
        assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None);
    }

    #[test]
    fn the_manual_lists_this_table() {
        let mut page =
            "# Keys\n\n`?` shows this list in the dashboard. `--read-only` removes the keys marked †.\n".to_owned();
        for group in Group::ALL {
            write!(page, "\n## {}\n\n| Key | Does |\n|---|---|\n", group.title()).unwrap();
            for binding in group.bindings() {
                let keys: Vec<String> = binding.keys.iter().map(|key| format!("`{key}`")).collect();
                let dagger = if binding.action.changes_something() { " †" } else { "" };
                writeln!(page, "| {} | {}{dagger} |", keys.join(" "), binding.help).unwrap();
            }
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/keys.md");
        if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
            std::fs::write(path, &page).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), page, "INSTA_UPDATE=always rewrites the page");
    }
}
