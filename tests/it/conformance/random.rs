//! Small random estates and edits, held to the stock binary.
//!
//! `TFCOMPOSE_SEEDS=100..150 scripts/test conformance::random` tries others.

use std::fmt::Write;

use fastrand::Rng;

use super::{case::Case, oracle};
use crate::support::{BINARIES, seeds};

#[derive(Clone)]
struct Resource {
    name: String,
    input: String,
    trigger: String,
    repetition: &'static str,
    creates_first: bool,
    in_module: bool,
}

struct Root {
    upstreams: Vec<usize>,
    resources: Vec<Resource>,
    outputs: [String; 2],
    moves: String,
}

/// A value that this root could compute from its upstreams and its first `count` resources.
fn value(rng: &mut Rng, root: &Root, count: usize) -> String {
    let plain: Vec<_> =
        root.resources[..count].iter().filter(|other| other.repetition.is_empty() && !other.in_module).collect();
    match (rng.u8(..6), rng.choice(&root.upstreams), rng.choice(plain)) {
        (0 | 1, Some(upstream), _) => format!("data.terraform_remote_state.r{upstream}.outputs.o{}", rng.u8(..2)),
        (2, Some(upstream), _) => {
            format!("try(data.terraform_remote_state.r{upstream}.outputs.o{}, \"none\")", rng.u8(..3))
        }
        (3 | 4, _, Some(other)) => {
            format!("terraform_data.{}.{}", other.name, rng.choice(["id", "output", "input"]).unwrap())
        }
        _ => format!("\"v{}\"", rng.u8(..3)),
    }
}

fn add_resource(rng: &mut Rng, root: &mut Root, serial: &mut usize) {
    *serial += 1;
    let count = root.resources.len();
    let resource = Resource {
        name: format!("x{serial}"),
        input: value(rng, root, count),
        trigger: if rng.bool() { value(rng, root, count) } else { "\"fixed\"".into() },
        repetition: rng.choice(["", "", "", "count = 2", "for_each = toset([\"a\", \"b.c\"])"]).unwrap(),
        creates_first: rng.u8(..5) == 0,
        in_module: rng.u8(..5) == 0,
    };
    root.resources.push(resource);
}

fn edit(rng: &mut Rng, root: &mut Root, serial: &mut usize) {
    let count = root.resources.len();
    let at = rng.usize(..count.max(1));
    match rng.u8(..6) {
        0 | 1 if count > 0 => root.resources[at].trigger = value(rng, root, at),
        2 if count > 0 => root.resources[at].input = value(rng, root, at),
        3 => root.outputs[rng.usize(..2)] = value(rng, root, count),
        4 if count > 0 => {
            let old = root.resources.remove(at);
            let reference = format!("terraform_data.{}.", old.name);
            let texts = root
                .resources
                .iter_mut()
                .flat_map(|other| [&mut other.input, &mut other.trigger])
                .chain(&mut root.outputs);
            texts.filter(|text| text.contains(&reference)).for_each(|text| *text = "\"orphaned\"".into());
            if rng.bool() && !old.in_module {
                *serial += 1;
                writeln!(root.moves, "moved {{\nfrom = terraform_data.{}\nto = terraform_data.x{serial}\n}}", old.name)
                    .unwrap();
                root.resources.push(Resource { name: format!("x{serial}"), ..old });
            }
        }
        _ => add_resource(rng, root, serial),
    }
}

fn render(number: usize, root: &Root) -> String {
    let mut text = format!("-- r{number}/main.tf --\n{}", root.moves);
    for up in &root.upstreams {
        let config = format!("config = {{ path = \"../r{up}/terraform.tfstate\" }}");
        writeln!(text, "data \"terraform_remote_state\" \"r{up}\" {{\nbackend = \"local\"\n{config}\n}}").unwrap();
    }
    for Resource { name, input, trigger, repetition, creates_first, in_module } in &root.resources {
        let head = match in_module {
            true => format!("module \"{name}\" {{\nsource = \"../modules/one\""),
            false => format!(
                "resource \"terraform_data\" \"{name}\" {{\nlifecycle {{ create_before_destroy = {creates_first} }}"
            ),
        };
        writeln!(text, "{head}\n{repetition}\ninput = {input}\ntriggers_replace = {trigger}\n}}").unwrap();
    }
    for (index, output) in root.outputs.iter().enumerate() {
        writeln!(text, "output \"o{index}\" {{ value = {output} }}").unwrap();
    }
    text
}

fn generate(seed: u64) -> String {
    let (rng, serial) = (&mut Rng::with_seed(seed), &mut 0);
    let mut roots = Vec::new();
    for number in 0..rng.usize(3..5) {
        let upstreams = (0..number).filter(|_| rng.u8(..3) > 0).collect();
        let mut root = Root { upstreams, resources: Vec::new(), outputs: Default::default(), moves: String::new() };
        (0..rng.usize(1..4)).for_each(|_| add_resource(rng, &mut root, serial));
        root.outputs = [(); 2].map(|()| value(rng, &root, root.resources.len()));
        roots.push(root);
    }
    let order: Vec<_> = (0..roots.len()).map(|number| format!("r{number}")).collect();
    let mut text = format!(
        "order = {order:?}\ntogether = [\"r0\"]\n-- modules/one/main.tf --\nvariable \"input\" {{}}\nvariable \"triggers_replace\" {{}}\n\
         resource \"terraform_data\" \"r\" {{\ninput = var.input\ntriggers_replace = var.triggers_replace\n}}\n"
    );
    for step in 0..3 {
        if step > 0 {
            text += "== step\n";
            (0..rng.usize(2..6)).for_each(|_| {
                let number = rng.usize(..roots.len());
                edit(rng, &mut roots[number], serial);
            });
        }
        text.extend(roots.iter().enumerate().map(|(number, root)| render(number, root)));
    }
    text + if rng.bool() { "== step destroy\n" } else { "" }
}

#[test]
fn random_estates_end_as_the_stock_binary_leaves_them() {
    for seed in seeds(0..4) {
        let (text, binary) = (generate(seed), BINARIES[seed as usize % 2]);
        let checked = std::panic::catch_unwind(|| oracle::check(&Case::parse(&text), binary));
        assert!(checked.is_ok(), "seed {seed} under {binary}:\n{text}");
    }
}
