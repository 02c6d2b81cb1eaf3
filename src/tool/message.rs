//! The lines of `-json` output that we act on. Their text is raw: it may hold secrets.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

#[derive(Debug)]
pub enum Message {
    Refreshed {
        address: String,
    },
    Drifted {
        address: String,
    },
    /// The action is in the binary's words: `create`, `replace`, `remove` and so on.
    Planned {
        address: String,
        action: String,
    },
    ChangedOutputs(Vec<String>),
    /// The action is `create`, `update`, `delete`, `read`, or `invoke` for a Terraform action.
    Operation {
        address: String,
        action: String,
        phase: Phase,
        id: Option<String>,
    },
    Output {
        address: String,
        line: String,
    },
    Diagnostic(RawDiagnostic),
    /// The totals, which an apply sends only when it has succeeded.
    Summary,
    /// The whole state, printed when it could be saved nowhere.
    State(Box<RawValue>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Start,
    Complete,
    Errored,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RawDiagnostic {
    pub severity: String,
    pub summary: String,
    pub detail: String,
    pub address: Option<String>,
    pub range: Option<Range>,
}

impl RawDiagnostic {
    pub fn error(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: "error".into(), summary: summary.into(), detail: detail.into(), ..Self::default() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// A provider planned otherwise once it knew a value.
    pub fn is_about_late_value(&self) -> bool {
        self.summary == "Provider produced inconsistent final plan"
    }

    /// A provider has no resource or data source of some type.
    pub fn is_about_unknown_type(&self) -> bool {
        matches!(self.summary.as_str(), "Invalid resource type" | "Invalid data source")
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Position {
    pub line: usize,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    hook: Option<Hook>,
    change: Option<Hook>,
    invocation: Option<Invocation>,
    outputs: Option<BTreeMap<String, OutputChange>>,
    diagnostic: Option<RawDiagnostic>,
    state: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Hook {
    resource: Option<Addressed>,
    /// A word for a resource, an object for a Terraform action.
    #[serde(default)]
    action: Value,
    id_value: Option<String>,
    #[serde(alias = "message")]
    output: Option<String>,
}

#[derive(Deserialize)]
struct Addressed {
    addr: String,
}

#[derive(Deserialize)]
struct Invocation {
    action_addr: Addressed,
}

#[derive(Deserialize)]
struct OutputChange {
    action: Option<String>,
}

impl Hook {
    fn address_and_action(&mut self) -> Option<(String, String)> {
        match self.resource.take() {
            Some(resource) => Some((resource.addr, self.action.as_str().unwrap_or_default().to_owned())),
            None => Some((self.action.get("addr")?.as_str()?.to_owned(), "invoke".to_owned())),
        }
    }
}

impl Message {
    /// None for a line of another type, or one that is not JSON.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line: Line = serde_json::from_slice(line).ok()?;
        match line.kind.as_str() {
            "diagnostic" => return line.diagnostic.map(Self::Diagnostic),
            "change_summary" => return Some(Self::Summary),
            "log" => return line.state.map(Self::State),
            "planned_action_invocation" => {
                return Some(Self::Planned { address: line.invocation?.action_addr.addr, action: "invoke".into() });
            }
            "outputs" => {
                let changes = |output: &OutputChange| output.action.as_deref().is_some_and(|action| action != "noop");
                let changed = line.outputs?.into_iter().filter(|(_, output)| changes(output));
                return Some(Self::ChangedOutputs(changed.map(|(name, _)| name).collect()));
            }
            _ => {}
        }
        let mut hook = line.hook.or(line.change)?;
        let (address, action) = hook.address_and_action()?;
        let phase = match line.kind.as_str() {
            "refresh_complete" => return Some(Self::Refreshed { address }),
            "resource_drift" => return Some(Self::Drifted { address }),
            "planned_change" => return Some(Self::Planned { address, action }),
            "provision_progress" | "action_progress" => return Some(Self::Output { address, line: hook.output? }),
            "apply_start" | "action_start" => Phase::Start,
            "apply_complete" | "action_complete" => Phase::Complete,
            "apply_errored" | "action_errored" => Phase::Errored,
            _ => return None,
        };
        Some(Self::Operation { address, action, phase, id: hook.id_value })
    }
}
