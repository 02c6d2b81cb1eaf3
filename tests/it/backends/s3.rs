use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use md5::{Digest, Md5};
use serde_json::{Value, json};
use tfcompose::backend::{Locking, WriteError};

use super::{
    ours::{Ours, assert_fails, assert_has, record, state},
    place::{Place, dynamodb},
    servers::{
        CERTIFICATE, CLOSED_PORT, MOTO, RUNTIME, SEAWEEDFS,
        relay::{Fault, once, relay},
        web::{Asked, Web, reply},
    },
};

fn puts(suffix: &'static str) -> impl Fn(&Asked) -> bool {
    move |asked| asked.method == "PUT" && asked.path().ends_with(suffix)
}

fn digest_key(place: &Place) -> Value {
    json!({"S": format!("states/{}-md5", place.text("key"))})
}

fn digest_row(place: &Place) -> Value {
    dynamodb("GetItem", json!({"TableName": "locks", "Key": {"LockID": digest_key(place)}}))["Item"]["Digest"]["S"]
        .clone()
}

#[test]
fn denied_missing_and_unreachable_stores_name_the_cause() {
    let place = Place::s3();
    assert_fails(&place.clone().with_env("AWS_SECRET_ACCESS_KEY", "wrong-secret"), &place, "SignatureDoesNotMatch");
    assert_fails(&place.clone().with_env("AWS_ACCESS_KEY_ID", ""), &place, "no AWS credentials");
    assert_fails(&place.clone().with_endpoint("s3", MOTO.url()), &place, "NoSuchBucket");
    assert_fails(&place.clone().with_endpoint("s3", format!("http://127.0.0.1:{}", *CLOSED_PORT)), &place, "refused");
    assert_fails(&place.clone().through(&Web::serve(|_| reply(404, "no such page"))), &place, "404 Not Found");
    assert_fails(&place.clone().with_table().with("dynamodb_table", "absent"), &place, "ResourceNotFoundException");
}

#[test]
fn a_refused_row_gives_the_lock_file_back() {
    let both = Place::s3().with_table();
    let row_only = Ours::at(&both.clone().without("use_lockfile"));
    let record = row_only.lock();
    assert_eq!(Ours::at(&both).refused().id, record.id);
    assert_eq!(Ours::at(&both.without("dynamodb_table")).holder(), None);
}

#[test]
fn a_failed_takeover_leaves_the_earlier_lock() {
    let (place, record) = (Place::s3(), record());
    Ours::at(&place).try_lock(&record).unwrap();
    let later = Ours::at(&place.clone().with_table().with("dynamodb_table", "absent"));
    later.try_lock(&record).unwrap_err();
    later.unlock();
    assert_eq!(Ours::at(&place).holder().unwrap().id, record.id);
}

#[test]
fn lost_replies_and_passing_faults_are_ridden_out() {
    let is_delete = |asked: &Asked| asked.method == "DELETE";
    let calls = |action: &'static str| move |asked: &Asked| asked.header("x-amz-target").ends_with(action);
    for fault in [Fault::LoseReply, Fault::Refuse(503), Fault::Delay(Duration::from_millis(50))] {
        let (lock, write, unlock) =
            (once(fault, puts(".tflock")), once(fault, puts(".tfstate")), once(fault, is_delete));
        let s3 = relay(&SEAWEEDFS.url(), move |asked| lock(asked).or(write(asked)).or(unlock(asked)));
        let table = relay(&MOTO.url(), once(fault, calls("PutItem")));
        let place = Place::s3().with_table();
        Ours::at(&place.clone().through(&s3).with_endpoint("dynamodb", table.url.as_str())).store(state(1));
        assert_eq!((Ours::at(&place).read().bytes, Ours::at(&place).holder()), (state(1), None));
        assert_eq!(digest_row(&place), hex::encode(Md5::digest(state(1))));
    }
}

#[test]
fn a_write_that_landed_unseen_does_not_block_the_next() {
    let s3 = relay(&SEAWEEDFS.url(), once(Fault::LoseReply, puts(".tfstate")));
    let place = Place::s3().with_table().through(&s3).with("max_retries", "0");
    let ours = Ours::at(&place);
    ours.lock();
    let base = ours.read();
    std::assert_matches!(ours.write(state(1), &base), Err(WriteError::Failed(_)));
    assert_eq!(ours.read().bytes, state(1));
    ours.write(state(2), &base).unwrap();
    assert_eq!(digest_row(&place), hex::encode(Md5::digest(state(2))));
}

#[test]
fn a_lock_taken_during_an_outage_is_named_and_freed_later() {
    let is_down = Arc::new(AtomicBool::new(true));
    let switch = is_down.clone();
    let s3 = relay(&SEAWEEDFS.url(), move |_| switch.load(Ordering::SeqCst).then_some(Fault::LoseReply));
    let place = Place::s3();
    let ours = Ours::at(&place.clone().through(&s3).with("max_retries", 0));
    let error = ours.lock_error();
    assert_has(&error, &format!("lock {} may have been left behind", Ours::at(&place).holder().unwrap().id));
    is_down.store(false, Ordering::SeqCst);
    ours.unlock();
    assert_eq!(ours.holder(), None);
}

#[test]
fn a_change_between_our_check_and_our_write_stays() {
    let place = Place::s3().without("use_lockfile");
    let rival = Ours::at(&place);
    assert_eq!(rival.0.locking(), Locking::None);
    rival.store(state(1));
    let first_write = once(Fault::Delay(Duration::ZERO), puts(".tfstate"));
    let s3 = relay(&SEAWEEDFS.url(), move |asked| first_write(asked).inspect(|_| rival.store(state(2))));
    let ours = Ours::at(&place.through(&s3));
    assert_has(&ours.conflict(state(3), &ours.read()), "changed after it was read");
    assert_eq!(ours.read().bytes, state(2));
}

#[test]
fn a_store_without_conditional_requests_is_still_written() {
    let s3 = relay(&SEAWEEDFS.url(), |asked| (!asked.header("if-match").is_empty()).then_some(Fault::Refuse(501)));
    let ours = Ours::at(&Place::s3().through(&s3));
    ours.store(state(1));
    ours.store(state(2));
    assert_eq!((ours.read().bytes, ours.holder()), (state(2), None));
}

#[test]
fn a_state_that_contradicts_its_digest_is_refused_until_a_write_mends_it() {
    let place = Place::s3().with_table();
    let ours = Ours::at(&place);
    ours.store(state(1));
    let base = ours.read();
    Ours::at(&place.clone().without("dynamodb_table")).store(state(2));
    assert_has(&ours.read_error(), "does not match its digest in table locks");
    ours.lock();
    ours.write(state(2), &base).unwrap();
    assert_eq!(ours.read().bytes, state(2));
}

#[test]
fn encryption_and_tags_go_with_every_object() {
    let key = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    let cases = [
        (json!({}), "x-amz-server-side-encryption", "AES256"),
        (json!({"kms_key_id": "alias/states"}), "x-amz-server-side-encryption-aws-kms-key-id", "alias/states"),
        (json!({"sse_customer_key": key}), "x-amz-server-side-encryption-customer-key", key),
        (json!({"acl": "bucket-owner-full-control"}), "x-amz-acl", "bucket-owner-full-control"),
        (json!({"state_tags": {"a b": "c=d"}, "lock_tags": {"a b": "c=d"}}), "x-amz-tagging", "a%20b=c%3Dd"),
    ];
    let create = super::servers::client().put(format!("{}/encrypted", MOTO.url()));
    RUNTIME.block_on(async { create.send().await }).unwrap().error_for_status().unwrap();
    for (settings, header, value) in cases {
        let s3 = relay(&MOTO.url(), |_| None);
        let mut place = Place::s3().through(&s3).with("bucket", "encrypted").with("encrypt", "true");
        place.settings.extend(settings.as_object().unwrap().clone());
        let ours = Ours::at(&place);
        ours.store(state(1));
        ours.keep("document");
        let sent: Vec<_> = s3.asked(puts("")).iter().map(|asked| asked.header(header).to_owned()).collect();
        assert_eq!(sent, [value; 3]);
        let is_read_with_it = s3.asked(|asked| asked.method == "GET").iter().all(|asked| asked.header(header) == value);
        assert_eq!(is_read_with_it, value == key);
    }
}

#[test]
fn a_policy_that_allows_only_the_state_does_not_block_a_run() {
    let s3 = Web::serve(|_| reply(403, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"));
    let ours = Ours::at(&Place::s3().through(&s3));
    assert_eq!(ours.kept(), None);
    ours.discard_kept();
    assert_has(&ours.read_error(), "403 Forbidden: AccessDenied: Access Denied");
}

#[test]
fn a_private_authority_and_a_proxy_are_used() {
    let no_key = |_: &Asked| reply(404, "<Error><Code>NoSuchKey</Code></Error>");
    let private = Place::s3().through(&Web::serve_tls(no_key)).with("max_retries", 0);
    assert_has(&Ours::at(&private).read_error(), "certificate");
    assert!(Ours::at(&private.with("custom_ca_bundle", CERTIFICATE.path.as_str())).read().bytes.is_empty());

    let proxy = Web::serve(no_key);
    let hosted = Place::s3().without("use_path_style").with("key", "k").with_endpoint("s3", "http://store.invalid");
    Ours::at(&hosted.with("http_proxy", proxy.url.as_str())).read();
    assert_eq!(proxy.asked(|_| true)[0].uri, "http://states.store.invalid/k");
}
