//! What someone used to the stock binaries, or with a slip of the finger, is likely to have meant.

use clap::CommandFactory;

use super::args::Cli;

/// For a word that was taken for a member's name.
pub fn command_hint(word: &str) -> Option<String> {
    let instead = match word {
        "destroy" => "apply --destroy",
        "refresh" => "apply --refresh-only",
        "force-unlock" => "unlock MEMBER",
        "taint" => "apply --replace MEMBER:ADDRESS",
        "import" | "output" | "show" | "state" | "validate" | "workspace" => {
            return Some(format!("run the stock binary's `{word}` in the root's own directory"));
        }
        _ => {
            let grammar = Cli::command();
            let mut commands = grammar.get_subcommands().map(clap::Command::get_name);
            let meant = commands.find(|name| strsim::damerau_levenshtein(name, word) == 1)?;
            return Some(format!("did you mean `tfcompose {meant}`?"));
        }
    };
    Some(format!("did you mean `tfcompose {instead}`?"))
}

/// The first long option that was given with one dash.
pub fn single_dashed(arguments: impl Iterator<Item = String>) -> Option<String> {
    let grammar = Cli::command();
    let options = grammar.get_subcommands().chain([&grammar]).flat_map(clap::Command::get_arguments);
    let known: Vec<_> = options.filter_map(clap::Arg::get_long).collect();
    arguments.take_while(|argument| argument != "--").find_map(|argument| {
        let name = argument.strip_prefix('-')?.split('=').next()?;
        known.contains(&name).then(|| name.to_owned())
    })
}
