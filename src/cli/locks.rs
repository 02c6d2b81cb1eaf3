//! `locks` and `unlock`.

use serde_json::{Value, json};

use super::{
    args::{self, Global},
    console::Console,
    exit::{Ended, Error, Exit},
    logging,
    render::{age, command_line, names, table},
};
use crate::{
    backend::{Keeper, LockRecord},
    name::MemberName,
    plan::text::one_line,
    run::{self, HeldLock, LockView, Options, Selection},
};

pub async fn list(args: args::Locks, global: &Global, console: &Console) -> Ended {
    let options = args.choice.options(global)?;
    let locks = run::locks(&options).await?;
    if args.json {
        console.out.json(
            json!({"members": locks.iter().map(|(name, lock)| lock_json("name", name, lock)).collect::<Value>()}),
        );
    } else {
        let rows = locks.iter().map(|(name, lock)| [name.to_string(), status(lock).replace('-', " "), detail(lock)]);
        console.out.print(&table(["MEMBER", "LOCK", ""], rows));
    }
    // That a lock of the stock binary's cannot be seen is expected; an outage must not pass for "free".
    let mut unread: Vec<_> =
        locks.iter().filter(|(_, lock)| matches!(lock, LockView::Unknown(_))).map(|(name, _)| name).collect();
    if !unread.is_empty() {
        let members = run::survey(&options)?.members;
        unread.retain(|&name| members.iter().any(|member| member.name == *name && member.alone.is_none()));
    }
    if unread.is_empty() {
        Ok(Exit::Done)
    } else {
        Err(Error::new(format!("cannot read the lock of {}", names(&unread))))
    }
}

pub async fn unlock(args: args::Unlock, global: &Global, console: &Console) -> Ended {
    let member = MemberName::from(args.member.trim_end_matches('/'));
    let selection = Selection { patterns: vec![member.to_string()], only: true, ..Selection::default() };
    let options = Options { selection, variables: args.variables.0, ..global.options()? };
    let _log = logging::start(&options.dir);
    let locks = run::locks(&options).await?;
    let Some((_, lock)) = locks.into_iter().find(|(name, _)| *name == member) else {
        return Err(Error::new(format!("no member is named {member}")).hint("unlock takes one name, not a glob"));
    };
    let id = match (lock, args.id) {
        (LockView::Held(held), id) => {
            console.err.print(&describe(&member, &held));
            match id {
                Some(id) if id == held.holder.id => id,
                Some(id) => {
                    return Err(Error::new(format!(
                        "{member}: its lock has another id than `{id}`; nothing was released"
                    )));
                }
                None => confirm(&member, held.holder.id, &options, console).await?,
            }
        }
        (LockView::Unknown(_), Some(id)) => id,
        (LockView::Unknown(why), None) => {
            return Err(Error::new(format!("{member}: cannot show who holds its lock: {why}"))
                .hint("pass --id with the lock id from the error that refused the run"));
        }
        (LockView::Free | LockView::NotConfigured | LockView::Ours { .. }, _) => {
            console.err.line(&format!("{} is not locked.", one_line(&member)));
            return Ok(Exit::Done);
        }
    };
    run::release(&options, &member, &id).await?;
    console.err.line(&format!("Released the lock of {}.", one_line(&member)));
    Ok(Exit::Done)
}

async fn confirm(member: &MemberName, id: String, options: &Options, console: &Console) -> Result<String, Error> {
    if !console.is_interactive() {
        let command = command_line(&options.dir, &["unlock", member, "--id", &id]);
        // Their values may be secrets.
        let variables = if options.variables.is_empty() { "" } else { " with the same variables" };
        return Err(Error::new("there is no terminal to ask on; nothing was released")
            .hint(format!("if its holder is gone for good, run `{command}`{variables}")));
    }
    match console.ask("Type the member's name to release this lock: ").await {
        Some(answer) if answer == **member => Ok(id),
        _ => Err(Error::new("that is not the member's name; nothing was released")),
    }
}

fn describe(member: &MemberName, held: &HeldLock) -> String {
    let record = &held.holder.record;
    let mut lines = vec![format!("{member} is locked {}", holder(record)), format!("  id: {}", held.holder.id)];
    if !record.info.is_empty() {
        lines.push(format!("  info: {}", record.info));
    }
    lines.push(match &held.holder.keeper {
        Keeper::Record => "Releasing deletes the lock's record. It does not stop its holder.".to_owned(),
        Keeper::Process { pid: Some(pid), command } => {
            format!("Releasing interrupts process {pid} ({command}) once and waits for it to let go.")
        }
        Keeper::Process { pid: None, .. } => "A process holds it, and the lock ends when that process does.".to_owned(),
        Keeper::Connection { pid, client } => format!("Releasing ends database connection {pid} from {client}."),
    });
    if held.alive_here {
        lines.push("warning: its holder is still running on this machine.".to_owned());
    }
    if held.guards_kept_state {
        lines.push(
            "warning: it guards a state that is not written yet. `tfcompose recover` writes it and releases the lock."
                .to_owned(),
        );
    }
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

/// Such as "by ci@runner for 3h 12m (apply)".
pub fn holder(record: &LockRecord) -> String {
    let since = record.created.map_or_default(|created| format!(" for {}", age(created)));
    let operation = record.operation_name();
    let operation = if operation.is_empty() { operation } else { format!(" ({operation})") };
    one_line(&format!("by {}{since}{operation}", record.who))
}

fn status(lock: &LockView) -> &'static str {
    match lock {
        LockView::Free => "free",
        LockView::NotConfigured => "not-configured",
        LockView::Ours { .. } => "ours",
        LockView::Held(_) => "held",
        LockView::Unknown(_) => "unknown",
    }
}

fn detail(lock: &LockView) -> String {
    let kept = if lock.guards_kept_state() { ", guards a kept state" } else { "" };
    match lock {
        LockView::Held(held) => {
            let alive = if held.alive_here { ", still running here" } else { "" };
            format!("{}, id {}{alive}{kept}", holder(&held.holder.record), held.holder.id)
        }
        LockView::Unknown(why) => why.clone(),
        _ => kept.trim_start_matches(", ").to_owned(),
    }
}

pub fn lock_json(name_key: &str, name: &MemberName, lock: &LockView) -> Value {
    let mut document = json!({name_key: name, "status": status(lock), "lock": null});
    match lock {
        LockView::Held(held) => {
            let record = &held.holder.record;
            document["lock"] = json!({
                "id": held.holder.id,
                "who": record.who,
                "operation": record.operation,
                "created": record.created,
                "info": record.info,
                "alive_here": held.alive_here,
            });
        }
        LockView::Unknown(why) => document["reason"] = why.as_str().into(),
        _ => {}
    }
    document["guards_kept_state"] = lock.guards_kept_state().into();
    document
}
