//! The commands of the pipelines in docs/ci.md.

use std::path::Path;

use super::pair;
use crate::support::{Estate, TFCOMPOSE};

/// The shell commands of the example under a heading, without those for GitHub and git.
fn commands(heading: &str) -> Vec<&'static str> {
    let section = include_str!("../../../docs/ci.md").split_once(heading).unwrap().1;
    let mut in_script = false;
    let example = section.split("```").nth(1).unwrap().lines().map(str::trim);
    let commands = example.filter_map(|line| {
        in_script = line.ends_with("script:") || (in_script && line.starts_with("- "));
        if in_script { line.strip_prefix("- ") } else { line.trim_start_matches("- ").strip_prefix("run: ") }
    });
    commands.filter(|command| !command.contains("gh ") && !command.starts_with("git ")).collect()
}

fn runner() -> Estate {
    let mut estate = pair();
    let path = format!("{}:{}", Path::new(TFCOMPOSE).parent().unwrap().display(), estate.env["PATH"]);
    estate.env.insert("PATH".into(), path);
    estate
}

#[test]
fn github_actions() {
    let mut estate = runner();
    for (name, file) in [("RUNNER_TEMP", ""), ("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary")] {
        estate.env.insert(name.into(), estate.beside(file));
    }
    let [plan, digest, apply, recover] = commands("## GitHub Actions")[..] else {
        panic!("the example has other steps")
    };
    // The second push changes nothing, and must pass too.
    for said in ["2 to add", "No changes"] {
        estate.shell("rm -f \"$GITHUB_OUTPUT\" \"$GITHUB_STEP_SUMMARY\"");
        estate.shell(plan);
        estate.shell(digest);
        assert!(estate.read("../home/summary").contains(said));
        let digest = estate.read("../home/output").trim().strip_prefix("digest=").unwrap().to_owned();
        estate.env.insert("DIGEST".into(), digest);
        estate.shell(apply);
        estate.shell(recover);
        assert_eq!(estate.json("../home/report.json")["ok"], true);
        assert!(estate.states().iter().all(|state| state.contains("terraform_data")));
    }
}

#[test]
fn gitlab() {
    let estate = runner();
    let [plan, apply, recover] = commands("## GitLab")[..] else { panic!("the example has other steps") };
    estate.shell(plan);
    // Only the artifact reaches the next job.
    estate.shell("rm -r .tfcompose");
    estate.shell(apply);
    estate.shell(recover);
    assert_eq!(estate.json("report.json")["ok"], true);
    assert!(estate.states().iter().all(|state| state.contains("terraform_data")));
}
