//! Mutates the files of the conformance cases, then loads, evaluates and composes them. Nothing may
//! panic, and whatever is accepted must be rewritten into files that parse.
//!
//! `TFCOMPOSE_SEEDS=0..100000 scripts/test engine::fuzz` goes on for longer.

use std::{collections::BTreeMap, fs, path::Path};

use fastrand::Rng;
use tfcompose::{
    compose::{Composer, Recipe, Role},
    hcl::{File, Syntax},
    plan::Secrets,
    tool::{Flavor, Tool},
};

use super::{BASE, evaluation::load};
use crate::support::{Estate, seeds};

const FRAGMENTS: &str = "path.module|path.cwd|terraform.workspace|file(\"a\")|templatefile(var.a, {})|[for path in x : path.module]|\
    data.terraform_remote_state.base.outputs|<<EOT\n${path.root}\nEOT\n|<<-E\n é\n\tE\n|\"${|}\"|%{if a}|%{endif}|~|...|[*]|.*|.0|(|)|[|]|{|}|\
    \"|\\|\n|\r\n|#|/*|*/|,|=|?|:|-|!|é|\u{feff}|$${|null|1e9|9223372036854775807|local.k|var.up|each.key|count.index|\
    format(\"%05d%\", 1)|substr(\"é\", -9, 9)|element([], -1)|slice([1], 2, 1)|range(-1)|regex(\"(\", \"\")|-9223372036854775807 - 1|% -1|\
    depends_on = []\n|for_each = var.up\n|count = 2\n|provider = a.b\n|provisioner \"local-exec\" {}\n|import {\nto = a.b[*]\n}\n";

/// Every configuration file in the cases, by its name.
fn corpus() -> Vec<(String, String)> {
    let mut cases: Vec<_> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases"))
        .unwrap()
        .map(|case| case.unwrap().path())
        .collect();
    cases.sort();
    let texts = cases.iter().map(|case| fs::read_to_string(case).unwrap());
    let files = |text: String| {
        let file = |part: &str| {
            let (name, body) = part.split_once(" --\n")?;
            let name = [".tf.json", ".tf"].into_iter().find(|ending| name.ends_with(ending))?;
            Some((format!("app/main{name}"), body.split("\n== step").next()?.to_owned()))
        };
        text.split("\n-- ").filter_map(file).collect::<Vec<_>>()
    };
    texts.flat_map(files).collect()
}

fn mutate(rng: &mut Rng, text: &str, donor: &str) -> String {
    let pieces = |text: &str| {
        text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').map(str::to_owned).collect::<Vec<_>>()
    };
    let (mut own, fragments) = (pieces(text), FRAGMENTS.split('|').collect::<Vec<_>>());
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..=own.len());
        let end = (at + rng.usize(..4)).min(own.len());
        let after_equals = own.iter().skip(at).position(|piece| piece == "=").map_or(at, |offset| at + offset + 1);
        match (rng.u8(..5), rng.choice(&fragments).unwrap()) {
            (0, _) => drop(own.drain(at..end)),
            (1, fragment) => drop(own.splice(at..end, [(*fragment).to_owned()])),
            (2, _) => own.push(format!("\n{donor}")),
            (_, fragment) => {
                own.insert(after_equals, format!(" {fragment} == 1 ? {} : ", rng.choice(&fragments).unwrap()))
            }
        }
    }
    own.concat()
}

/// False if the input was refused.
fn survives(estate: &Estate, tool: &Tool) -> bool {
    let loaded = load(estate).unwrap();
    let (base, app) = (loaded.id("base").unwrap(), loaded.id("app").unwrap());
    loaded[app].secrets();
    loaded.flow(app);
    if !loaded[app].problems.is_empty() || loaded[app].alone.is_some() {
        return false;
    }
    let role = Role {
        waits_for: [base].into(),
        links: [(base, ["id".into()].into())].into(),
        late_lookups: true,
        ..Role::default()
    };
    let root = tempfile::tempdir_in(&estate.outside).unwrap();
    let composer = Composer {
        estate: &loaded,
        tool,
        states: &[None, None],
        packages: &BTreeMap::new(),
        secrets: &Secrets::default(),
    };
    composer.compose(&Recipe::from([(base, Role::default()), (app, role)]), 1, root.path()).unwrap();
    for dir in [root.path().to_owned(), root.path().join(format!("m{app}"))] {
        for path in fs::read_dir(dir).unwrap().map(|file| file.unwrap().path()).filter(|path| path.is_file()) {
            let file = File::read(&path, Syntax::JsonModule).unwrap();
            assert_eq!(file.error, None, "{}", fs::read_to_string(&path).unwrap());
        }
    }
    true
}

#[test]
fn mutated_configurations_are_refused_or_rewritten_whole() {
    let corpus = corpus();
    let estate = Estate::new(&[("tfcompose.toml", "[members.base]\n[members.app]"), ("base/main.tf", BASE)]);
    let found = tokio::runtime::Runtime::new().unwrap().block_on(Tool::find("tofu", &estate.env, &estate.root));
    let (tool, mut accepted) = (found.unwrap(), 0);
    assert_eq!(tool.flavor, Flavor::Tofu);
    let seeds = seeds(0..2_000);
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let ((name, text), (_, donor)) = (rng.choice(&corpus).unwrap(), rng.choice(&corpus).unwrap());
        let text = mutate(&mut rng, text, donor);
        estate.write(name, &text);
        let survived = std::panic::catch_unwind(|| survives(&estate, &tool));
        accepted += usize::from(survived.unwrap_or_else(|_| panic!("seed {seed}:\n{text}")));
        fs::remove_file(estate.root.join(name)).unwrap();
    }
    eprintln!("{accepted} of {} inputs were composed", seeds.clone().count());
    assert!(accepted * 10 > seeds.count(), "too few inputs got as far as the linker");
}
