//! The operator's editor, opened at a line.

use std::{ffi::OsString, path::Path};

use anyhow::Context;
use tokio::process::{Child, Command};

pub fn start(file: &Path, line: usize) -> anyhow::Result<Child> {
    let setting = ["EDITOR", "VISUAL"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|text| !text.trim().is_empty());
    let words = shell_words::split(setting.as_deref().unwrap_or("vi")).context("cannot read $EDITOR")?;
    let (program, options) = words.split_first().context("$EDITOR names no program")?;
    let mut command = Command::new(program);
    command.args(options).args(place(program, file, line));
    command.spawn().with_context(|| format!("cannot start {program}; set $EDITOR"))
}

/// The file is absolute, so it cannot pass for an option.
fn place(program: &str, file: &Path, line: usize) -> Vec<OsString> {
    let mut joined = file.as_os_str().to_owned();
    joined.push(format!(":{line}"));
    match Path::new(program).file_name().and_then(|name| name.to_str()) {
        Some("code" | "codium" | "cursor") => vec!["--goto".into(), joined],
        Some("hx" | "subl" | "zed") => vec![joined],
        _ => vec![format!("+{line}").into(), file.into()],
    }
}
