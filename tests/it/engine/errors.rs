//! Errors speak of the user's own files and addresses.

use super::{BASE, reads};
use crate::support::{BINARIES, Estate, Ran};

#[track_caller]
fn shows_nothing_of_ours(ran: Ran) {
    let text = ran.stdout + &ran.stderr;
    assert!(
        ["module.m", "tfcompose_", ".invalid", ".tfcompose/", "../../"].iter().all(|ours| !text.contains(ours)),
        "{text}"
    );
}

#[test]
fn a_plan_error_names_the_member_its_file_and_its_line() {
    let sized = "variable \"size\" {\n  validation {\n    condition     = var.size > 0\n    error_message = \"Too small.\"\n  }\n}\n";
    let call = "module \"shared\" { source = \"../modules/shared\" }\n";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let cases: [(Files, &[&str]); 5] = [
        (
            &[(
                "app/z.tf",
                "resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" { input = var.nothing }",
            )],
            &["app/z.tf:2"],
        ),
        (
            &[("app/z.tf", call), ("modules/shared/main.tf", "\n\nlocals { text = file(\"gone.txt\") }")],
            &["modules/shared/main.tf:3", "\"gone.txt\""],
        ),
        (&[("app/z.tf", sized), ("app/terraform.tfvars", "\nsize = 0")], &["Too small.", "app/z.tf:2"]),
        (&[("app/z.tf.json", "{\"resource\": {\"random_uuid\": {\"r\": {\n\n\"colour\": 1}}}}")], &["app/z.tf.json:3"]),
        (&[("app/z.tf", "\noutput \"leak\" { value = sensitive(\"x\") }")], &["app/z.tf:2", "sensitive"]),
    ];
    for ((files, expected), binary) in cases.into_iter().zip(BINARIES.into_iter().cycle()) {
        let estate = Estate::new(&[("base/main.tf", BASE), ("app/main.tf", &reads("base"))]);
        estate.apply_with(&["--binary", binary]);
        files.iter().for_each(|(name, text)| estate.write(name, text));
        let ran = estate.tfcompose(&["plan", "--json", "--binary", binary]).exits(1);
        assert_eq!([&ran.json()["member"], &ran.json()["stage"]], ["app", "plan"]);
        assert!(expected.iter().all(|text| ran.stderr.contains(text)), "{expected:?} in {}", ran.stderr);
        shows_nothing_of_ours(ran);
    }
}

#[test]
fn an_apply_error_names_the_members_own_address() {
    let failing = "resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {\n  count = 1\n  provisioner \"local-exec\" { command = \"exit 7\" }\n}";
    for binary in BINARIES {
        let estate = Estate::new(&[("base/main.tf", BASE), ("app/main.tf", &reads("base")), ("app/z.tf", failing)]);
        let ran = estate.tfcompose(&["apply", "--auto-approve", "--binary", binary]).exits(1);
        shows_nothing_of_ours(ran.says("app/z.tf:4").says("terraform_data.b[0]").says("exit status 7"));
    }
}

#[test]
fn a_huge_file_or_a_module_that_calls_itself_is_refused() {
    let estate = Estate::new(&[
        ("tfcompose.toml", "[members.app]"),
        ("app/main.tf", "module \"a\" { source = \"./\" }\nmodule \"b\" { source = \"./\" }"),
    ]);
    estate.tfcompose(&["graph"]).exits(1).says("does a module call itself");
    std::fs::File::create(estate.root.join("app/main.tf")).unwrap().set_len(1 << 32).unwrap();
    estate.tfcompose(&["graph"]).exits(1).says("larger than the limit");
}
