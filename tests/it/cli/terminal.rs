//! The headless commands with someone at the terminal.

use super::{pair, signals::gated};
use crate::{
    dashboard::pty::Pty,
    support::{Estate, TFCOMPOSE, wait_until},
};

const QUESTION: &str = "Type yes to apply this plan:";

fn run(estate: &Estate, args: &[&str]) -> Pty {
    Pty::spawn(&estate.command(TFCOMPOSE, "", args), 120, 50)
}

#[test]
fn apply_asks_and_takes_only_a_yes_typed_after_the_question() {
    let estate = pair();
    run(&estate, &["apply"])
        .press("yes\n")
        .wait_for(QUESTION)
        .press("y\n")
        .ends_with(1)
        .wait_for("Nothing was applied");
    run(&estate, &["apply"]).wait_for(QUESTION).press("\x03").ends_with(130);
    assert_eq!(estate.states(), ["", ""]);
    run(&estate, &["apply"]).wait_for("2 to add").wait_for(QUESTION).press("yes\n").ends_with(0).wait_for("2 added");
}

#[test]
fn bars_show_what_is_in_flight_and_leave_with_the_run() {
    let estate = gated();
    let mut pty = run(&estate, &["apply", "--auto-approve"]);
    pty.wait_for("] 1/2").wait_for("s terraform_data.gate");
    estate.write("app/go", "");
    let screen = pty.ends_with(0).screen();
    assert!(screen.contains("app: applied") && !screen.contains("[="), "{screen}");
}

#[test]
fn unlock_takes_the_member_s_name() {
    let estate = gated();
    let mut holder = run(&estate, &["apply", "--auto-approve"]);
    holder.wait_for("s terraform_data.gate");
    let question = "Type the member's name";
    run(&estate, &["unlock", "app"]).wait_for(question).press("yes\n").ends_with(1).wait_for("nothing was released");
    run(&estate, &["unlock", "app"]).wait_for("still running").wait_for(question).press("app\n").ends_with(0);
    holder.ends_with(130);
}

#[test]
fn forcing_has_to_be_typed() {
    let estate = pair();
    // A binary that does not stop when asked, which the real one cannot be made to show.
    let deaf = "#!/bin/sh\nif [ \"$1\" = apply ]; then trap '' INT; touch @ROOT@/started; exec sleep 120; fi\nexec tofu \"$@\"\n";
    estate.write("../home/tofu", deaf);
    estate.shell("chmod +x ~/tofu");
    let mut pty = run(&estate, &["apply", "--auto-approve", "--binary", &estate.beside("tofu")]);
    wait_until("the apply", || estate.root.join("started").exists());
    pty.press("\x03").wait_for("type force").press("\x03\x03yes\n");
    pty.wait_until("a second offer", |seen| seen.emulator.screen().contents().matches("type force").count() == 2);
    assert!(pty.child.try_wait().unwrap().is_none());
    pty.press("force\n").ends_with(130);
}
