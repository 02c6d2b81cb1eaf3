//! Completions and man pages, made from the grammar.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{
    args::Cli,
    console::Console,
    exit::{Ended, Exit},
};

pub fn completions(shell: Shell, console: &Console) -> Ended {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tfcompose", &mut script);
    console.out.write(&script);
    Ok(Exit::Done)
}

pub fn man(out: Option<PathBuf>, console: &Console) -> Ended {
    let grammar = Cli::command().disable_help_subcommand(true);
    if let Some(dir) = out {
        std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(grammar, &dir))
            .with_context(|| format!("cannot write to {}", dir.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(grammar).render(&mut page).context("cannot make the man page")?;
        console.out.write(&page);
    }
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Command};
    use indexmap::{IndexMap, IndexSet};

    use super::*;

    fn table<'a>(args: impl IntoIterator<Item = &'a Arg>) -> String {
        let row = |arg: &Arg| {
            let default = arg.get_default_values().first().filter(|_| arg.get_action().takes_values());
            let default = default.map_or_default(|value| format!(" [default: {}]", value.display()));
            let name = format!("{}{arg}", if arg.is_last_set() { "-- " } else { "" });
            format!("| `{}` | {}{default} |\n", name.replace('|', "\\|"), arg.get_help().unwrap())
        };
        let rows: String = args.into_iter().map(row).collect();
        if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
    }

    fn reference() -> String {
        let mut grammar = Cli::command().disable_help_subcommand(true);
        grammar.build();
        let mut text = String::new();
        let mut shared = IndexMap::<&str, IndexMap<_, &Arg>>::new();
        let commands: Vec<&Command> = [&grammar].into_iter().chain(grammar.get_subcommands()).collect();
        for command in commands {
            let (mut own, mut groups) = (Vec::new(), IndexSet::new());
            for arg in command.get_arguments().filter(|arg| !["help", "version"].contains(&arg.get_id().as_str())) {
                let Some(group) = arg.get_help_heading().or(arg.is_global_set().then_some("Every command")) else {
                    own.push(arg);
                    continue;
                };
                groups.extend((!arg.is_global_set()).then(|| format!("[{group}](#{})", group.to_lowercase())));
                if shared.entry(group).or_default().entry(arg.get_id()).or_insert(arg).get_help() != arg.get_help() {
                    own.push(arg);
                }
            }
            let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
            let name = command.get_bin_name().unwrap_or("tfcompose");
            text += &format!("\n## {name}\n\n{}.\n{}", about.trim_end_matches('.'), table(own));
            if !groups.is_empty() {
                text += &format!("\nShared options: {}.\n", Vec::from_iter(groups).join(", "));
            }
        }
        text += "\n## Shared options\n";
        text.extend(shared.into_iter().map(|(group, args)| format!("\n### {group}\n{}", table(args.into_values()))));
        text
    }

    #[test]
    fn the_command_reference_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (written, made) = page.split_once("-->\n").unwrap();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, format!("{written}-->\n{}", reference())).unwrap();
        } else {
            assert!(made == reference(), "docs/commands.md is out of date: run this test with UPDATE_DOCS=1");
        }
    }
}
