//! Which of several clouds a spec's bucket or account is in.

use super::{AWS_DOMAINS, GOOGLE_DOMAINS, Realm, aws_endpoint, gcs_store, private_server, server};
use crate::{
    backend::{
        azure, s3,
        settings::{Result, Settings},
    },
    tool::Flavor,
};

/// By how their regions start. Any other region is in the commercial one.
const AWS_PARTITIONS: [(&str, &str); 7] = [
    ("cn-", "aws-cn"),
    ("us-gov-", "aws-us-gov"),
    ("eusc-", "aws-eusc"),
    ("us-iso-", "aws-iso"),
    ("us-isob-", "aws-iso-b"),
    ("eu-isoe-", "aws-iso-e"),
    ("us-isof-", "aws-iso-f"),
];

pub fn find(settings: &Settings) -> Result<Realm> {
    match settings.spec.kind.as_str() {
        "s3" => s3(settings),
        "gcs" => gcs(settings),
        "azurerm" => azurerm(settings),
        // Its buckets are unique only within a region.
        "oci" => Ok(settings.text("region", &[])?.map_or(Realm::Unstated, Realm::Named)),
        _ => Ok(Realm::Unstated),
    }
}

fn named_unless(usual: &str, name: &str) -> Realm {
    if name == usual { Realm::Usual } else { Realm::Named(name.into()) }
}

fn s3(settings: &Settings) -> Result<Realm> {
    let endpoint = aws_endpoint(settings, "s3")?;
    if let Some(endpoint) = endpoint.as_ref().filter(|endpoint| private_server(endpoint, AWS_DOMAINS).is_some()) {
        // Regions mean nothing to a private store, but one server can have a store under each path.
        return Ok(named_unless("", settings.url("s3 endpoint", endpoint)?.path().trim_end_matches('/')));
    }
    let host = endpoint.or_else(|| s3::endpoint_in_profile(settings)).map(|endpoint| server(&endpoint));
    if let Some(host) = host.filter(|host| !is_amazon_s3(host)) {
        return Ok(Realm::Named(host));
    }
    let region = settings.text("region", &s3::REGION_VARIABLES)?.filter(|_| !settings.is_unknown("region"));
    let partition = |region: String| AWS_PARTITIONS.iter().find(|(start, _)| region.starts_with(start));
    Ok(region.map(partition).map_or(Realm::Unstated, |found| match found {
        Some((_, name)) => Realm::Named((*name).into()),
        None => Realm::Usual,
    }))
}

/// Machines, load balancers and gateways have names under Amazon's domains too.
fn is_amazon_s3(host: &str) -> bool {
    let has_label = |is_wanted: fn(&str) -> bool| host.split('.').any(is_wanted);
    private_server(host, AWS_DOMAINS).is_none()
        && has_label(|label| label == "s3" || label.starts_with("s3-"))
        && !has_label(|label| label == "elb")
}

fn gcs(settings: &Settings) -> Result<Realm> {
    const GOOGLE: &str = "googleapis.com";
    if let Some(endpoint) = gcs_store(settings)? {
        return Ok(private_server(&endpoint, GOOGLE_DOMAINS).map_or(Realm::Usual, |_| Realm::Unstated));
    }
    if settings.is_unknown("universe_domain") {
        return Ok(Realm::Unstated);
    }
    let variables: &[&str] = match settings.spec.flavor {
        Flavor::Tofu => &["GOOGLE_BACKEND_UNIVERSE_DOMAIN", "GOOGLE_CLOUD_UNIVERSE_DOMAIN"],
        Flavor::Terraform => &["GOOGLE_CLOUD_UNIVERSE_DOMAIN"],
    };
    let universe = settings.text("universe_domain", variables)?;
    Ok(named_unless(GOOGLE, &universe.map_or(GOOGLE.into(), |domain| server(&domain))))
}

fn azurerm(settings: &Settings) -> Result<Realm> {
    let host = azure::metadata_host(settings)?.map(|host| server(&host));
    if settings.is_unknown("metadata_host") || (host.is_none() && settings.is_unknown("environment")) {
        return Ok(Realm::Unstated);
    }
    let given = host.or(azure::environment(settings)?).unwrap_or_else(|| azure::PUBLIC.into());
    Ok(named_unless(azure::PUBLIC, azure::cloud_name(&given).unwrap_or(&given)))
}
