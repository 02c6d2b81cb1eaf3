use std::path::Path;

use super::{
    ours::{Ours, assert_fails, assert_has, spec, state},
    place::{Place, sql},
    servers::{CERTIFICATE, CLOSED_PORT, POSTGRES},
    stock::Stock,
};
use crate::support::{BINARIES, Estate};

fn workspace(place: &Place, name: &str) -> Ours {
    Ours::open(&spec(place, Path::new("/"), name))
}

#[test]
fn denied_missing_and_unreachable_stores_name_the_cause() {
    let place = Place::pg();
    let at = |port: u16, database| {
        place.clone().with("conn_str", format!("postgres://postgres@127.0.0.1:{port}/{database}"))
    };
    assert_fails(&place.clone().with_env("PGPASSWORD", "wrong-secret"), &place, "password authentication failed");
    assert_fails(&at(POSTGRES.port, "absent"), &place, "database \"absent\" does not exist");
    assert_fails(&at(*CLOSED_PORT, "postgres"), &place, "refused");
    assert_fails(&place.clone().with("skip_table_creation", true), &place, "does not exist");
}

#[test]
fn a_first_apply_and_a_first_lock_exclude_each_other() {
    for binary in BINARIES {
        let stock = Stock::init(&Place::pg(), binary);
        let (ours, holding) = (stock.ours("default"), stock.hold());
        let holder = ours.refused();
        assert_has(&holder.record.info, "a first apply");
        ours.release(&holder).unwrap();
        drop(holding);

        ours.lock();
        assert!(ours.read().bytes.is_empty());
        stock.apply("refused", &[]).exits(1).says("Error acquiring the state lock");
        // As if killed: the placeholder stays, and must be a state that the binary accepts.
        drop(ours);
        stock.apply("first", &["-lock-timeout=1m"]).exits(0);
        assert_eq!(stock.value(), "first");
    }
}

#[test]
fn the_table_that_we_create_suits_the_binaries() {
    let place = Place::pg().with("schema_name", "odd \"name\"; --");
    let ours = Ours::at(&place);
    assert!(ours.read().bytes.is_empty());
    assert!(sql(place.database(), "SELECT 1 FROM pg_namespace WHERE nspname LIKE 'odd%'").is_empty());
    ours.store(state(1));
    for binary in BINARIES {
        assert_eq!(Stock::init(&place, binary).value(), "1");
    }
}

#[test]
fn nothing_is_written_once_the_connection_is_gone() {
    let place = Place::pg();
    let ours = Ours::at(&place);
    ours.store(state(1));
    ours.lock();
    let base = ours.read();
    let others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    sql(place.database(), &format!("SELECT pg_terminate_backend(pid, 60000) {others}"));
    assert_has(&ours.conflict(state(2), &base), "lock on the state is gone");
    ours.unlock();
    assert_eq!(ours.read().bytes, state(1));
    ours.store(state(2));
}

#[test]
fn more_members_than_the_server_has_connections_lock_at_once() {
    let place = Place::pg();
    let limit: usize = sql("postgres", "SHOW max_connections")[0].parse().unwrap();
    let members: Vec<_> = (0..limit + 1).map(|n| workspace(&place, &format!("it's {n}"))).collect();
    members.iter().for_each(|member| drop(member.lock()));
    members[0].unlock();
    let held = "SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid WHERE locktype = 'advisory' AND datname = current_database()";
    assert_eq!(sql(place.database(), held), [limit.to_string()]);
    members.iter().for_each(Ours::unlock);
    assert_eq!(sql(place.database(), "SELECT count(*) FROM terraform_remote_state.states"), ["0"]);
}

#[test]
fn libpq_variables_a_password_file_and_each_tls_mode_work() {
    let home = Estate::new(&[(".pgpass", "*:*:*:postgres:testsecret\n")]);
    let place = |host, mode, authority: &str| {
        let place = Place::new("pg", serde_json::json!({})).with_env("HOME", home.root.to_str().unwrap());
        let place = place
            .with_env("PGHOST", host)
            .with_env("PGPORT", POSTGRES.port.to_string())
            .with_env("PGSSLROOTCERT", authority);
        Ours::at(&place.with_env("PG_CONN_STR", format!("user=postgres sslmode={mode}")))
    };
    for (host, mode) in [("127.0.0.1", "disable"), ("127.0.0.1", "verify-full"), ("localhost", "verify-ca")] {
        assert!(place(host, mode, &CERTIFICATE.path).read().bytes.is_empty());
    }
    assert_has(&place("localhost", "verify-full", &CERTIFICATE.path).read_error(), "not valid for name");
    assert_has(&place("127.0.0.1", "verify-ca", "").read_error(), "certificate");
}
