//! What an apply's events say has happened, read from its log whether or not we saw it run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use serde_json::value::RawValue;

use crate::{
    estate::MemberId,
    run::{Step, Tally},
    tool::{Message, Phase},
};

pub const EVENTS: &str = "apply.jsonl";
pub const STDERR: &str = "apply.stderr";

#[derive(Default)]
pub struct Activity {
    pub members: BTreeMap<MemberId, MemberActivity>,
    /// The binary reported success.
    pub succeeded: bool,
    /// It reported errors, which it does only after saving its last state.
    pub diagnosed: bool,
    /// The state that it printed because it could save it nowhere.
    pub dump: Option<Box<RawValue>>,
}

#[derive(Default)]
pub struct MemberActivity {
    /// Addresses at which an operation began.
    pub touched: BTreeSet<String>,
    pub failed: bool,
    /// A create or an update began, which waits for the member's upstreams.
    pub has_built: bool,
    pub done: Tally,
    /// With the id, where the event had one.
    pub created: BTreeMap<String, Option<String>>,
    pub creating: BTreeSet<String>,
}

pub fn step(action: &str) -> Option<Step> {
    Some(match action {
        "create" => Step::Create,
        "update" => Step::Update,
        "delete" => Step::Delete,
        "read" => Step::Read,
        "invoke" => Step::Invoke,
        _ => return None,
    })
}

impl MemberActivity {
    pub fn record(&mut self, address: &str, step: Step, phase: Phase, id: Option<&str>) {
        match phase {
            Phase::Start if step == Step::Read => {}
            Phase::Start => drop(self.touched.insert(address.into())),
            Phase::Complete => self.done.record(step),
            Phase::Errored => self.failed = true,
        }
        self.has_built |= matches!(step, Step::Create | Step::Update);
        if step == Step::Create {
            if phase == Phase::Start {
                self.creating.insert(address.into());
            } else if self.creating.remove(address) && phase == Phase::Complete {
                self.created.insert(address.into(), id.map(str::to_owned));
            }
        }
    }
}

impl Activity {
    /// Notes what is about the apply as a whole, and hands the rest back.
    pub fn overall(&mut self, message: Message) -> Option<Message> {
        match message {
            Message::Summary => self.succeeded = true,
            Message::State(state) => self.dump = Some(state),
            other => {
                self.diagnosed |= matches!(&other, Message::Diagnostic(diagnostic) if diagnostic.is_error());
                return Some(other);
            }
        }
        None
    }
}

/// Follows a file that another process is writing.
pub struct Tail {
    file: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Tail {
    pub fn new(path: &Path) -> Self {
        Self { file: File::open(path).ok().map(|file| BufReader::with_capacity(1 << 16, file)), line: Vec::new() }
    }
}

/// Ends at the last whole line, and goes on from there when asked again.
impl Iterator for Tail {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        loop {
            self.file.as_mut()?.read_until(b'\n', &mut self.line).ok()?;
            if !self.line.ends_with(b"\n") {
                return None;
            }
            let message = Message::parse(&self.line);
            self.line.clear();
            if message.is_some() {
                return message;
            }
        }
    }
}
