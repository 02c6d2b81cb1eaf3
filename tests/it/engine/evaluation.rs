//! The static evaluator, held to the binary's `console`.

use std::{collections::BTreeMap, io::Write, process::Stdio};

use serde_json::Value;
use tfcompose::{
    estate::{Config, Estate as Loaded, Setting},
    hcl,
    tool::Flavor,
};

use crate::support::{Estate, Ran};

const MAIN: &str = r#"
variable "shape" {
  type    = object({ name = string, zones = optional(set(string), ["b", "a"]), size = optional(number) })
  default = { name = 7 }
}
variable "loose" {
  type    = map(any)
  default = { a = { on = true, n = 1 }, b = { on = "auto", n = 2 } }
}
locals {
  names  = ["east", "west"]
  config = { bucket = "b", role = terraform_data.r.id, nested = { n = 2 } }
}
locals {
  indented = <<-EOT
    first
    %{ for n in local.names }
      - ${n}
    %{ endfor ~}
    %{ if false }no
    %{ else }
     yes
    %{ endif }
    EOT
  stripped = <<-EOT
    %{ for n in local.names ~}
      - ${n}

    %{~ endfor ~}

    last
    EOT
}
resource "terraform_data" "r" {}
module "label" {
  source = "./label"
  name   = local.names[1]
}
"#;

const KNOWN: &str = r#"
1 + 2 * 3 - 8 / 4 % 3
!true || 1 < 2 && "a" != "b" ? "yes" : "no"
"${local.names[0]}-${local.config.bucket}-${local.config.nested["n"]}"
"%{ for i, n in local.names ~} ${i}=${n},%{ endfor }%{ if false }x%{ else }y%{ endif }"
{ for n in local.names : substr(n, -2, 2) => upper(n)... if n != "" }
[for k, v in var.shape.zones : "${k}${v}"]
var.shape
[{ a = 1 }, { a = 2 }][*].a
module.label.text
[local.indented, local.stripped, local.in_json, "a \n ${~ 1 ~} \n b"]
format("%s/%03d/%v%%", "a", 7, true)
[try(local.names[5], local.config.nested.m, "d"), can(local.config.nested.n), lookup({ a = 1 }, "b", 2)]
[replace("a.b.c", ".", "/"), replace("ab12", "/([a-z]+)\\d/", "$1-"), regex("(\\w)-(\\w)", "a-b"), regexall("\\d", "1a2")]
[join("-", compact(["a", "", "b"])), split("/", "a//b"), trimsuffix("a.tf", ".tf"), trimprefix("a", "b"), trim("-a-", "-")]
[coalesce("", null, "c"), coalescelist([], ["x"]), element(local.names, 3), one(["o"]), slice(local.names, 1, 2)]
[merge({ a = 1 }, null, { b = 2 }), zipmap(["k"], [1]), keys({ b = 1, a = 2 }), values({ b = 1, a = 2 }), length("abc")]
[concat(["a"], ["b"]), flatten([["a"], [["b"]]]), distinct(["b", "a", "b"]), sort(["b", "a"]), reverse([1, 2]), range(3)]
[basename("a/b.tf"), dirname("a/b/c"), basename(abspath(path.root)), path.module, terraform.workspace, tonumber("07")]
[jsondecode(file("data.json")).a, yamldecode("a: [1, x]\nb: true"), fileexists("nothing"), fileset(".", "**/*.tf")]
merge([{ a = 1 }, { b = 2 }]...)
[var.loose, tomap({ a = 1, b = "x" }), tolist([[1], ["a", true]]), toset([1, "1"]), coalesce(1, "a"), true ? 1 : "a"]
"#;

const UNKNOWN: [&str; 6] = [
    "local.config.role",
    "try(local.config.role, \"d\")",
    "timestamp()",
    "1 / 3",
    "try(true || null.a, 1)",
    "[1] == tolist([1])",
];

pub fn load(estate: &Estate) -> Result<Loaded, tfcompose::estate::Problem> {
    let (dir, env) = (estate.root.clone(), BTreeMap::new().into());
    let setting = Setting {
        dir,
        env,
        variables: Vec::new(),
        binary: "tofu".into(),
        flavor: Flavor::Tofu,
        follows_lock_files: false,
    };
    Loaded::load(&setting, &Config::load(&estate.root)?)
}

#[test]
fn what_it_knows_is_what_the_binary_computes() {
    let label = "variable \"name\" {}\noutput \"text\" { value = \"${var.name} in ${path.module}\" }";
    let in_json = r#"{"locals": {"in_json": "a \n \n${~ 1 ~} \r\n  b\n\n  ${~ 2}"}}"#;
    let estate = Estate::new(&[
        ("app/main.tf", MAIN),
        ("app/more.tf.json", in_json),
        ("app/label/main.tf", label),
        ("app/data.json", "{\"a\": [null]}"),
    ]);
    estate.stock("tofu", "app", &["init"]).exits(0);
    estate.stock("tofu", "app", &["apply", "-auto-approve"]).exits(0);
    let expressions: Vec<_> = KNOWN.trim().lines().collect();
    let mut console =
        estate.command("tofu", "app", &["console"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(console.stdin.take().unwrap(), "jsonencode([{}])", expressions.join(", ")).unwrap();
    let printed = Ran::from(console.wait_with_output().unwrap()).exits(0).stdout;
    let expected: Vec<Value> = serde_json::from_str(hcl::constant(&printed).unwrap().as_str().unwrap()).unwrap();

    let loaded = load(&estate).unwrap();
    let evaluate =
        |text| loaded[0].evaluator().evaluate(&hcl::parse_expression(text).unwrap(), 0, &Vec::new()).to_json();
    for (text, value) in expressions.into_iter().zip(expected) {
        assert_eq!(evaluate(text), Some(value), "{text}");
    }
    UNKNOWN.into_iter().for_each(|text| assert_eq!(evaluate(text), None, "{text}"));
}

#[test]
fn values_that_explode_or_go_in_circles_leave_a_read_unresolved() {
    for (first, next) in [
        ("\"x\"", "\"${PREVIOUS}${PREVIOUS}\""),
        ("[1]", "[PREVIOUS, PREVIOUS]"),
        ("local.v99", "PREVIOUS"),
        ("\"x\"", "replace(PREVIOUS, \"\", PREVIOUS)"),
    ] {
        let chain: String =
            (1..100).map(|n| format!("v{n} = {}\n", next.replace("PREVIOUS", &format!("local.v{}", n - 1)))).collect();
        let read = "data \"terraform_remote_state\" \"r\" {\nbackend = \"local\"\nconfig = { path = local.v99 }\n}";
        let estate = Estate::new(&[("app/main.tf", &format!("locals {{\nv0 = {first}\n{chain}}}\n{read}"))]);
        let graph = estate.tfcompose(&["graph", "--json"]).exits(0).json();
        assert_eq!(graph["members"][0]["unresolved"].as_array().unwrap().len(), 1, "{next}");
    }
}
