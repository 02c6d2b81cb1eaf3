use std::time::Duration;

use serde_json::{Value, json};
use tfcompose::backend::{Locking, WriteError};

use super::{
    ours::{Ours, assert_fails, assert_has, record, state},
    place::Place,
    servers::{
        CERTIFICATE, CLOSED_PORT, RUNTIME,
        http::{Dialect, answerer, serve},
        relay::{Fault, once, relay},
        web::{Asked, Web, reply, reply_with},
    },
};
use crate::support::wait_until;

#[test]
fn denied_missing_and_unreachable_stores_name_the_cause() {
    let place = Place::http(Dialect::GitLab);
    let closed = format!("http://tester:wrong-secret@127.0.0.1:{}/?token=wrong-secret", *CLOSED_PORT);
    assert_fails(&place.clone().with("password", "wrong-secret"), &place, "401 Unauthorized");
    assert_fails(&place.clone().with("address", closed.as_str()).with("lock_address", closed), &place, "refused");
    // The protocol gives 404 for "no state", so only the lock can tell that the project is missing.
    let missing = Ours::at(&Place::http_on(&serve(Dialect::Plain), Dialect::GitLab));
    assert_has(&missing.lock_error(), "404 Not Found");
}

#[test]
fn gitlabs_echo_is_not_taken_for_the_holders_words() {
    let place = Place::http(Dialect::GitLab);
    let record = Ours::at(&place).lock();
    let holder = Ours::at(&place).holder().unwrap().record;
    assert_eq!(
        (holder.id, holder.who.as_str(), holder.operation.as_str(), holder.info.as_str()),
        (record.id, "tester", "", "")
    );
}

#[test]
fn gitlab_refuses_a_serial_twice_but_a_repeat_after_a_lost_reply_succeeds() {
    let posts =
        |suffix| once(Fault::LoseReply, move |asked: &Asked| asked.method == "POST" && asked.path().ends_with(suffix));
    let (lock, write) = (posts("/lock"), posts("/app"));
    let server = relay(&serve(Dialect::GitLab).url, move |asked| lock(asked).or(write(asked)));
    let ours = Ours::at(&Place::http_on(&server, Dialect::GitLab));
    ours.store(state(1));
    ours.store(state(2));
    ours.lock();
    assert_has(&ours.conflict(state(1), &ours.read()), "Version has already been taken");
}

#[test]
fn without_a_lock_address_nothing_is_locked() {
    let server = serve(Dialect::Plain);
    let ours = Ours::at(&Place::http_on(&server, Dialect::Plain).without("lock_address"));
    ours.store(state(1));
    assert_eq!((ours.0.locking(), ours.holder(), ours.keep("document")), (Locking::None, None, false));
    assert!(server.asked(|asked| asked.path().ends_with("/lock") || asked.query("ID").is_some()).is_empty());
}

#[test]
fn a_redirect_is_followed_without_credentials_and_never_turns_a_write_into_a_read() {
    let elsewhere = Web::serve(|_| reply(200, state(1)));
    let target = elsewhere.url.clone();
    let server = Web::serve(move |_| reply_with(302, &[("location", &target)], ""));
    let place =
        Place::http_on(&server, Dialect::Plain).without("lock_address").with("headers", json!({"x-key": "secret"}));
    let ours = Ours::at(&place);
    assert_eq!(ours.read().bytes, state(1));
    std::assert_matches!(ours.write(state(2), &ours.read()), Err(WriteError::Failed(_)));
    assert_eq!(server.asked(|_| true)[0].header("x-key"), "secret");
    assert!(
        elsewhere
            .asked(|asked| asked.headers.contains_key("authorization") || asked.headers.contains_key("x-key"))
            .is_empty()
    );
}

#[test]
fn a_server_that_reformats_states_causes_no_conflict() {
    let answer = answerer(Dialect::Plain);
    let pretty = |body| {
        serde_json::from_slice::<Value>(&bytes::Bytes::clone(&body)).map_or(body, |json| format!("{json:#}").into())
    };
    let ours = Ours::at(&Place::http_on(&Web::serve(move |asked| Some(answer(asked)?.map(pretty))), Dialect::Plain));
    ours.lock();
    ours.write(state(2), &ours.write(state(1), &ours.read()).unwrap()).unwrap();
    assert_eq!(super::ours::parsed(&ours.read())["serial"], 2);
}

#[test]
fn a_certificate_must_be_trusted_and_name_the_server() {
    let place = Place::http_on(&Web::serve_tls(answerer(Dialect::Plain)), Dialect::Plain).with("retry_max", 0);
    let trusting = place.clone().with("client_ca_certificate_pem", CERTIFICATE.pem.as_str());
    assert_has(&Ours::at(&place).read_error(), "certificate");
    Ours::at(&trusting).store(state(1));
    let other_name = trusting.clone().with("address", place.text("address").replace("127.0.0.1", "localhost"));
    assert_has(&Ours::at(&other_name).read_error(), "not valid for name");
    assert_eq!(Ours::at(&place.with("skip_cert_verification", "true")).read().bytes, state(1));
}

#[test]
fn a_lock_that_we_never_got_is_never_unlocked() {
    for status in [500, 423] {
        let server = Web::serve(move |_| reply(status, ""));
        let ours = Ours::at(&Place::http_on(&server, Dialect::Plain).with("retry_max", 0));
        ours.try_lock(&record()).unwrap_err();
        _ = RUNTIME.block_on(ours.0.unlock());
        assert!(server.asked(|asked| asked.method == "UNLOCK").is_empty());
    }
}

#[test]
fn a_probe_neither_refuses_a_run_nor_stays_when_abandoned() {
    let is_unlock = |asked: &Asked| asked.method == "UNLOCK";
    let server = relay(&serve(Dialect::Plain).url, once(Fault::Delay(Duration::from_millis(300)), is_unlock));
    let place = Place::http_on(&server, Dialect::Plain);
    let watcher = Ours::at(&place);
    let probe = RUNTIME.spawn(async move { watcher.0.holder().await });
    wait_until("the probe", || !server.asked(|_| true).is_empty());
    probe.abort();
    Ours::at(&place).lock();
}
