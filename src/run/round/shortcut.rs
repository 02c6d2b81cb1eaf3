//! `show` without starting the heavy providers.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde_json::{Map, Value};
use tokio::task::JoinSet;

use crate::{
    compose::{Package, Recipe},
    run::prepare::Run,
    tool::Invocation,
};

/// The types of every resource and data source that a plan of these members can mention.
fn types(run: &Run, recipe: &Recipe) -> BTreeSet<String> {
    let (estate, mut types) = (run.estate(), BTreeSet::new());
    for &id in recipe.keys() {
        let blocks = estate[id].tree.nodes.iter().flat_map(|node| node.module.blocks()).map(|block| block.item);
        let with_checks = blocks.flat_map(|block| block.body.blocks_of("data").chain([block]));
        types.extend(with_checks.map(|block| block.label(0).to_owned()));
        types.extend(
            run.vault.state(id).iter().flat_map(|state| &state.resources).map(|resource| resource.kind.clone()),
        );
    }
    types
}

pub async fn show(run: &Run, show: Invocation, recipe: &Recipe, heavy: &[(String, Package)]) -> anyhow::Result<Bytes> {
    // Not in the run's directory: the path of a socket must be short.
    let (sockets, types) = (tempfile::tempdir()?, types(run, recipe));
    let (mut servers, mut providers) = (JoinSet::new(), Map::new());
    for (number, (source, package)) in heavy.iter().enumerate() {
        let socket = sockets.path().join(number.to_string());
        providers.insert(source.clone(), run.schemas(package).await?.serve(&types, &socket, &mut servers)?);
    }
    let done = show.env("TF_REATTACH_PROVIDERS", Value::Object(providers).to_string()).output().await?;
    anyhow::ensure!(done.status.success(), "{}", done.stderr);
    Ok(done.stdout)
}
