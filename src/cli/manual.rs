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
