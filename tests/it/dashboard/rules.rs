//! What keys may and may not send to the engine.

use std::time::Instant;

use crossterm::event::{Event as Input, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::{Color, Modifier},
};
use serde_json::json;
use tfcompose::{
    plan::{Action, Mode, ResourceChange, Slice},
    run::{Command, Event, LockView, Options, Stage, StateView, Together, Variable},
    ui::{Effect, Palette},
};

use super::{
    replay::{Replay, change, estate, key, member, planned, share, stage},
    screens, shop,
};

impl Replay {
    fn commands(&mut self) -> Vec<Command> {
        let sent = |effect| if let Effect::Send(command) = effect { Some(command) } else { None };
        self.dashboard.take_effects().into_iter().filter_map(sent).collect()
    }

    fn new_options(&mut self) -> Options {
        match self.commands().as_slice() {
            [Command::Plan(options)] => Options::clone(options),
            other => panic!("{other:?}"),
        }
    }

    /// As keys that were read at that time, with no frame between them.
    fn typed_at(&mut self, keys: &str, at: Instant) -> &mut Self {
        keys.chars().for_each(|c| self.dashboard.on_input(key(c), at, self.now));
        self.frame();
        self
    }

    fn click(&mut self, column: u16, row: u16) -> &mut Self {
        let mouse =
            MouseEvent { kind: MouseEventKind::Down(MouseButton::Left), column, row, modifiers: KeyModifiers::NONE };
        self.dashboard.on_input(Input::Mouse(mouse), Instant::now(), self.now);
        self.frame();
        self
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.text().contains(text), "no {text:?} in:\n{}", self.text());
        self
    }

    fn offers_approval(&self) -> bool {
        self.text().contains("a approve")
    }
}

fn in_review() -> Replay {
    let mut replay = Replay::new(100, 28);
    replay.hear(shop::review());
    replay
}

#[test]
fn approval_names_the_plan_on_screen_and_is_sent_once() {
    let mut replay = in_review();
    assert!(replay.press("a\r \x19").commands().is_empty());
    std::assert_matches!(&*replay.press("yay").commands(), [Command::Approve(digest)] if digest.short() == "9f3c2a11");
    assert!(!replay.offers_approval());
}

#[test]
fn keys_read_before_the_plan_or_the_dialog_was_drawn_do_not_approve() {
    let mut replay = Replay::new(100, 28);
    let before_the_plan = Instant::now();
    assert!(replay.hear(shop::review()).typed_at("a", before_the_plan).press("y").commands().is_empty());

    let before_the_dialog = Instant::now();
    replay.typed_at("ay", before_the_dialog).typed_at("y", before_the_dialog).shows("Apply this plan?");
    replay.dashboard.on_input(Input::Paste("y".to_owned()), Instant::now(), replay.now);
    assert!(replay.commands().is_empty());
}

#[test]
fn a_dialog_that_cannot_be_seen_or_is_out_of_date_does_not_approve() {
    assert!(Replay::new(30, 5).hear(shop::review()).press("ay").commands().is_empty());
    let mut replay = in_review();
    replay.press("a").hear([planned(2, shop::shares()), Event::Stage { round: 2, stage: Stage::Review }]);
    assert!(replay.press("y").commands().is_empty());
}

#[test]
fn approval_is_offered_exactly_when_it_can_be_given() {
    let mut replay = Replay::new(40, 12);
    assert!(!replay.hear(shop::opening()).hear([planned(1, shop::shares())]).offers_approval());
    assert!(replay.hear([stage(Stage::Review)]).offers_approval());
    assert!(!replay.press("nx").offers_approval(), "a mark that the plan does not reflect");
    assert!(replay.press("x").offers_approval());
    assert!(replay.hear([shop::held("dns", "1", "ci")]).offers_approval(), "a deferred member is not locked");
    assert!(!replay.hear([shop::held("app", "1", "ci")]).offers_approval());
    assert!(replay.press("ay").commands().is_empty());
}

#[test]
fn the_approval_says_what_calls_for_care() {
    let mut shares = shop::shares();
    shares[0].provisional = Some("one of its reads is unresolved".to_owned());
    shares[5].deferred = None;
    let old = ResourceChange { deposed: Some("f00d".to_owned()), ..change(Action::Delete, "a.old", &json!({})) };
    let invocations = vec![change(Action::Invoke, "action.a.restart", &json!({}))];
    shares[1] = share("network", Slice { resources: vec![old], invocations, ..Slice::default() });
    let options = Options { refresh: false, together: Together::All, ..Options::new("/shop".into()) };
    let mut replay = Replay::new(100, 40);
    replay.hear([Event::Started(Box::new(options))]).hear(shop::opening());
    replay.hear([Event::Lock { member: "app".into(), lock: LockView::NotConfigured }]);
    replay.hear([planned(1, shares), stage(Stage::Review)]).shows("Will be planned again: one of its reads");
    assert!(!replay.text().contains("No changes in iam"));
    replay.press("a").shows("1 action to invoke").shows("network: a.old (deposed f00d)");
    replay.shows("Will be planned again: iam").shows("A check fails in: cluster").shows("Not refreshed");
    replay.shows("No lock is configured for: app").shows("upstream has succeeded: database, app, dns");
}

#[test]
fn the_approval_scrolls_through_every_address_in_full() {
    let address = |n: usize| format!("module.{}.module.n{n}x.{}", "a".repeat(20), "b".repeat(30 * (n % 4)));
    let resources = (0..30).map(|n| change(Action::Delete, &address(n), &json!({}))).collect();
    let mut replay = Replay::new(80, 24);
    replay.hear(shop::opening());
    replay.hear([planned(1, vec![share("app", Slice { resources, ..Slice::default() })]), stage(Stage::Review)]);
    let pages: String = format!("a{}", "\x04".repeat(9)).chars().map(|c| replay.press(&c.to_string()).text()).collect();
    let in_dialog = pages.lines().filter_map(|line| line.split('┃').find(|part| part.chars().count() == 74));
    let listed = in_dialog.collect::<String>().replace("destroy", "").replace(' ', "");
    assert_eq!((0..30).find(|&n| !listed.contains(&address(n))), None, "{pages}");
    replay.shows("to 30 of 30");
}

#[test]
fn read_only_sends_nothing_that_changes_anything() {
    let mut replay = Replay::with(100, 28, true, Palette::Ansi);
    assert!(!replay.hear(shop::review()).offers_approval());
    let unfinished = screens::unfinished(&replay);
    assert!(replay.press("ay").hear([shop::held("app", "1", "ci"), unfinished]).press("uyRyWF").commands().is_empty());
}

#[test]
fn a_release_takes_the_name_and_frees_only_the_lock_that_was_shown() {
    let mut replay = in_review();
    replay.hear([shop::held("app", "first", "ci\x1b]0;owned\x07\u{202e}")]).press("uy\r").shows("does not match");
    assert!(replay.commands().is_empty() && !replay.text().contains(['\x1b', '\u{202e}']));
    replay.hear([shop::held("app", "second", "someone else")]).press("\x7fapp\r");
    assert!(
        matches!(&*replay.commands(), [Command::Release { member, lock }] if &**member == "app" && lock == "first")
    );
}

#[test]
fn hammering_ctrl_c_interrupts_once_and_forcing_is_typed_out() {
    let mut replay = in_review();
    shop::apply_halfway(&mut replay);
    replay.commands();
    replay.press("F\x03\x03").hear([stage(Stage::Stopping)]).press("\x03\x03F\x03y\r");
    std::assert_matches!(&*replay.commands(), [Command::Interrupt]);
    std::assert_matches!(&*replay.press("\x7fforce\r").commands(), [Command::Force]);
}

#[test]
fn a_failed_write_can_be_retried_at_once() {
    let mut replay = in_review();
    shop::apply_halfway(&mut replay);
    replay.commands();
    let at = |seconds| replay.now + jiff::SignedDuration::from_secs(seconds);
    let retrying =
        StateView::Retrying { error: "token expired".to_owned(), attempt: 2, next: at(8), gives_up: at(200) };
    replay.hear([stage(Stage::Write), shop::state("network", retrying)]).shows("W retry now");
    replay.press("3").shows("token expired").shows("in 8s");
    std::assert_matches!(&*replay.press("W").commands(), [Command::RetryWrites]);
}

#[test]
fn a_recovery_that_was_asked_for_is_not_offered_again() {
    let mut replay = in_review();
    replay.hear([shop::finished("unwritten", None, &[])]);
    std::assert_matches!(&*replay.press("Ry").commands(), [Command::Recover]);
    let unfinished = screens::unfinished(&replay);
    assert!(!replay.hear(shop::opening()).hear([unfinished, stage(Stage::Recover)]).text().contains("y recover"));
}

#[test]
fn options_are_edited_and_planned_with() {
    let marked = in_review().press("ntJxp").new_options();
    assert_eq!((&*marked.targets[0].member, &*marked.targets[0].address), ("database", "aws_db_instance.main"));
    assert_eq!(marked.excludes[0].address, "aws_db_subnet_group.private");

    assert!(in_review().press("i").new_options().together.includes(&"dns".into()));
    assert!(in_review().press("jjjd").new_options().selection.dropped.contains("cluster"));
    assert_eq!(in_review().press("m*j \r").new_options().selection.patterns, ["network"]);
    let switched = in_review().press("P j j \r").new_options();
    assert_eq!((switched.mode, switched.refresh), (Mode::RefreshOnly, false));
}

#[test]
fn variables_are_typed_out_of_sight() {
    let mut replay = Replay::new(100, 28);
    replay.hear(shop::opening()).hear([screens::missing_variables()]).press("qa-hunter2");
    assert!(!replay.text().contains("hunter2"));
    assert!(replay.press("\x13").shows("Every variable needs a value").commands().is_empty());
    let values = replay.press("[\r\"a\"]\x13").new_options().variables;
    let texts: Vec<_> =
        values.iter().map(|value| if let Variable::Value { text, .. } = value { text } else { "" }).collect();
    assert_eq!(texts, ["qa-hunter2", "[\n\"a\"]"]);
    assert!(!replay.press("P").shows("database:password").text().contains("hunter2"));
}

#[test]
fn one_key_steps_through_everything_that_is_destroyed() {
    let mut replay = in_review();
    for (keys, member) in [("n", "database"), ("n", "app"), ("n", "dns"), ("n", "database"), ("N", "dns")] {
        replay.press(keys).shows(&format!("Plan: {member}"));
    }
}

#[test]
fn a_value_is_traced_upstream_and_an_output_to_its_readers() {
    let mut replay = in_review();
    replay.press("nJw").shows("Plan: network").press("w").shows("only readers of network.subnet_ids");
    assert!(!replay.shows("aws_db_subnet_group.private").text().contains("aws_db_instance"));
    replay.press("\x1b\x1b").shows("Plan: database").shows(">▾ + aws_db_subnet_group.private");
}

#[test]
fn a_search_finds_attributes_and_never_what_is_masked() {
    in_review().press("/大阪").shows("aws_eks_node_group.batch").shows("tags.名前 = \"東京\" → \"大阪\"").shows("1/1");
    in_review().press("/DATABASE 5432").shows("aws_db_instance.main").shows("port = 5432").shows("1/1");
    in_review().press("/password").shows("password = (sensitive)");
    for hidden in ["/old-secret", "/new-sec", "/password secret", "/app 5432"] {
        in_review().press(hidden).shows("No change matches.");
    }
    let mut alone = Replay::new(100, 28);
    alone
        .hear([estate(vec![member("database", 1, &[])]), planned(1, shop::shares())])
        .press("/5432")
        .shows("port = 5432");
    let mut replay = in_review();
    replay.press("jb").hear([Event::Stored { member: "iam".into(), stored: shop::stored() }]);
    assert!(!replay.press("/5432").shows("port = 5432").text().contains("db2.internal"));
}

#[test]
fn a_large_plan_is_searched_between_keys() {
    let numbered = |n| change(Action::Create, &format!("a.b[{n}]"), &json!({"after": {"name": format!("web-{n}z")}}));
    let slice = Slice { resources: (0..20_000).map(numbered).collect(), ..Slice::default() };
    let mut replay = Replay::new(100, 28);
    replay.hear(shop::opening()).hear([planned(1, vec![share("app", slice)]), stage(Stage::Review)]);
    "/19999z".chars().for_each(|c| replay.tap(c));
    replay.shows("searching ").shows("No match so far.");
    assert!(!replay.press("\r").shows(">▸ + a.b[19999]").text().contains("searching"));
}

#[test]
fn a_copied_diff_is_masked() {
    let mut replay = in_review();
    replay.dashboard.take_effects();
    let effects = replay.press("ncC").dashboard.take_effects();
    let [Effect::Copy(address), Effect::Copy(diff)] = effects.as_slice() else { panic!("{effects:?}") };
    assert_eq!(address, "aws_db_instance.main");
    assert!(diff.contains("\"15.6\" -> \"16.3\"") && !diff.contains("secret"), "{diff}");
}

#[test]
fn names_and_lock_ids_act_on_neither_the_screen_nor_the_clipboard() {
    const NAME: &str = "a\u{202e}pp";
    let mut replay = Replay::new(100, 28);
    replay.hear([estate(vec![member(NAME, 1, &[])]), shop::held(NAME, "1\x1b[201~\ndate\n", "ci")]);
    assert!(!replay.shows("app").text().contains('\u{202e}'));
    std::assert_matches!(&*replay.press("3c").dashboard.take_effects(), [Effect::Copy(id)] if id == "1 date ");
}

#[test]
fn a_click_selects_and_never_approves() {
    let mut replay = in_review();
    replay.click(5, 6).shows("Plan: database").press("a");
    (0..28).for_each(|row| _ = replay.click(70, row));
    assert!(replay.commands().is_empty());
}

#[test]
fn a_review_asks_for_no_further_frames() {
    assert!(Replay::new(100, 28).hear(shop::opening()).dashboard.next_change().is_some());
    assert_eq!(in_review().dashboard.next_change(), None);
}

#[test]
fn without_colour_the_cursor_still_shows() {
    let colours = |replay: &Replay| replay.buffer.content.iter().filter(|cell| cell.fg != Color::Reset).count();
    assert!(colours(&in_review()) > 0);
    let mut replay = Replay::with(100, 28, false, Palette::Colourless);
    assert_eq!(colours(replay.hear(shop::review())), 0);
    assert!(replay.buffer[(3, 2)].modifier.contains(Modifier::REVERSED));
}

#[test]
fn no_key_at_any_size_or_moment_panics() {
    let keys: Vec<char> =
        "jjjkkJKgGhl123[]zvHMnNe/fw-.bcCoayPmditxruRWF?*\r\r\t \x1b\x1b\x1b\x04\x15\x13界".chars().collect();
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut replay = Replay::new(100, 28);
        for _ in 0..150 {
            match random.u8(..40) {
                0..4 => replay.buffer = Buffer::empty(Rect::new(0, 0, random.u16(..110), random.u16(..30))),
                4..6 => replay.buffer = Buffer::empty(Rect::new(0, 0, random.u16(40..44), random.u16(12..14))),
                6..9 => _ = replay.hear(shop::review()),
                9 => shop::apply_halfway(&mut replay),
                10 => shop::apply_to_the_end(&mut replay),
                11 => {
                    _ = replay.hear([
                        shop::held("app", "1", "ci"),
                        Event::Stored { member: "app".into(), stored: shop::stored() },
                    ])
                }
                12 => _ = replay.hear([screens::missing_variables()]),
                13 => _ = replay.hear([estate(Vec::new())]),
                14..17 => _ = replay.click(random.u16(..110), random.u16(..30)),
                _ => _ = replay.press(&keys[random.usize(..keys.len())].to_string()),
            }
        }
        replay.buffer = Buffer::empty(Rect::new(0, 0, 100, 28));
        replay.press("\x1b").shows("q quit");
    }
}
