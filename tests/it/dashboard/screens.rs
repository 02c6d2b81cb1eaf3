//! What each screen looks like.

use tfcompose::run::{Event, MissingVariable, Unfinished};
use unicode_width::UnicodeWidthStr;

use super::{
    replay::{Replay, planned},
    shop,
};

impl Replay {
    pub fn text(&self) -> String {
        let mut text = String::new();
        for row in self.buffer.content.chunks(usize::from(self.buffer.area.width).max(1)) {
            let mut line = String::new();
            let mut x = 0;
            while let Some(cell) = row.get(x) {
                line += cell.symbol();
                x += cell.symbol().width().max(1);
            }
            text += line.trim_end();
            text.push('\n');
        }
        text
    }
}

/// The screen that `story` ends on, roomy and at the smallest size that is complete.
fn snapshot(name: &str, story: impl Fn(&mut Replay)) {
    let screens = [(100, 28), (80, 24)].map(|(width, height)| {
        let mut replay = Replay::new(width, height);
        story(&mut replay);
        replay.text()
    });
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, screens.join("\n"));
    });
}

fn reviewing(name: &str, keys: &str) {
    snapshot(name, |replay| {
        replay.hear(shop::review()).press(keys);
    });
}

#[test]
fn planning() {
    snapshot("planning", |replay| {
        replay.hear(shop::opening()).after(3).frame();
    });
}

#[test]
fn review() {
    reviewing("overview", "");
    reviewing("replacement", "n");
    reviewing("rare_changes", "jjj");
    reviewing("search", "/db 16");
    reviewing("graph", "jjjv");
    reviewing("approval", "na");
    reviewing("options", "nrP");
    reviewing("help", "?");
}

#[test]
fn a_member_fails_to_plan() {
    snapshot("failed_plan", |replay| {
        let mut shares = shop::shares();
        shares[2].slice = Default::default();
        shares[2]
            .diagnostics
            .push(shop::error("Unsupported argument", "An argument named \"sise\" is not expected here."));
        replay.hear(shop::opening()).hear([planned(1, shares), shop::finished("failed", Some("cluster"), &[])]);
    });
}

#[test]
fn a_held_lock() {
    for (name, keys) in [("held_lock", "3"), ("release", "uap")] {
        snapshot(name, |replay| {
            replay.hear(shop::review()).hear([shop::held("app", "7c1e04b2", "ci@runner-4")]).press(keys);
        });
    }
}

#[test]
fn apply() {
    snapshot("apply", |replay| shop::apply_halfway(replay.hear(shop::review())));
    for (name, keys) in [("result", ""), ("result_of_a_member", "jjjj")] {
        snapshot(name, |replay| {
            shop::apply_halfway(replay.hear(shop::review()));
            shop::apply_to_the_end(replay);
            replay.press(keys);
        });
    }
}

pub fn missing_variables() -> Event {
    let variable = |name: &str, kind: &str, sensitive| MissingVariable {
        member: "database".into(),
        name: name.to_owned(),
        description: "For the administrator.".to_owned(),
        declared_type: Some(kind.to_owned()),
        expression: kind != "string",
        sensitive,
    };
    Event::MissingVariables(vec![variable("password", "string", true), variable("zones", "list(string)", false)])
}

pub fn unfinished(replay: &Replay) -> Event {
    Event::Unfinished(vec![Unfinished {
        run: "20260302-1350".to_owned(),
        started: replay.now - jiff::SignedDuration::from_mins(12),
        who: "tester@laptop".to_owned(),
        members: vec!["network".into(), "database".into()],
        what: "It was killed during the apply.".to_owned(),
    }])
}

#[test]
fn questions_before_a_plan() {
    snapshot("variables", |replay| {
        replay.hear(shop::opening()).hear([missing_variables(), shop::finished("failed", None, &[])]).press("hunter2");
    });
    snapshot("recovery", |replay| {
        let unfinished = unfinished(replay);
        replay.hear(shop::opening()).hear([unfinished]);
    });
}

#[test]
fn small_terminals() {
    let screens = [(48, 14, ""), (48, 14, "n"), (40, 12, "a"), (30, 5, "")]
        .map(|(width, height, keys)| Replay::new(width, height).hear(shop::review()).press(keys).text());
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("small", screens.join("\n"));
    });
}
