use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqsign::{RustCryptoProvider, crypto::CryptoProvider};
use serde_json::json;

use super::{
    ours::{Ours, assert_fails, assert_has, state},
    place::Place,
    servers::{
        AZURITE, CLOSED_PORT, RUNTIME,
        azure::{ACCOUNT_KEY, GOOD_PROOF, serve_cloud, storage_token},
        client,
    },
};
use crate::support::Estate;

/// A request to Azurite that bypasses the backend.
fn direct(method: &str, path: &str, headers: &[(&str, &str)]) -> (http::HeaderMap, String) {
    let request =
        client().request(method.parse().unwrap(), format!("https://127.0.0.1:{}/tfc/states{path}", AZURITE.port));
    let request =
        request.bearer_auth(storage_token()).header("x-ms-version", "2021-12-02").header("content-length", "0");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    RUNTIME.block_on(async {
        let response = request.send().await.unwrap().error_for_status().unwrap();
        (response.headers().clone(), response.text().await.unwrap())
    })
}

fn signing_in(place: Place) -> Place {
    place
        .without("access_key")
        .with("use_azuread_auth", true)
        .with("tenant_id", "tenant")
        .with_env("ARM_CLIENT_ID", "app")
}

#[test]
fn denied_missing_and_unreachable_stores_name_the_cause() {
    let place = Place::azure();
    assert_fails(&place.clone().with("access_key", "d3Jvbmc="), &place, "InvalidAuthenticationInfo");
    assert_fails(&signing_in(place.clone()).with("client_secret", "wrong-secret"), &place, "AADSTS7000215");
    assert_fails(&place.clone().with("container_name", "absent"), &place, "ContainerNotFound");
    assert_fails(
        &place.clone().with_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", *CLOSED_PORT)),
        &place,
        "refused",
    );
    assert_fails(&place.clone().with_env("SSL_CERT_FILE", ""), &place, "certificate");
}

#[test]
fn other_metadata_survives_and_snapshots_are_taken() {
    let place = Place::azure().with("snapshot", true);
    let (ours, key) = (Ours::at(&place), place.text("key"));
    ours.store(state(1));
    direct("PUT", &format!("/{key}?comp=metadata"), &[("x-ms-meta-owner", "network")]);
    ours.store(state(2));
    let (headers, _) = direct("HEAD", &format!("/{key}"), &[]);
    assert!(headers["x-ms-meta-owner"] == "network" && !headers.contains_key("x-ms-meta-terraformlockid"));
    let (_, listing) = direct("GET", &format!("?restype=container&comp=list&include=snapshots&prefix={key}"), &[]);
    assert_eq!(listing.matches("<Snapshot>").count(), 1);
}

#[test]
fn a_lease_without_a_record_is_shown_and_can_be_broken() {
    let place = Place::azure();
    let ours = Ours::at(&place);
    ours.store(state(1));
    let terms = [("x-ms-lease-action", "acquire"), ("x-ms-lease-duration", "-1")];
    direct("PUT", &format!("/{}?comp=lease", place.text("key")), &terms);
    let holder = ours.refused();
    assert_eq!(holder.record.who, "unknown");
    ours.release(&holder).unwrap();
    ours.store(state(2));
}

#[test]
fn a_shared_access_signature_is_enough_and_stays_out_of_errors() {
    let signed = "tfc\nrwdlac\nb\nsco\n\n2099-01-01T00:00:00Z\n\n\n2019-12-12\n";
    let key = BASE64_STANDARD.decode(ACCOUNT_KEY).unwrap();
    let signature = BASE64_STANDARD.encode(RustCryptoProvider::new().hmac_sha256(&key, signed.as_bytes()).unwrap());
    let place = |signature: &str| {
        let signature: String = url::form_urlencoded::byte_serialize(signature.as_bytes()).collect();
        let token = format!("?sv=2019-12-12&ss=b&srt=sco&sp=rwdlac&se=2099-01-01T00:00:00Z&sig={signature}");
        Place::azure().without("access_key").with_env("ARM_SAS_TOKEN", token)
    };
    Ours::at(&place(&signature)).store(state(1));
    assert_fails(&place("wrong-secret"), &place(&signature), "403");
}

#[test]
fn each_way_of_signing_in_gives_a_token_or_the_account_key() {
    let script = format!(
        "#!/bin/sh\ncase $* in *storage.azure.com*) echo '{}';; *) echo '{}';; esac",
        json!({"accessToken": storage_token(), "expiresOn": "2099-01-01 00:00:00.000000"}),
        json!({"accessToken": "manager", "expires_on": 4_000_000_000_u64}),
    );
    let files = Estate::new(&[("proof", GOOD_PROOF), ("az", &script)]);
    fs::set_permissions(files.root.join("az"), fs::Permissions::from_mode(0o755)).unwrap();
    let (cloud, proof) = (serve_cloud(), files.root.join("proof").to_str().unwrap().to_owned());
    let place = || signing_in(Place::azure_in(&cloud));
    let ways = [
        place().with_env("ARM_CLIENT_SECRET", GOOD_PROOF),
        place().with("client_secret_file_path", proof.as_str()),
        place().with("use_oidc", true).with("oidc_token", GOOD_PROOF),
        place()
            .with_env("ARM_USE_OIDC", "true")
            .with_env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/assertion?job=1", cloud.url))
            .with_env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "job"),
        place().with("use_aks_workload_identity", true).with_env("AZURE_FEDERATED_TOKEN_FILE", proof),
        place().with("use_msi", true).with("msi_endpoint", format!("{}/identity", cloud.url)),
        place().without("use_cli").with_env("PATH", files.root.to_str().unwrap()),
    ];
    for by_token in &ways {
        let by_key = by_token.clone().without("use_azuread_auth").with("resource_group_name", "group");
        Ours::at(by_token).store(state(1));
        assert_eq!(Ours::at(&by_key.with("subscription_id", "sub")).read().bytes, state(1));
    }
    assert_eq!(cloud.asked(|asked| asked.path().ends_with("/listKeys")).len(), ways.len());
    assert_has(&Ours::at(&place().without("use_cli").with_env("PATH", "/absent")).read_error(), "az account");
}
