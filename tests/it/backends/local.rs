use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::{Command, Stdio},
};

use tfcompose::backend::Keeper;

use super::{
    ours::{Ours, assert_has, spec, state},
    place::Place,
    stock::Stock,
};
use crate::support::{Estate, Ran, wait_until};

fn in_estate(estate: &Estate, workspace: &str) -> Ours {
    Ours::open(&spec(&Place::local(), &estate.root, workspace))
}

#[test]
fn reading_and_locking_leave_nothing_behind() {
    let estate = Estate::new(&[]);
    let ours = in_estate(&estate, "prod");
    assert!(ours.read().bytes.is_empty() && ours.holder().is_none());
    assert_eq!(fs::read_dir(&estate.root).unwrap().count(), 0);
    ours.lock();
    ours.unlock();
    assert_eq!(fs::read_dir(&estate.root).unwrap().count(), 0);
}

#[test]
fn a_write_is_private_in_place_and_backed_up_once_per_lock() {
    let estate = Estate::new(&[]);
    let (ours, file) = (in_estate(&estate, "default"), |name| fs::metadata(estate.root.join(name)).unwrap());
    ours.store(state(1000));
    let inode = file("terraform.tfstate").ino();
    ours.lock();
    ours.write(state(3), &ours.write(state(20000), &ours.read()).unwrap()).unwrap();
    ours.unlock();
    assert_eq!((estate.read("terraform.tfstate").into(), file("terraform.tfstate").ino()), (state(3), inode));
    assert_eq!(estate.read("terraform.tfstate.backup"), state(1000));
    for name in ["terraform.tfstate", "terraform.tfstate.backup"] {
        assert_eq!(file(name).permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_file_replaced_under_the_lock_is_not_written() {
    let estate = Estate::new(&[("terraform.tfstate", "{}"), ("other", "{}")]);
    let ours = in_estate(&estate, "default");
    ours.lock();
    let base = ours.read();
    fs::rename(estate.root.join("other"), estate.root.join("terraform.tfstate")).unwrap();
    assert_has(&ours.conflict(state(1), &base), "was replaced or removed");
}

#[test]
fn a_truncation_by_the_holder_is_not_taken_for_no_state() {
    let estate = Estate::new(&[("terraform.tfstate", ""), ("terraform.tfstate.backup", "{}")]);
    let writer = in_estate(&estate, "default");
    writer.lock();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| in_estate(&estate, "default").read());
        let whole = state(2);
        for length in [0, 10, whole.len()] {
            std::thread::sleep(std::time::Duration::from_millis(100));
            fs::write(estate.root.join("terraform.tfstate"), &whole[..length]).unwrap();
        }
        assert_eq!(reader.join().unwrap().bytes, whole);
    });
}

#[test]
fn the_holder_is_a_process_and_a_killed_one_holds_nothing() {
    let stock = Stock::init(&Place::local(), "tofu");
    let (ours, holding) = (stock.ours("default"), stock.hold());
    assert_eq!(ours.refused().keeper, Keeper::Process { pid: Some(holding.0.id()), command: "tofu apply".into() });
    assert!(ours.read().bytes.is_empty());
    drop(holding);
    assert_eq!(ours.holder(), None);

    ours.lock();
    let holder = stock.ours("default").holder().unwrap();
    std::assert_matches!(holder.keeper, Keeper::Process { pid, .. } if pid == Some(std::process::id()));
    assert_has(&ours.release(&holder).unwrap_err().to_string(), "this very process");
}

#[test]
fn a_holder_that_is_slow_to_finish_is_interrupted_only_once() {
    const SLOW_HOLDER: &str = "
import fcntl, os, signal, sys
signal.signal(signal.SIGINT, lambda *_: os.write(log, b'!'))
log = os.open('interrupts', os.O_WRONLY | os.O_CREAT)
fcntl.lockf(os.open('terraform.tfstate', os.O_RDWR), fcntl.LOCK_EX)
sys.stdin.read()
";
    let estate = Estate::new(&[("terraform.tfstate", "{}"), (".terraform.tfstate.lock.info", r#"{"ID":"slow"}"#)]);
    let mut command = Command::new("python3");
    let mut process =
        command.args(["-c", SLOW_HOLDER]).current_dir(&estate.root).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the lock", || in_estate(&estate, "default").holder().is_some());
    let shown = in_estate(&estate, "default").holder().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| in_estate(&estate, "default").release(&shown).unwrap());
            wait_until("the interrupt", || !estate.read("interrupts").is_empty());
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        process.wait().unwrap();
    });
    assert_eq!(estate.read("interrupts"), "!");
}

/// A limit on file size stands in for a full disk. It binds a whole process, so the test starts itself again.
#[test]
fn a_state_that_does_not_fit_leaves_the_old_one_whole() {
    const IS_LIMITED: &str = "TEST_FILE_SIZE_IS_LIMITED";
    if std::env::var_os(IS_LIMITED).is_none() {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap '' XFSZ; ulimit -f 16; exec "$0" a_state_that_does_not_fit"#]);
        let ran = Ran::of(limited.arg(std::env::current_exe().unwrap()).env(IS_LIMITED, "1"));
        return assert_has(&ran.exits(0).stdout, "1 passed");
    }
    for old in ["", r#"{"serial": 1}"#] {
        let estate = Estate::new(&[("terraform.tfstate", old)]);
        let ours = in_estate(&estate, "default");
        ours.lock();
        let error = ours.write(format!("{:?}", [0; 50_000]).into(), &ours.read()).unwrap_err();
        assert_has(&format!("{error:#}"), "File too large");
        assert_eq!(estate.read("terraform.tfstate"), old);
    }
}
