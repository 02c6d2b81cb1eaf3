//! The plan document, and events as JSON lines.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::tally;
use crate::{
    cli::locks::lock_json,
    plan::{MemberPlan, Plan, ResourceChange},
    run::{Event, Refusal},
};

/// Has no attribute values: `--plan-json` has those.
pub fn plan(plan: &Plan) -> Value {
    json!({
        "digest": (!plan.has_errors()).then_some(&plan.digest),
        "round": plan.round,
        "mode": plan.mode,
        "has_changes": plan.has_changes(),
        "members": plan.members.iter().map(member).collect::<Value>(),
    })
}

fn member(member: &MemberPlan) -> Value {
    let slice = &member.slice;
    let (tally, counts) = (tally(&slice.resources), slice.counts());
    let outputs = slice.outputs.iter().map(|output| {
        json!({
            "name": output.name,
            "action": output.action,
            "unknown": output.unknown,
            "sensitive": output.sensitive,
            "read_by": output.read_by,
        })
    });
    let checks = slice.failed_checks.iter().map(|check| json!({"address": check.address, "messages": check.messages}));
    json!({
        "name": member.name,
        "add": tally.add,
        "change": tally.change,
        "destroy": tally.destroy,
        "import": counts.import,
        "move": counts.moved,
        "forget": counts.forget,
        "unknown_reads": member.unknown_reads.iter().map(ToString::to_string).collect::<Value>(),
        "deferred": member.deferred.as_ref().map(|deferral| &deferral.reason),
        "alone": member.alone,
        "provisional": member.provisional,
        "resources": slice.resources.iter().chain(&slice.invocations).map(resource).collect::<Value>(),
        "drift": slice.drift.iter().map(resource).collect::<Value>(),
        "outputs": outputs.collect::<Value>(),
        "failed_checks": checks.collect::<Value>(),
        "diagnostics": lenient(&member.diagnostics),
    })
}

fn resource(change: &ResourceChange) -> Value {
    json!({
        "address": change.address,
        "action": change.action,
        "cause": change.cause,
        "deposed": change.deposed,
        "moved_from": change.moved_from,
        "importing": change.importing,
    })
}

/// `None` for what only the dashboard asks for.
pub fn event(event: &Event) -> Option<Value> {
    Some(match event {
        Event::Estate(overview) => line("estate", lenient(overview)),
        Event::Unfinished(runs) => line("unfinished", json!({"runs": runs})),
        Event::Stage { round, stage } => line("stage", json!({"round": round, "stage": stage})),
        Event::MissingVariables(variables) => line("missing-variables", json!({"variables": variables})),
        Event::Status { member, status } => line("status", merged(json!({"member": member}), json!(status))),
        Event::Refreshed { member, done, total } => {
            line("refreshed", json!({"member": member, "done": done, "total": total}))
        }
        Event::Planned(planned) => line("plan", plan(planned)),
        Event::Refused(Refusal::Stale(changes)) => line("refused", json!({"stale": changes})),
        Event::Refused(Refusal::Locked { member, .. }) => line("refused", json!({"locked": member})),
        Event::Operation { member, address, step, progress } => {
            line("operation", merged(json!({"member": member, "address": address, "step": step}), json!(progress)))
        }
        Event::Log { member, origin, line: text } => {
            line("log", json!({"member": member, "origin": origin, "line": text}))
        }
        Event::Diagnostic { member, diagnostic } => {
            line("diagnostic", merged(json!({"member": member}), lenient(diagnostic)))
        }
        Event::Lock { member, lock } => line("lock", lock_json("member", member, lock)),
        Event::State { member, state } => line("state", merged(json!({"member": member}), lenient(state))),
        Event::Notice { kind, text } => line("notice", json!({"kind": kind, "text": text})),
        Event::Finished(report) => line("finished", json!({"report": lenient(report)})),
        Event::Started(_) | Event::Applied { .. } | Event::Stored { .. } => return None,
    })
}

pub fn line(kind: &str, fields: Value) -> Value {
    merged(fields, json!({"type": kind, "time": Timestamp::now()}))
}

pub fn merged(mut document: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (document.as_object_mut(), more) {
        fields.extend(more);
    }
    document
}

/// A path that is not UTF-8 cannot be written as JSON, and is no reason to stop watching an apply.
fn lenient(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_else(|error| json!({"error": error.to_string()}))
}
