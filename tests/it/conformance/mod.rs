//! Every case in `tests/cases`, under both binaries, with the stock binary as the oracle.

mod case;
mod oracle;
mod random;

use std::{fs, path::Path};

use case::Case;

fn check(name: &str, binary: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{}.txt", name.replace('_', "-")));
    let case = Case::parse(&fs::read_to_string(path).unwrap());
    assert!(case.only.as_deref().is_none_or(|only| only == binary));
    oracle::check(&case, binary);
}

macro_rules! cases {
    ($($name:ident)*; $($tofu_only:ident)*) => {
        const NAMES: &[&str] = &[$(stringify!($name),)* $(stringify!($tofu_only),)*];
        cases!(tofu: $($name)* $($tofu_only)*);
        cases!(terraform: $($name)*);
    };
    ($binary:ident: $($name:ident)*) => {
        mod $binary {
            $(#[test] fn $name() { super::check(stringify!($name), stringify!($binary)); })*
        }
    };
}

cases! {
    alone_between awkward_syntax chain computed_address conditions create_before_destroy data_lookup dependencies
    destroy_order downloaded_module drift exact_values file_forms generated_files handover import_forms input_types
    json_syntax late_lookup late_null late_secret lookalike_names member_environment mutual_reads nested_secrets
    no_guessed_replace null_and_defaults odd_paths order_through_idle outputs_only outside_read own_process overrides
    partial_failure provider_blocks provider_directory provider_functions provider_names provider_versions quiet_changes refactor_only
    read_conditions relative_files repeated_reads sensitive_reads swept_away templates_read_files unknown_for_each unresolved_read
    upstream_fails_first variables whole_upstream wired_inputs workspaces;
    optional_reads template_strings tofu_files
}

#[test]
fn every_case_file_is_listed() {
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().to_str().unwrap().replace('-', "_");
        assert!(NAMES.contains(&name.as_str()), "{name}");
    }
}
