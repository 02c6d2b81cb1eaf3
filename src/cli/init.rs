//! `init`: a tfcompose.toml that lists what discovery finds.

use std::{fs::File, io::Write};

use anyhow::Context;

use super::{
    args::Global,
    console::Console,
    exit::{Ended, Error, Exit},
    render::{self, names},
};
use crate::{
    plan::text::{counted, one_line, quote},
    run::{self, MemberInfo, Overview},
};

const HEADER: &str = r#"# Only the members listed here are planned. Each can also take:
#   workspace = "prod"
#   var_files = ["prod.tfvars"]
#   vars = { replicas = 3 }
#   inputs = { vpc_id = "network.vpc_id" }
#   backend_config_files = ["prod.s3.tfbackend"]
#   backend_config = { key = "app.tfstate" }
#   env = { AWS_PROFILE = "prod" }
#   after = ["iam"]
#   alone = true
#   hooks.after_plan = "conftest test $TFCOMPOSE_PLAN_JSON"
"#;

pub fn write(global: &Global, console: &Console) -> Ended {
    let options = global.options()?;
    let path = options.dir.join("tfcompose.toml");
    if path.symlink_metadata().is_ok() {
        return Err(Error::new(format!("{} already exists", path.display())).hint("edit it, or move it away first"));
    }
    let overview = run::survey(&options)?;
    let text = configuration(&overview, options.binary.as_deref());
    File::create_new(&path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))?;
    console.err.line(&format!("Wrote {} with {}.", render::path(&path), counted(overview.members.len(), "member")));
    Ok(Exit::Done)
}

fn configuration(overview: &Overview, binary: Option<&str>) -> String {
    let mut sections = vec![HEADER.to_owned()];
    sections.extend(binary.map(|binary| format!("binary = {}\n", quote(binary))));
    sections.extend(overview.members.iter().map(member));
    sections.extend(overview.passed_over.iter().map(|passed| {
        format!("# Passed over: {}\n# [members.{}]\n", one_line(&passed.reason), key(&passed.dir.to_string_lossy()))
    }));
    sections.join("\n")
}

fn member(member: &MemberInfo) -> String {
    let mut lines = vec![format!("[members.{}]", key(&member.name))];
    let dir = member.dir.to_string_lossy();
    if dir != *member.name {
        lines.push(format!("dir = {}", quote(if dir.is_empty() { "." } else { &dir })));
    }
    if member.workspace != "default" {
        lines.push(format!("workspace = {}", quote(&member.workspace)));
    }
    if !member.reads.is_empty() {
        lines.push(format!("# reads {}", names(&member.reads)));
    }
    lines.join("\n") + "\n"
}

fn key(name: &str) -> String {
    let bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if bare { name.to_owned() } else { quote(name) }
}
