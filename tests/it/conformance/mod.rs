//! Every case in `tests/cases`, with the stock binary as the oracle.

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
    ($($name:ident)*; $($tofu_only:ident)*; $($terraform_only:ident)*) => {
        const NAMES: &[&str] = &[$(stringify!($name),)* $(stringify!($tofu_only),)* $(stringify!($terraform_only),)*];
        cases!(tofu: $($name)* $($tofu_only)*);
        cases!(terraform: $($name)* $($terraform_only)*);
    };
    ($binary:ident: $($name:ident)*) => {
        mod $binary {
            $(#[test] fn $name() { super::check(stringify!($name), stringify!($binary)); })*
        }
    };
}

// Under both binaries; under OpenTofu, for what is its own or is decided before any binary runs; under Terraform.
cases! {
    alone_between awkward_syntax chain computed_address conditions create_before_destroy data_lookup dependencies
    destroy_order downloaded_module drift exact_values file_forms generated_files handover import_forms input_types
    json_syntax late_lookup late_null late_secret lookalike_names member_environment mutual_reads nested_secrets
    no_guessed_replace null_and_defaults odd_paths order_through_idle outputs_only outside_read overrides
    own_process partial_failure provider_blocks provider_directory provider_functions provider_names
    provider_versions quiet_changes read_conditions refactor_only relative_files repeated_reads root_only_forms
    sensitive_reads swept_away templates_read_files unknown_for_each unresolved_read upstream_fails_first variables
    whole_upstream wired_inputs workspaces;
    computed_source_read create_first_whole_module deposed_handover destroy_stray_past_vanished evaluator_conversion
    file_path_by_each file_path_by_middle guess_below_unresolved idle_guard_fails import_and_passed_default
    late_postcondition late_validation lookup_in_idle_middle module_enabled_by_read new_instance_keeps
    optional_reads output_named_backend own_directory_in_fileset postponed_follower provider_key_workspace
    provisioner_reads_state read_as_object template_strings tofu_files tofu_forms typed_outputs typed_whole_null
    unchanged_middle_then_failure unused_keeper validation_only_read;
    action_before_upstream removed_provisioner
}

#[test]
fn every_case_file_is_listed() {
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().to_str().unwrap().replace('-', "_");
        assert!(NAMES.contains(&name.as_str()), "{name}");
    }
}
