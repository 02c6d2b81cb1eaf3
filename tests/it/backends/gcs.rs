use serde_json::{Value, json};

use super::{
    ours::{Ours, assert_fails, assert_has, state},
    place::Place,
    servers::{
        CLOSED_PORT,
        gcs::{GOOD_TOKEN, serve},
        relay::{Fault, once, relay},
        web::{Web, reply_json},
    },
};
use crate::support::Estate;

#[test]
fn denied_missing_and_unreachable_stores_name_the_cause() {
    let place = Place::gcs();
    let closed = format!("http://127.0.0.1:{}/storage/v1/", *CLOSED_PORT);
    assert_fails(&place.clone().with("access_token", "wrong-secret"), &place, "Invalid Credentials");
    assert_fails(&place.clone().without("access_token"), &place, "no Google credentials");
    assert_fails(&place.clone().with("bucket", "absent"), &place, "bucket does not exist");
    assert_fails(&place.clone().with("storage_custom_endpoint", closed), &place, "refused");
}

#[test]
fn every_change_is_conditional_and_only_states_get_the_kms_key() {
    let server = serve();
    let ours = Ours::at(&Place::gcs_on(&server).with("kms_encryption_key", "keys/k"));
    ours.lock();
    let lock = ours.holder().unwrap().id;
    let first = ours.write(state(1), &ours.read()).unwrap();
    ours.write(state(2), &first).unwrap();
    ours.keep("document");
    ours.unlock();
    let changes = server.asked(|asked| asked.method != "GET");
    let sent: Vec<_> =
        changes.iter().map(|it| (it.query("ifGenerationMatch"), it.query("kmsKeyName").is_some())).collect();
    let absent = || Some("0".to_owned());
    assert_eq!(sent, [(absent(), false), (absent(), true), (first.version, true), (None, true), (Some(lock), false)]);
}

#[test]
fn lost_replies_are_ridden_out() {
    let uploads =
        |suffix| once(Fault::LoseReply, move |asked| asked.query("name").is_some_and(|it| it.ends_with(suffix)));
    let (lock, write) = (uploads(".tflock"), uploads(".tfstate"));
    let ours = Ours::at(&Place::gcs_on(&relay(&serve().url, move |asked| lock(asked).or(write(asked)))));
    ours.store(state(1));
    assert_eq!((ours.read().bytes, ours.holder()), (state(1), None));
}

/// Answers for the token service, the impersonation service and a machine's metadata service.
fn issuer() -> Web {
    Web::serve(|asked| match asked.path().as_str() {
        "/v1/projects/-/serviceAccounts/deploy@p.iam.gserviceaccount.com:generateAccessToken" => {
            let expires = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1)).to_string();
            reply_json(200, json!({"accessToken": format!("{GOOD_TOKEN}-impersonated"), "expireTime": expires}))
        }
        _ => reply_json(200, json!({"access_token": GOOD_TOKEN, "expires_in": 3600, "token_type": "Bearer"})),
    })
}

fn service_account(issuer: &Web) -> Value {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
    json!({
        "type": "service_account", "client_email": "ci@p.iam.gserviceaccount.com", "private_key": key,
        "token_uri": format!("{}/token", issuer.url),
    })
}

#[test]
fn a_service_account_key_is_text_a_file_or_the_default_credentials() {
    let issuer = issuer();
    let key = service_account(&issuer).to_string();
    let home = Estate::new(&[("key.json", &key), (".config/gcloud/application_default_credentials.json", &key)]);
    let (place, file) = (Place::gcs().without("access_token"), home.root.join("key.json"));
    let ways = [
        place.clone().with("credentials", key.as_str()),
        place.clone().with_env("GOOGLE_BACKEND_CREDENTIALS", file.to_str().unwrap()),
        place.clone().with_env("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap()),
        place.clone().with_env("HOME", home.root.to_str().unwrap()),
    ];
    for place in &ways {
        Ours::at(place).store(state(1));
    }
    assert_eq!(issuer.asked(|asked| asked.form().contains_key("assertion")).len(), ways.len());
    assert_has(&Ours::at(&ways[0].clone().with_env("GOOGLE_OAUTH_ACCESS_TOKEN", "wins")).read_error(), "401");
}

#[test]
fn workload_identity_exchanges_its_token_and_impersonates() {
    let (issuer, server, home) = (issuer(), serve(), Estate::new(&[("token", "jwt")]));
    let account = "v1/projects/-/serviceAccounts/deploy@p.iam.gserviceaccount.com";
    let credentials = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/token", issuer.url), "credential_source": {"file": home.root.join("token")},
        "service_account_impersonation_url": format!("{}/{account}:generateAccessToken", issuer.url),
        "service_account_impersonation": {"token_lifetime_seconds": 3600},
    });
    Ours::at(&Place::gcs_on(&server).without("access_token").with("credentials", credentials.to_string())).read();
    assert_has(server.asked(|_| true)[0].header("authorization"), "impersonated");
}

#[test]
fn a_machines_account_is_the_last_resort() {
    let issuer = issuer();
    let place =
        Place::gcs().without("access_token").with_env("GCE_METADATA_HOST", issuer.url.trim_start_matches("http://"));
    Ours::at(&place).store(state(1));
    assert_eq!(issuer.asked(|asked| asked.path().ends_with("/service-accounts/default/token")).len(), 1);
}
