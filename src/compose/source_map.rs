//! Turns what the binary says about the composed root into what it would have said about the member.

use std::{collections::HashMap, path::PathBuf, sync::LazyLock};

use regex::{Captures, Regex};

use super::expression::Way;
use crate::{
    estate::{MemberId, relative},
    hcl::Origin,
    plan::address,
    tool::RawDiagnostic,
};

#[derive(Default)]
pub struct SourceMap {
    pub(super) estate: PathBuf,
    /// By path in the composed root: whose file it is, and the origin of each line.
    pub(super) files: HashMap<String, (Vec<MemberId>, Vec<Option<Origin>>)>,
    /// By launcher host: the real host, and the members that use the launcher.
    pub(super) hosts: HashMap<String, (String, Vec<MemberId>)>,
    pub(super) ways: HashMap<MemberId, Way>,
}

pub struct Traced {
    /// Empty when nothing points to a member.
    pub members: Vec<MemberId>,
    pub origin: Option<Origin>,
    /// It points into code that we generated.
    pub is_ours: bool,
    pub diagnostic: RawDiagnostic,
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

static MODULE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[^.\w])module\.m(\d+)\b\.?"));
static POSITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([mc]\d+(?:-\d+)?[/.][^:\s]*):(\d+)(?:,\d+(?:-\d+(?:,\d+)?)?)?"));
static LAUNCHER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(p\d+\.tfcompose\.invalid)(/[\w/-]+(?:\\?"\])?)(?:\.c\d+\b)?"#));

impl SourceMap {
    fn origin(&self, file: &str, line: usize) -> Option<Origin> {
        self.files.get(file)?.1.get(line.checked_sub(1)?)?.clone()
    }

    /// Recovery has no map, but a member's files are named after its module.
    fn owners(&self, file: &str) -> Option<Vec<MemberId>> {
        let named = || Some(vec![file.strip_prefix('m')?.split(['/', '-', '.']).next()?.parse().ok()?]);
        self.files.get(file).map(|(owners, _)| owners.clone()).or_else(named)
    }

    pub fn trace(&self, mut diagnostic: RawDiagnostic) -> Traced {
        let range = diagnostic.range.take();
        let owners = range.as_ref().and_then(|range| self.owners(&range.filename));
        let origin = range.as_ref().and_then(|range| self.origin(&range.filename, range.start.line));
        let addressed = diagnostic.address.as_deref().and_then(address::split).map(|(id, own)| (id, own.to_owned()));
        // Of several, the last is the reader, whose link is the likely cause.
        let texts = [&diagnostic.summary, &diagnostic.detail];
        let mentioned =
            texts.iter().flat_map(|text| MODULE.captures_iter(text)).filter_map(|found| found[2].parse().ok());
        let mentioned = mentioned.filter(|id| self.ways.contains_key(id)).max();
        let is_ours = owners.is_some() && origin.is_none();
        let launcher =
            texts.into_iter().chain(&diagnostic.address).find_map(|text| self.hosts.get(&LAUNCHER.captures(text)?[1]));
        let members = (addressed.as_ref().map(|(id, _)| vec![*id]))
            .or(owners.filter(|owners| !owners.is_empty()))
            .or(mentioned.map(|id| vec![id]))
            .or(launcher.map(|(_, users)| users.clone()))
            .unwrap_or_default();
        diagnostic.address = addressed.map(|(_, own)| own).filter(|own| !own.is_empty());
        diagnostic.summary = self.localise(&diagnostic.summary, &members);
        diagnostic.detail = self.localise(&diagnostic.detail, &members);
        Traced { members, origin, is_ours, diagnostic }
    }

    fn localise(&self, text: &str, members: &[MemberId]) -> String {
        let text = MODULE.replace_all(text, |found: &Captures| match found[0].ends_with('.') {
            true => found[1].to_owned(),
            false => format!("{}the root module", &found[1]),
        });
        let text = POSITION.replace_all(&text, |found: &Captures| {
            match found[2].parse().ok().and_then(|line| self.origin(&found[1], line)) {
                Some(origin) => format!("{}:{}", relative(&self.estate, &origin.path).display(), origin.line),
                None => found[0].to_owned(),
            }
        });
        let text = LAUNCHER.replace_all(&text, |found: &Captures| {
            format!("{}{}", self.hosts.get(&found[1]).map_or(&found[1], |(real, _)| real), &found[2])
        });
        let mut text = text.replace("local.tfcompose_read_", "data.terraform_remote_state.");
        for way in members.iter().filter_map(|id| self.ways.get(id)) {
            text = text.replace(&format!("{}/", way.0), "");
        }
        text
    }
}
