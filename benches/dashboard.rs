//! How quickly the dashboard starts, answers keys and takes in events: `cargo bench --bench dashboard`.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

#[allow(dead_code)]
#[path = "../tests/it/dashboard/pty.rs"]
mod pty;
#[allow(dead_code)]
#[path = "../tests/it/dashboard/replay.rs"]
mod replay;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use pty::Pty;
use ratatui::backend::{Backend, CrosstermBackend};
use replay::{Replay, change, estate, member, planned, share, stage};
use serde_json::json;
use tfcompose::{
    plan::{Action, Slice},
    run::{Event, Progress, Stage, Step},
};

const CHANGES_PER_MEMBER: usize = 100;
/// Moves, steps through destroys, filters, folds, searches addresses and values, and opens the graph and the approval.
const TOUR: &str = "jjjjj\rjjjj\x04\x04GgJJnnnnN.-\x1b\x1bffff\x1b/aws_instance.web 42\x7f\x7f\x7f7\rjjG-\x1b/m7g release 42\rjjG\x1b\x1bvjjll\x1bajG\x1b\x1b\x1b";

fn main() {
    start_and_idle();
    // Before the larger plans, whose memory the allocator would keep.
    events();
    for members in [500, 5_000] {
        keys(members);
    }
}

/// The real executable on an empty directory, so that no binary is needed.
fn start_and_idle() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tfcompose"));
    command.current_dir(dir.path());
    let start = || {
        let began = Instant::now();
        let mut pty = Pty::spawn(&command, 160, 50);
        pty.wait_for("q quit");
        (began.elapsed(), pty)
    };
    let mut times: Vec<Duration> = (0..21).map(|_| start().0).collect();
    times.sort();
    println!("start to first frame: median {:.1?}", times[times.len() / 2]);

    let mut pty = start().1;
    pty.wait_for("p plan again");
    std::thread::sleep(Duration::from_millis(500));
    let written = || pty.seen.0.lock().unwrap().bytes.len();
    let before = written();
    std::thread::sleep(Duration::from_secs(3));
    println!("idle for 3s: {} bytes drawn", written() - before);
    pty.press("q");
}

fn name(index: usize) -> String {
    format!("team-{}/stack-{index}", index % 25)
}

fn address(index: usize) -> String {
    format!("module.service_{}.aws_instance.web[{index}]", index % 7)
}

fn review(members: usize) -> Replay {
    let wave = members / 10;
    let info = |index: usize| {
        let upstream = index.checked_sub(wave).map(name);
        member(&name(index), 1 + index / wave, upstream.as_deref().as_slice())
    };
    let tags = |version| json!({"ami": version, "size": "m7g.large", "tags": {"team": "web", "release": version}});
    let values = json!({"before": tags("1"), "after": tags("2"), "after_unknown": {"id": true}});
    let action = |index| if index % 20 == 0 { Action::Replace } else { Action::Update };
    let resources = (0..CHANGES_PER_MEMBER).map(|index| change(action(index), &address(index), &values)).collect();
    let slice = Slice { resources, ..Slice::default() };
    let plan = planned(1, (0..members).map(|index| share(&name(index), slice.clone())).collect());

    let mut replay = Replay::new(160, 50);
    let began = Instant::now();
    replay.hear([estate((0..members).map(info).collect()), plan, stage(Stage::Review)]);
    println!("{} changes in {members} members: plan to frame {:.1?}", members * CHANGES_PER_MEMBER, began.elapsed());
    replay
}

/// From the key to the bytes that the terminal would be sent. Each key arrives just as a slice of the search begins,
/// and the next follows after 100 ms.
fn keys(members: usize) {
    let mut replay = review(members);
    let mut times = Vec::new();
    for key in TOUR.repeat(10).chars() {
        let previous = replay.buffer.clone();
        let began = Instant::now();
        if replay.dashboard.has_work() {
            replay.dashboard.work();
        }
        replay.tap(key);
        CrosstermBackend::new(Vec::new()).draw(previous.diff(&replay.buffer).into_iter()).unwrap();
        times.push(began.elapsed());
        while replay.dashboard.has_work() && began.elapsed() < Duration::from_millis(100) {
            replay.dashboard.work();
        }
        replay.frame();
    }
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    println!("  key to frame, {} keys: median {:.1?}, p99 {:.1?}, worst {:.1?}", times.len(), at(50), at(99), at(100));
    let began = Instant::now();
    replay.press("/7");
    println!("  searching every attribute: {:.1?}", began.elapsed());
}

/// With a key and its frame after every 3,000 events, which is 30 frames a second at 100,000 events.
fn events() {
    let mut replay = review(500);
    replay.press("ay").hear([stage(Stage::Apply)]);
    let event = |number: usize| {
        let (member, address) = (name(number / 3 % 500).as_str().into(), address(number / 1_500 % CHANGES_PER_MEMBER));
        match number % 3 {
            0 => Event::Operation { member, address, step: Step::Update, progress: Progress::Started },
            1 => Event::Log { member, origin: address, line: format!("line {number} of a provisioner's output") },
            _ => Event::Operation { member, address, step: Step::Update, progress: Progress::Done { id: None } },
        }
    };
    const BATCH: usize = 3_000;
    let mut sent = 0;
    for total in [BATCH * 100, BATCH * 1_000] {
        let (began, from) = (Instant::now(), sent);
        while sent < total {
            (sent..sent + BATCH).for_each(|number| replay.dashboard.on_event(event(number), replay.now));
            replay.tap(if (sent / BATCH).is_multiple_of(2) { 'j' } else { 'k' });
            sent += BATCH;
        }
        let rate = (sent - from) as f64 / began.elapsed().as_secs_f64();
        println!("  after {sent} apply events: {rate:.0} a second, {} MB resident", resident_megabytes());
    }
}

fn resident_megabytes() -> u64 {
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &std::process::id().to_string()]).output().unwrap();
    String::from_utf8_lossy(&ps.stdout).trim().parse::<u64>().unwrap() / 1024
}
