//! `graph`: the members and their reads, for people, programs and diagram tools.

use std::collections::HashMap;

use indexmap::IndexMap;
use petgraph::unionfind::UnionFind;
use serde_json::json;

use super::{
    args::{self, Global},
    console::Console,
    exit::{Ended, Exit},
    render::{self, names, table},
};
use crate::{
    name::MemberName,
    plan::text::{counted, one_line},
    run::{self, MemberInfo, PassedOver},
};

pub fn print(args: args::Graph, global: &Global, console: &Console) -> Ended {
    let overview = run::survey(&args.choice.options(global)?)?;
    let graph = Graph::new(overview.members.iter().filter(|member| member.selected).collect());
    if args.json {
        let passed_over = &overview.passed_over;
        let members = serde_json::to_value(&graph.members).map_err(anyhow::Error::from)?;
        let passed_over = serde_json::to_value(passed_over).map_err(anyhow::Error::from)?;
        console.out.json(json!({"members": members, "groups": graph.groups(), "passed_over": passed_over}));
    } else if args.dot {
        console.out.print(&graph.dot());
    } else if args.mermaid {
        console.out.print(&graph.mermaid());
    } else {
        console.out.print(&graph.text(&overview.passed_over));
    }
    Ok(Exit::Done)
}

struct Graph<'a> {
    members: Vec<&'a MemberInfo>,
    edges: Vec<Edge>,
}

/// Between two positions in `members`.
struct Edge {
    upstream: usize,
    reader: usize,
    only_orders: bool,
}

impl<'a> Graph<'a> {
    fn new(members: Vec<&'a MemberInfo>) -> Self {
        let positions: HashMap<_, _> = members.iter().enumerate().map(|(at, member)| (&member.name, at)).collect();
        let mut edges = Vec::new();
        for (reader, member) in members.iter().enumerate() {
            for (upstreams, only_orders) in [(&member.reads, false), (&member.after, true)] {
                let selected = upstreams.iter().filter_map(|name| positions.get(name));
                edges.extend(selected.map(|&upstream| Edge { upstream, reader, only_orders }));
            }
        }
        Self { members, edges }
    }

    /// Sets of members with no known read or order between them, each upstreams first.
    fn groups(&self) -> Vec<Vec<&MemberName>> {
        let mut sets = UnionFind::new(self.members.len());
        for edge in &self.edges {
            sets.union(edge.upstream, edge.reader);
        }
        let mut groups = IndexMap::<usize, Vec<_>>::new();
        for (at, member) in self.members.iter().enumerate() {
            groups.entry(sets.find(at)).or_default().push(&member.name);
        }
        groups.into_values().collect()
    }

    fn text(&self, passed_over: &[PassedOver]) -> String {
        let rows = self.members.iter().map(|member| {
            let after = member.after.iter().map(|upstream| format!("after {upstream}"));
            let reads: Vec<String> = member.reads.iter().map(ToString::to_string).chain(after).collect();
            let state = format!("{}{}", member.location, if member.unlocated.is_some() { " (see below)" } else { "" });
            [member.wave.to_string(), member.name.to_string(), names(&reads), state]
        });
        let mut text = table(["WAVE", "MEMBER", "READS", "STATE"], rows);
        let notes = |of: fn(&MemberInfo) -> &[String]| {
            let members = self.members.iter();
            members.flat_map(|member| of(member).iter().map(|note| format!("{}: {note}", member.name))).collect()
        };
        let passed_over = passed_over.iter().map(|passed| format!("{}: {}", render::path(&passed.dir), passed.reason));
        let sections: [(&str, Vec<String>); 5] = [
            ("Backends that name no state", notes(|member| member.unlocated.as_slice())),
            ("Runs alone", notes(|member| member.alone.as_slice())),
            ("Unresolved reads", notes(|member| &member.unresolved)),
            ("Reads of states outside the estate", notes(|member| &member.outside)),
            ("Passed over", passed_over.collect()),
        ];
        for (title, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            text += &format!("\n{title}:\n");
            text.extend(lines.iter().map(|line| format!("  {}\n", one_line(line))));
        }
        let (members, groups) = (counted(self.members.len(), "member"), self.groups().len());
        text + &format!("\n{members} in {}.\n", counted(groups, "independent group"))
    }

    fn dot(&self) -> String {
        let id = |at: usize| {
            let name = one_line(&self.members[at].name);
            format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
        };
        let mut text = "digraph estate {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
        for (at, member) in self.members.iter().enumerate() {
            text += &format!("  {}{};\n", id(at), if member.alone.is_some() { " [peripheries=2]" } else { "" });
        }
        for edge in &self.edges {
            let style = if edge.only_orders { " [style=dashed]" } else { "" };
            text += &format!("  {} -> {}{style};\n", id(edge.upstream), id(edge.reader));
        }
        text + "}\n"
    }

    fn mermaid(&self) -> String {
        let mut text = "flowchart LR\n".to_owned();
        for (at, member) in self.members.iter().enumerate() {
            let label: String =
                (one_line(&member.name).chars())
                    .map(|c| {
                        if c.is_alphanumeric() || "-_./ ".contains(c) {
                            c.into()
                        } else {
                            format!("#{};", u32::from(c))
                        }
                    })
                    .collect();
            let (open, close) = if member.alone.is_some() { ("[[", "]]") } else { ("[", "]") };
            text += &format!("  m{at}{open}\"{label}\"{close}\n");
        }
        for edge in &self.edges {
            text +=
                &format!("  m{} {} m{}\n", edge.upstream, if edge.only_orders { "-.->" } else { "-->" }, edge.reader);
        }
        text
    }
}
