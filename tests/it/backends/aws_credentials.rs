//! SeaweedFS accepts only `testkey`, so a request that succeeds was signed with what the chain should find.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tfcompose::backend::OpenError;

use super::{
    ours::{Ours, assert_has, refusal, spec},
    place::Place,
    servers::{
        MOTO, RUNTIME,
        relay::relay,
        web::{Asked, Web, reply, reply_json},
    },
};
use crate::support::{Estate, wait_until};

const GOOD_KEYS: &str = "aws_access_key_id = testkey\naws_secret_access_key = testsecret\n";
const ROLE: &str = "arn:aws:iam::111122223333:role/deploy";

fn in_minutes(minutes: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_mins(minutes)
}

/// A place without keys, whose home directory has these files.
fn at_home(files: &[(&str, &str)]) -> (Estate, Place) {
    let home = Estate::new(files);
    let place = Place::s3().with_env("AWS_ACCESS_KEY_ID", "").with_env("AWS_SECRET_ACCESS_KEY", "");
    let place = place.with_env("HOME", home.root.to_str().unwrap()).with_env("PATH", &home.env["PATH"]);
    (home, place)
}

fn with_keys(place: Place, id: &str) -> Place {
    place.with_env("AWS_ACCESS_KEY_ID", id).with_env("AWS_SECRET_ACCESS_KEY", "other")
}

fn sts(minutes: i64) -> Web {
    Web::serve(move |asked| {
        let (action, expiration) = (&asked.form()["Action"], in_minutes(minutes));
        let keys = "<AccessKeyId>testkey</AccessKeyId><SecretAccessKey>testsecret</SecretAccessKey>";
        let result = format!("<Credentials>{keys}<Expiration>{expiration}</Expiration></Credentials>");
        reply(200, format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"))
    })
}

fn signer(asked: &Asked) -> &str {
    asked.header("authorization").split(['=', '/']).nth(1).unwrap_or_default()
}

#[track_caller]
fn assert_let_in(place: &Place) {
    assert!(Ours::at(place).read().bytes.is_empty());
}

#[test]
fn settings_beat_a_named_profile_which_beats_the_environment() {
    let profiles = format!("[good]\n{GOOD_KEYS}[bad]\naws_access_key_id = bad\naws_secret_access_key = bad\n");
    let (_home, place) = at_home(&[(".aws/credentials", &profiles)]);
    assert_let_in(&place.clone().with("profile", "bad").with("access_key", "testkey").with("secret_key", "testsecret"));
    assert_let_in(&with_keys(place.clone(), "bad").with("profile", "good"));
    assert_let_in(&place.clone().with_env("AWS_PROFILE", "good"));
    assert_has(&Ours::at(&with_keys(place.clone(), "bad").with_env("AWS_PROFILE", "good")).read_error(), "403");
    assert_has(&Ours::at(&place.with("profile", "typo")).read_error(), "AWS profile typo does not exist");
}

#[test]
fn a_role_is_assumed_once_for_many_members() {
    let sts = sts(60);
    let role = json!({"role_arn": ROLE, "duration": "1h30m", "external_id": "x&y", "tags": {"team": "a"}});
    let members: Vec<_> = (0..20)
        .map(|n| {
            let place =
                with_keys(Place::s3(), "base").with_endpoint("sts", sts.url.as_str()).with("assume_role", role.clone());
            Ours::open(&spec(&place, format!("/member{n}").as_ref(), "default"))
        })
        .collect();
    RUNTIME.block_on(futures::future::try_join_all(members.iter().map(|member| member.0.read()))).unwrap();
    let [asked] = &sts.asked(|_| true)[..] else { panic!("not exactly one call") };
    let sent = ["RoleArn", "DurationSeconds", "ExternalId", "Tags.member.1.Key"].map(|name| asked.form()[name].clone());
    assert_eq!((signer(asked), sent), ("base", [ROLE, "5400", "x&y", "team"].map(String::from)));
}

#[test]
fn credentials_are_renewed_before_they_expire() {
    let sts = sts(1);
    let ours = Ours::at(&with_keys(Place::s3(), "base").with_endpoint("sts", sts.url.as_str()).with("role_arn", ROLE));
    wait_until("a second call", || ours.read().bytes.is_empty() && sts.asked(|_| true).len() > 1);
}

#[test]
fn refused_keys_are_read_again() {
    let (home, place) =
        at_home(&[(".aws/credentials", "[default]\naws_access_key_id = old\naws_secret_access_key = old")]);
    let ours = Ours::at(&place);
    assert_has(&ours.read_error(), "403");
    home.write(".aws/credentials", &format!("[default]\n{GOOD_KEYS}"));
    wait_until("the new keys", || RUNTIME.block_on(ours.0.read()).is_ok());
}

#[test]
fn profiles_chain_roles_and_a_circle_is_reported() {
    let config = format!(
        "[profile outer]\nrole_arn = outer\nsource_profile = inner\n\
         [profile inner]\nrole_arn = inner\nsource_profile = base\n\
         [profile base]\naws_access_key_id = base\naws_secret_access_key = other\n\
         [profile outside]\nrole_arn = outside\ncredential_source = Environment\n\
         [profile circle]\nrole_arn = {ROLE}\nsource_profile = circle\n"
    );
    let ((_home, place), sts) = (at_home(&[("elsewhere", &config)]), sts(60));
    let place = place.with_endpoint("sts", sts.url.as_str()).with("shared_config_files", json!(["~/elsewhere"]));
    assert_let_in(&place.clone().with("profile", "outer"));
    assert_let_in(&with_keys(place.clone(), "variables").with("profile", "outside"));
    let calls: Vec<_> =
        sts.asked(|_| true).iter().map(|it| format!("{} by {}", it.form()["RoleArn"], signer(it))).collect();
    assert_eq!(calls, ["inner by base", "outer by testkey", "outside by variables"]);
    assert_has(&Ours::at(&place.with("profile", "circle")).read_error(), "circle");
}

#[test]
fn web_identity_comes_from_settings_the_environment_or_a_profile() {
    let config = format!("[profile ci]\nrole_arn = {ROLE}\nweb_identity_token_file = @ROOT@/token\n");
    let ((home, place), sts) = (at_home(&[("token", "jwt\n"), (".aws/config", &config)]), sts(60));
    let (place, file) = (place.with_endpoint("sts", sts.url.as_str()), home.root.join("token"));
    assert_let_in(
        &place.clone().with("assume_role_with_web_identity", json!({"role_arn": ROLE, "web_identity_token": "jwt"})),
    );
    assert_let_in(
        &place.clone().with_env("AWS_ROLE_ARN", ROLE).with_env("AWS_WEB_IDENTITY_TOKEN_FILE", file.to_str().unwrap()),
    );
    assert_let_in(&place.with("profile", "ci"));
    assert_eq!(sts.asked(|asked| asked.form()["WebIdentityToken"] == "jwt" && signer(asked).is_empty()).len(), 3);
}

#[test]
fn a_credential_process_runs_in_each_members_directory() {
    let keys = |id| json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "testsecret"}).to_string();
    let (home, place) = at_home(&[
        (
            ".aws/config",
            "[default]\ncredential_process = cat 'keys.json' || cat ~/a/keys.json\n[profile broken]\ncredential_process = echo log in first >&2 && false\n",
        ),
        ("a/keys.json", &keys("testkey")),
        ("b/keys.json", &keys("other")),
    ]);
    let member = |dir| Ours::open(&spec(&place, &home.root.join(dir), "default"));
    // The first has no such file, and so looks up what members usually share.
    assert!(member("").read().bytes.is_empty());
    assert!(member("a").read().bytes.is_empty());
    assert_has(&member("b").read_error(), "403");
    assert_has(&Ours::at(&place.with("profile", "broken")).read_error(), "log in first");
}

#[test]
fn single_sign_on_uses_the_cached_token() {
    let portal = Web::serve(|_| {
        let expiration = in_minutes(60).as_millisecond();
        let keys = json!({"accessKeyId": "testkey", "secretAccessKey": "testsecret", "sessionToken": "session", "expiration": expiration});
        reply_json(200, json!({"roleCredentials": keys}))
    });
    let s3 = Web::serve(|_| reply(404, "<Error><Code>NoSuchKey</Code></Error>"));
    let config = "[default]\nsso_session = test\nsso_account_id = 111122223333\nsso_role_name = deploy\n\
                  [sso-session test]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid/start\n";
    // Named by the SHA-1 of the session's name.
    let cache = ".aws/sso/cache/a94a8fe5ccb19ba61c4c0873d391e987982fbbd3.json";
    let token = json!({"accessToken": "cached", "expiresAt": in_minutes(60).to_string()}).to_string();
    let (home, place) = at_home(&[(".aws/config", config), (cache, &token)]);
    let place = place.through(&s3).with_endpoint("sso", portal.url.as_str());
    assert_let_in(&place);
    assert_eq!(portal.asked(|asked| asked.header("x-amz-sso_bearer_token") == "cached").len(), 1);
    assert_eq!(
        s3.asked(|asked| signer(asked) == "testkey" && asked.header("x-amz-security-token") == "session").len(),
        1
    );

    fs::remove_file(home.root.join(cache)).unwrap();
    assert_has(&Ours::at(&place.with("profile", "default")).read_error(), "aws sso login");
}

#[test]
fn a_containers_role_is_the_last_resort() {
    let agent = Web::serve(|_| {
        let expiration = in_minutes(60).to_string();
        reply_json(
            200,
            json!({"AccessKeyId": "task", "SecretAccessKey": "other", "Token": "session", "Expiration": expiration}),
        )
    });
    let ((_home, place), sts) = (at_home(&[]), sts(60));
    let place = place.with_endpoint("sts", sts.url.as_str()).with("role_arn", ROLE);
    assert_let_in(&place.with_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url));
    assert_eq!(sts.asked(|asked| signer(asked) == "task").len(), 1);
}

#[test]
fn the_account_of_an_assumed_role_is_checked_before_any_request() {
    let s3 = relay(&MOTO.url(), |_| None);
    let place =
        Place::s3().through(&s3).with_endpoint("sts", MOTO.url()).with("assume_role", json!({"role_arn": ROLE}));
    let error = |name, account| Ours::at(&place.clone().with(name, json!([account]))).read_error();
    assert_has(&error("allowed_account_ids", "999999999999"), "111122223333 is not in allowed_account_ids");
    assert_has(&error("forbidden_account_ids", "111122223333"), "111122223333 is in forbidden_account_ids");
    assert!(s3.asked(|_| true).is_empty());
    assert_has(&error("allowed_account_ids", "111122223333"), "NoSuchBucket");
}

#[test]
fn a_profile_that_redirects_requests_is_left_to_the_binary() {
    let (_home, place) = at_home(&[(".aws/config", "[default]\nendpoint_url = http://127.0.0.1:1\n")]);
    assert!(
        matches!(refusal(&place), OpenError::Unsupported(reason) if reason.contains("endpoint_url in AWS profile default"))
    );
}
