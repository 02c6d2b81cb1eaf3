//! The events of a run on a made-up estate, with every kind of change in it.

use std::sync::Arc;

use serde_json::{Value, json, value::to_raw_value};
use tfcompose::{
    backend::{Holder, Keeper, LockRecord},
    plan::{
        Action, Deferral, Diagnostic, FailedCheck, MemberPlan, OutputChange, OutputRef, ResourceChange, Secrets,
        Severity, Slice, SourceLine, Values,
    },
    run::{Event, HeldLock, LockView, Progress, Stage, StateView, Status, Step, StoredObject, StoredView},
};

use super::replay::{Replay, change, estate, member, planned, share, stage};

const NAMES: [&str; 6] = ["iam", "network", "cluster", "database", "app", "dns"];

pub fn opening() -> Vec<Event> {
    let mut events = vec![estate(vec![
        member("iam", 1, &[]),
        member("network", 1, &[]),
        member("cluster", 2, &["iam", "network"]),
        member("database", 2, &["network"]),
        member("app", 3, &["cluster", "database", "iam"]),
        member("dns", 4, &["app"]),
    ])];
    for (serial, name) in (41..).zip(NAMES) {
        events.push(Event::Lock { member: name.into(), lock: LockView::Free });
        events.push(state(name, StateView::Pulled { serial: Some(serial) }));
    }
    events.extend([stage(Stage::Plan), status("network", Status::Planning)]);
    events.push(Event::Refreshed { member: "network".into(), done: 3, total: 12 });
    events
}

pub fn review() -> Vec<Event> {
    [opening(), vec![planned(1, shares()), stage(Stage::Review)]].concat()
}

pub fn shares() -> Vec<MemberPlan> {
    let subnets = OutputRef { member: "network".into(), output: "subnet_ids".to_owned() };
    let create = |address, after: Value| {
        change(Action::Create, address, &json!({"after": after, "after_unknown": {"id": true}}))
    };
    let network = Slice {
        resources: vec![create("aws_subnet.private[2]", json!({"cidr_block": "10.20.3.0/24"}))],
        outputs: vec![OutputChange {
            name: subnets.output.clone(),
            action: Action::Update,
            unknown: true,
            sensitive: false,
            read_by: vec!["database".into()],
            source: None,
            values: Values::from_change(&json!({"before": "subnet-1", "after_unknown": true}), &Secrets::default()),
        }],
        ..Slice::default()
    };
    let instance = json!({
        "before": {"engine_version": "15.6", "storage_encrypted": false, "password": "old-secret", "port": 5432, "endpoint": "db.internal"},
        "after": {"engine_version": "16.3", "storage_encrypted": true, "password": "new-secret", "port": 5432},
        "after_unknown": {"endpoint": true},
        "before_sensitive": {"password": true},
        "after_sensitive": {"password": true},
        "replace_paths": [["storage_encrypted"]],
    });
    let group = json!({"after": {"name": "db-private"}, "after_unknown": {"subnet_ids": true}});
    let database = Slice {
        resources: vec![
            ResourceChange {
                reads: vec![("subnet_ids".to_owned(), subnets.clone())],
                ..change(Action::Create, "aws_db_subnet_group.private", &group)
            },
            ResourceChange {
                source: Some(source("database/main.tf")),
                ..change(Action::Replace, "aws_db_instance.main", &instance)
            },
        ],
        ..Slice::default()
    };
    let resized =
        json!({"before": {"size": 3, "tags": {"名前": "東京"}}, "after": {"size": 5, "tags": {"名前": "大阪"}}});
    let cluster = Slice {
        resources: vec![
            ResourceChange {
                importing: Some("ng-0a1b".to_owned()),
                ..change(Action::Update, "aws_eks_node_group.batch", &resized)
            },
            ResourceChange {
                moved_from: Some("aws_eks_addon.old".to_owned()),
                ..change(Action::Move, "aws_eks_addon.dns", &json!({}))
            },
            change(Action::Forget, "aws_eks_addon.legacy", &json!({})),
        ],
        drift: vec![change(
            Action::Update,
            "aws_eks_cluster.main",
            &json!({"before": {"logs": true}, "after": {"logs": false}}),
        )],
        failed_checks: vec![FailedCheck {
            address: "check.health".to_owned(),
            messages: vec!["The API answers 503.".to_owned()],
        }],
        ..Slice::default()
    };
    let worker = change(
        Action::Delete,
        "module.workers.aws_ecs_service.legacy_queue_consumer[\"eu-west-1\"]",
        &json!({"before": {"name": "legacy"}}),
    );
    let app = Slice {
        resources: vec![ResourceChange { cause: Some("no longer in the configuration".to_owned()), ..worker }],
        ..Slice::default()
    };
    let dns =
        Slice { resources: vec![change(Action::Replace, "aws_route53_record.www", &json!({}))], ..Slice::default() };
    let deferred = Deferral { reason: "it replaces something while app changes".to_owned(), can_join: true };
    vec![
        share("iam", Slice::default()),
        share("network", network),
        share("cluster", cluster),
        MemberPlan { unknown_reads: vec![subnets], ..share("database", database) },
        share("app", app),
        MemberPlan { deferred: Some(deferred), ..share("dns", dns) },
    ]
}

fn source(file: &str) -> SourceLine {
    SourceLine { file: file.into(), line: 12 }
}

pub fn error(summary: &str, detail: &str) -> Diagnostic {
    let (summary, detail) = (summary.to_owned(), detail.to_owned());
    Diagnostic { severity: Severity::Error, summary, detail, address: None, source: Some(source("cluster/main.tf")) }
}

pub fn status(member: &str, status: Status) -> Event {
    Event::Status { member: member.into(), status }
}

pub fn state(member: &str, state: StateView) -> Event {
    Event::State { member: member.into(), state }
}

pub fn held(member: &str, id: &str, who: &str) -> Event {
    let record = LockRecord {
        id: id.to_owned(),
        operation: "OperationTypeApply".to_owned(),
        info: String::new(),
        who: who.to_owned(),
        version: "1.11.5".to_owned(),
        created: "2026-03-02T10:50:00Z".parse().ok(),
    };
    let holder = Holder { id: id.to_owned(), record, keeper: Keeper::Record };
    let lock = LockView::Held(Box::new(HeldLock { holder, guards_kept_state: false, alive_here: false }));
    Event::Lock { member: member.into(), lock }
}

pub fn step(member: &str, address: &str, step: Step, progress: Progress) -> Event {
    Event::Operation { member: member.into(), address: address.to_owned(), step, progress }
}

/// From the review to a moment when one member has applied, one is slow and one has failed.
pub fn apply_halfway(replay: &mut Replay) {
    let done = || Progress::Done { id: None };
    replay
        .press("ay")
        .hear(NAMES.map(|name| Event::Lock { member: name.into(), lock: LockView::Ours { guards_kept_state: false } }));
    replay.hear([stage(Stage::Apply), status("network", Status::Applying)]);
    replay.hear(["cluster", "database", "app"].map(|name| status(name, Status::Waiting)));
    replay.hear([step("network", "aws_subnet.private[2]", Step::Create, Progress::Started)]);
    replay.after(14).hear([
        step("network", "aws_subnet.private[2]", Step::Create, Progress::Done { id: Some("subnet-3".to_owned()) }),
        status("network", Status::Applied),
        status("cluster", Status::Applying),
        status("database", Status::Applying),
        step("cluster", "aws_eks_node_group.batch", Step::Update, Progress::Started),
        step("database", "aws_db_subnet_group.private", Step::Create, done()),
        step("database", "aws_db_instance.main", Step::Delete, done()),
        step("database", "aws_db_instance.main", Step::Create, Progress::Started),
    ]);
    replay.after(52).hear([
        step("cluster", "aws_eks_node_group.batch", Step::Update, Progress::Failed),
        status("cluster", Status::Failed),
        Event::Diagnostic {
            member: Some("cluster".into()),
            diagnostic: error("quota exceeded", "At most 4 nodes are allowed."),
        },
        status("app", Status::NotStarted { because: "needs cluster, which failed".to_owned() }),
    ]);
    let line = "restoring snapshot: 80%".to_owned();
    replay.after(169).hear([Event::Log { member: "database".into(), origin: "aws_db_instance.main".to_owned(), line }]);
}

pub fn stored() -> Arc<StoredView> {
    let secrets = Secrets::default();
    let attributes = to_raw_value(&json!({"endpoint": "db2.internal", "port": 5432})).unwrap();
    let values = Values::stored(&attributes, None, &secrets);
    let output = Values::stored_output(&to_raw_value("db2.internal").unwrap(), false, &secrets);
    Arc::new(StoredView {
        serial: Some(45),
        resources: vec![StoredObject { address: "aws_db_instance.main".to_owned(), tainted: false, values }],
        outputs: vec![("endpoint".to_owned(), output)],
    })
}

pub fn apply_to_the_end(replay: &mut Replay) {
    replay.after(20).hear([
        step("database", "aws_db_instance.main", Step::Create, Progress::Done { id: None }),
        status("database", Status::Applied),
        stage(Stage::Write),
        state("network", StateView::Written { serial: 43 }),
        state("database", StateView::Written { serial: 45 }),
        Event::Applied { member: "database".into(), stored: stored() },
    ]);
    replay.hear(["iam", "cluster", "app", "dns"].map(|name| state(name, StateView::Unchanged { serial: None })));
    replay.hear(NAMES.map(|name| Event::Lock { member: name.into(), lock: LockView::Free }));
    let members =
        [("network", "applied", "written"), ("database", "applied", "written"), ("cluster", "failed", "unchanged")];
    replay.hear([finished("failed", Some("cluster"), &members)]);
}

/// Each member is its name, its status and its state's fate, as a report spells them.
pub fn finished(outcome: &str, failed: Option<&str>, members: &[(&str, &str, &str)]) -> Event {
    let tally = json!({"add": 0, "change": 0, "destroy": 0});
    let members = members.iter().map(|(name, status, state)| {
        json!({
            "name": name, "status": status, "state": state, "planned": tally, "done": tally, "lock_held": false,
            "outputs": {}, "resources": [], "tainted": [], "to_import": [],
        })
    });
    let report = json!({
        "format": 1, "ok": outcome == "done", "outcome": outcome, "run": "1", "who": "tester",
        "started": "2026-03-02T14:02:00Z", "finished": "2026-03-02T14:07:00Z", "approvals": [], "releases": [],
        "failure": failed.map(|member| json!({"stage": "plan", "member": member, "message": "it failed"})),
        "members": members.collect::<Vec<_>>(),
    });
    Event::Finished(Arc::new(serde_json::from_value(report).unwrap()))
}
