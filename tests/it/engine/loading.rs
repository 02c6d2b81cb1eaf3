//! Reading an estate's files as the binaries and git would.

use crate::support::Estate;

#[test]
fn a_second_backend_block_is_refused_unless_it_overrides() {
    let backend = |name: &str| format!("terraform {{\nbackend \"local\" {{ path = \"{name}.tfstate\" }}\n}}\n");
    let estate = Estate::new(&[("dev.tf", &backend("dev")), ("a_override.tf", &backend("mine"))]);
    assert_eq!(estate.tfcompose(&["graph", "--json"]).exits(0).json()["members"][0]["location"], "mine.tfstate");
    estate.write("prod.tf", &backend("prod"));
    estate.tfcompose(&["apply", "--auto-approve"]).exits(1).says("prod.tf:2").says("dev.tf");
}
