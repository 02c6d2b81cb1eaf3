//! A plan as a pull-request comment. Users' text appears only in code that it cannot close.

use anstream::adapter::strip_str;
use indexmap::IndexMap;

use super::plan::{Item, diagnostic, is_noteworthy, notes, tally, totals, verdict};
use crate::plan::{
    MemberPlan, Plan, Sign, address,
    text::{counted, disarm, one_line},
};

/// GitHub takes 65,536 characters. Counting bytes errs on the safe side.
pub const LIMIT: usize = 65_536;
/// Kept free for the closing lines, and for a line that a pipeline adds.
const RESERVE: usize = 1_000;
/// The most that the table of members may take from the diffs.
const TABLE_SHARE: usize = 16_000;

/// Longer than `LIMIT` only if the deletes and replacements alone are.
pub fn plan(plan: &Plan) -> String {
    let mut page = Page { text: format!("### tfcompose plan\n\n**{}**\n\n", verdict(plan)), left_out: 0 };
    if !plan.has_errors() {
        page.text += &format!("Digest: {}\n\n", span(&plan.digest.0));
    }
    page.destroys(plan);
    for member in plan.members.iter().filter(|member| member.failed()) {
        page.add(&format!("#### {} failed\n\n{}", span(&member.name), block("text", &diagnostics(member))));
    }
    let noteworthy = |member: &&MemberPlan| is_noteworthy(member, plan.mode) || !member.diagnostics.is_empty();
    let mut members: Vec<_> = plan.members.iter().filter(|member| !member.failed()).filter(noteworthy).collect();
    page.table(&members);
    members.sort_by_key(|member| !member.slice.resources.iter().any(|change| change.action.destroys()));
    for (at, member) in members.iter().enumerate() {
        // One huge member does not crowd out the others.
        let share = page.room() / (members.len() - at).min(4);
        page.member(member, plan, share);
    }
    if page.left_out > 0 {
        page.text += &format!(
            "**Shortened to fit: {} left out. No delete or replacement is missing from the list above.** \
             `tfcompose plan` prints everything.\n",
            counted(page.left_out, "detail")
        );
    }
    page.text
}

/// For a run that failed before it had a plan.
pub fn failure(text: &str) -> String {
    let text = strip_str(text).to_string();
    format!("### tfcompose plan\n\n**The plan failed.**\n\n{}", block("text", clip(&text, LIMIT / 4)))
}

struct Page {
    text: String,
    left_out: usize,
}

impl Page {
    fn room(&self) -> usize {
        (LIMIT - RESERVE).saturating_sub(self.text.len())
    }

    fn add(&mut self, text: &str) -> bool {
        let fits = text.len() <= self.room();
        if fits {
            self.text += text;
        } else {
            self.left_out += 1;
        }
        fits
    }

    /// Every delete and replacement, in the fullest form that fits.
    fn destroys(&mut self, plan: &Plan) {
        let mut list = String::new();
        for detail in [Detail::Cause, Detail::Address, Detail::Block] {
            list = plan.members.iter().map(|member| destroys_of(member, detail)).collect();
            if list.is_empty() {
                return;
            }
            list = format!("#### Destroys or replaces\n\n{}", block("diff", &list));
            if list.len() <= self.room() {
                break;
            }
        }
        self.text += &list;
    }

    fn table(&mut self, members: &[&MemberPlan]) {
        let room = self.room().min(TABLE_SHARE);
        let mut rows = String::new();
        for member in members {
            let tally = tally(&member.slice.resources);
            let flags = [
                (member.deferred.is_some(), "deferred"),
                (member.provisional.is_some(), "planned again"),
                (member.alone.is_some(), "alone"),
                (!member.slice.failed_checks.is_empty(), "check failed"),
            ];
            let flags: Vec<_> = flags.into_iter().filter_map(|(is, flag)| is.then_some(flag)).collect();
            let name = span(&member.name).replace('|', "\\|");
            let row =
                format!("| {name} | {} | {} | {} | {} |\n", tally.add, tally.change, tally.destroy, flags.join(", "));
            if rows.len() + row.len() <= room {
                rows += &row;
            } else {
                self.left_out += 1;
            }
        }
        if !rows.is_empty() {
            self.add(&format!("| Member | Add | Change | Destroy | |\n|---|--:|--:|--:|---|\n{rows}\n"));
        }
    }

    /// Headings come before diffs: knowing what changes matters more than knowing how.
    fn member(&mut self, member: &MemberPlan, plan: &Plan, room: usize) {
        let summary = totals(&[&member.slice], plan.mode);
        let head = format!("#### {}\n\n<details><summary>{summary}</summary>\n\n", span(&member.name));
        let mut room = room.saturating_sub(head.len() + 100);
        let mut take = |text: String| {
            // A run of backticks also lengthens both fences.
            let cost = text.len() + 2 * longest_run(&text);
            let fits = cost <= room;
            room -= if fits { cost } else { 0 };
            self.left_out += usize::from(!fits);
            if fits { text } else { String::new() }
        };
        let remarks = notes(member).join("\n") + "\n" + &diagnostics(member);
        let mut body =
            take(remarks.lines().filter(|line| !line.is_empty()).map(|line| format!("# {line}\n")).collect());
        let items: Vec<_> =
            Item::all(&member.slice).map(|item| (take(format!("\n{}\n", item.heading())), item)).collect();
        for (heading, item) in items.into_iter().filter(|(heading, _)| !heading.is_empty()) {
            body += &heading;
            body += &take(item.diff().into_iter().map(|(line, text)| diff_line(line.sign, &text)).collect());
        }
        if !body.is_empty() {
            self.add(&format!("{head}{}</details>\n\n", block("diff", body.trim_start_matches('\n'))));
        }
    }
}

#[derive(Clone, Copy)]
enum Detail {
    Cause,
    Address,
    /// The instances of one block on one line, with their number.
    Block,
}

fn destroys_of(member: &MemberPlan, detail: Detail) -> String {
    let mut lines = IndexMap::<String, (usize, String)>::new();
    for change in member.slice.resources.iter().filter(|change| change.action.destroys()) {
        let symbol = change.action.stock_symbol();
        let own = format!("{symbol} {}", change.object());
        let line = match detail {
            Detail::Cause => Item::Resource(change).heading(),
            Detail::Address => own.clone(),
            Detail::Block => format!("{symbol} {}", address::without_keys(&change.address)),
        };
        lines.entry(line).or_insert((0, own)).0 += 1;
    }
    if lines.is_empty() {
        return String::new();
    }
    let forecast = if member.deferred.is_some() { " (deferred: a forecast)" } else { "" };
    let lines = lines.into_iter().map(|(line, (count, own))| match (count, detail) {
        (1, Detail::Block) => own + "\n",
        (1, _) => line + "\n",
        _ => format!("{line}  # {count} instances\n"),
    });
    format!("# {}{forecast}\n{}", one_line(&member.name), lines.collect::<String>())
}

fn diagnostics(member: &MemberPlan) -> String {
    let text: String = member.diagnostics.iter().map(|one| diagnostic(None::<&&str>, one)).collect();
    clip(&strip_str(&text).to_string(), 4_000).to_owned()
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Highlighting needs the sign in the first column.
fn diff_line(sign: Sign, text: &str) -> String {
    let indent = text.len() - text.trim_start().len();
    match text.trim_start().strip_prefix(&sign.to_string()) {
        Some(rest) => {
            format!("{}   {:indent$}{rest}\n", if sign == Sign::Change { "!".into() } else { sign.to_string() }, "")
        }
        None => format!("   {text}\n"),
    }
}

fn longest_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

fn block(language: &str, text: &str) -> String {
    let text = disarm(text);
    let fence = "`".repeat((longest_run(&text) + 1).max(3));
    format!("{fence}{language}\n{}\n{fence}\n\n", text.trim_end_matches('\n'))
}

fn span(text: &str) -> String {
    let text = one_line(text);
    match longest_run(&text) {
        0 => format!("`{text}`"),
        run => format!("{0} {text} {0}", "`".repeat(run + 1)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::plan::{Action, Digest, Mode, ResourceChange, Slice, Values};

    fn comment(members: usize, each: usize, action: Action, address: fn(usize) -> String) -> String {
        let change = |n| ResourceChange {
            address: address(n),
            deposed: None,
            action,
            cause: Some("no longer in the configuration".into()),
            moved_from: None,
            importing: None,
            source: None,
            reads: Vec::new(),
            values: Values::between(&json!({"text": "é`".repeat(50) + &"`".repeat(n % 300)}), &json!({})),
        };
        let slice = Arc::new(Slice { resources: (0..each).map(change).collect(), ..Slice::default() });
        let member = |n| MemberPlan {
            name: format!("member-{n}").as_str().into(),
            slice: slice.clone(),
            deferred: None,
            alone: None,
            provisional: None,
            unknown_reads: Vec::new(),
            diagnostics: Vec::new(),
        };
        let members = (0..members).map(member).collect();
        plan(&Plan { round: 1, mode: Mode::Normal, digest: Digest("0".repeat(64)), members })
    }

    #[test]
    fn a_thousand_members_fit() {
        let comment = comment(1_000, 3, Action::Update, |n| format!("a.b[{n}]"));
        assert!(comment.len() <= LIMIT && comment.contains("Shortened to fit"));
    }

    #[test]
    fn deletes_lose_their_causes_then_their_keys_and_never_their_blocks() {
        let without_causes = comment(1, 2_000, Action::Delete, |n| format!("a.b[{n}]"));
        assert!(without_causes.len() <= LIMIT && (0..2_000).all(|n| without_causes.contains(&format!("- a.b[{n}]\n"))));

        let without_keys = comment(1, 6_000, Action::Delete, |n| format!("a.block_{}[{n}]", n % 2));
        assert!(without_keys.len() <= LIMIT && without_keys.contains("- a.block_1  # 3000 instances"));

        let too_many = comment(1, 6_000, Action::Delete, |n| format!("a.block_{n}"));
        assert!(too_many.len() > LIMIT && too_many.contains("- a.block_5999\n"));
    }
}
