//! Our own share of a run: reading an estate, and merging and splitting states.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::{collections::BTreeMap, fs, time::Instant};

use serde_json::{Value, json};
use tfcompose::{
    compose::{self, MemberMap, Role, State},
    run::{self, Options},
    tool::Flavor,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn peak_megabytes() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
    kilobytes.map_or("unknown".into(), |kilobytes| format!("{} MB", kilobytes / 1000))
}

/// Each root has 25 resources and reads two earlier roots.
fn graph(roots: usize) {
    let estate = tempfile::tempdir().unwrap();
    for root in 0..roots {
        let reads = [root / 2, root / 3].into_iter().enumerate().filter(|(_, upstream)| *upstream < root).map(
            |(number, upstream)| {
                let config = format!("config = {{ path = \"../r{upstream}/terraform.tfstate\" }}");
                format!("data \"terraform_remote_state\" \"up{number}\" {{\nbackend = \"local\"\n{config}\n}}\n")
            },
        );
        let resources = (1..=25).map(|number| {
            format!("resource \"terraform_data\" \"r{number}\" {{\ninput = {{ name = \"r\", parent = terraform_data.r{}.id }}\n}}\n", number - 1)
        });
        fs::create_dir(estate.path().join(format!("r{root}"))).unwrap();
        fs::write(estate.path().join(format!("r{root}/main.tf")), reads.chain(resources).collect::<String>()).unwrap();
    }
    let start = Instant::now();
    assert_eq!(run::survey(&Options::new(estate.path().into())).unwrap().members.len(), roots);
    println!("graph of {roots} roots: {:.2?}, peak {}", start.elapsed(), peak_megabytes());
}

/// From stored bytes to the working state's bytes, and back.
fn merge_and_split(members: usize) {
    let resource = |number: usize| {
        let tags: Value = (0..50).map(|tag| (format!("tag-{tag}"), format!("value-of-tag-{tag}-{number}"))).collect();
        let instance =
            json!({"attributes": {"id": number, "tags": tags}, "dependencies": ["thing.a", "thing.b", "thing.c"]});
        json!({"mode": "managed", "type": "thing", "name": format!("r{number}"), "provider": "provider[\"a/b/c\"]", "instances": [instance]})
    };
    let stored = json!({"version": 4, "resources": (0..580).map(resource).collect::<Value>()}).to_string();
    let maps: BTreeMap<_, _> = (0..members).map(|id| (id, MemberMap::default())).collect();

    let start = Instant::now();
    let states: Vec<_> = (0..members).map(|_| State::parse(stored.as_bytes()).unwrap()).collect();
    let recipe = (0..members).map(|id| (id, Role::default())).collect();
    let working = compose::merge(&recipe, &maps, |id| states.get(id), "1").to_bytes(Flavor::Tofu);
    let parts = compose::split(State::parse(&working).unwrap(), &maps);
    let written: usize = parts.values().map(|part| part.to_bytes(Flavor::Tofu).len()).sum();
    println!(
        "merging and splitting {} MB of state: {:.2?}, peak {}",
        written / 1_000_000,
        start.elapsed(),
        peak_megabytes()
    );
}

/// Without arguments, runs each job in a process of its own, so that each has its own peak.
fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["graph", size] => graph(size.parse().unwrap()),
        ["state", size] => merge_and_split(size.parse().unwrap()),
        _ => {
            for job in [["graph", "1000"], ["graph", "10000"], ["state", "102"], ["state", "1020"]] {
                assert!(
                    std::process::Command::new(std::env::current_exe().unwrap()).args(job).status().unwrap().success()
                );
            }
        }
    }
}
