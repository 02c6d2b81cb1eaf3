//! What every backend must do beside each stock binary.

use tfcompose::backend::{Holder, Keeper, LockError, Locking};

use super::{
    ours::{assert_has, parsed, record, state},
    place::Place,
    servers::http::Dialect,
    stock::Stock,
};

/// Whether a lock outlives its holder, and `force-unlock` frees it.
fn stores_locks(place: &Place) -> bool {
    !matches!(place.kind, "local" | "pg")
}

fn each_reads_what_the_other_wrote(stock: &Stock, workspace: &str) {
    stock.apply("stock", &[]).exits(0);
    let ours = stock.ours(workspace);
    ours.lock();
    let base = ours.read();
    assert_eq!(parsed(&base)["outputs"]["value"]["value"], "stock");
    let written = ours.write(state(10), &base).unwrap();
    ours.write(state(11), &written).unwrap();
    let repeated = ours.write(state(11), &written).unwrap();
    assert_eq!(repeated.bytes, state(11));
    ours.unlock();
    assert_eq!(stock.value(), "11");
}

fn our_lock_refuses_stock(stock: &Stock, place: &Place) {
    let ours = stock.ours("default");
    let record = ours.lock();
    ours.write(state(20), &ours.read()).unwrap();
    let refusal = stock.apply("refused", &[]).exits(1).says("Error acquiring the state lock");
    let holder = stock.ours("default").holder().unwrap();
    assert_eq!(holder.record.id, record.id);
    assert_eq!(stock.ours("default").refused().record.id, record.id);
    if stores_locks(place) {
        refusal.says(&holder.id);
        stock.run(&["force-unlock", "-force", &holder.id]).exits(0);
        assert_eq!(ours.holder(), None);
    }
    ours.unlock();
    assert_eq!((ours.holder(), ours.read().bytes), (None, state(20)));
}

fn stocks_lock_refuses_us_until_released(stock: &Stock, place: &Place) {
    let holding = stock.hold();
    let ours = stock.ours("default");
    let holder = ours.refused();
    assert_eq!(ours.holder().as_ref(), Some(&holder));
    assert!(holder.record.created.is_some() && holder.record.who != "unknown", "{holder:?}");
    assert_eq!(holder.keeper == Keeper::Record, stores_locks(place));
    assert_eq!(ours.read().bytes, state(20));

    ours.unlock();
    let outdated = Holder { id: "1".into(), ..holder.clone() };
    std::assert_matches!(ours.release(&outdated), Err(LockError::Held(now)) if *now == holder);
    let _alive = (!stores_locks(place)).then_some(holding);
    assert_eq!(ours.holder().as_ref(), Some(&holder));
    ours.release(&holder).unwrap();
    assert_eq!(ours.holder(), None);
}

fn a_change_behind_our_back_stays(stock: &Stock, place: &Place) {
    let ours = stock.ours("default");
    let record = ours.lock();
    let base = ours.read();
    // A lease refuses even a writer that does not lock.
    if place.kind == "azurerm" {
        stock.run(&["force-unlock", "-force", &record.id]).exits(0);
        assert_has(&ours.conflict(state(30), &base), "Lease");
    }
    // So does GitLab's lock.
    if place.settings.contains_key("lock_method") {
        ours.unlock();
    }
    stock.apply("behind", &["-lock=false"]).exits(0);
    assert_has(&ours.conflict(state(30), &base), "changed after it was read");
    ours.unlock();
    assert_eq!(stock.value(), "behind");
}

fn a_later_run_takes_the_lock_over(stock: &Stock) {
    let (earlier, later, record) = (stock.ours("default"), stock.ours("default"), record());
    earlier.try_lock(&record).unwrap();
    later.try_lock(&record).unwrap();
    later.write(state(40), &later.read()).unwrap();
    later.unlock();

    let successor = later.lock();
    earlier.conflict(state(41), &earlier.read());
    earlier.unlock();
    assert_eq!(earlier.holder().unwrap().record.id, successor.id);
    later.unlock();
}

fn a_kept_document_is_no_workspace(stock: &Stock, place: &Place) {
    let (default, named) = (stock.ours("default"), stock.ours("prod"));
    assert_eq!(named.kept(), None);
    named.discard_kept();
    let has_shelf = place.kind != "local";
    assert_eq!((default.keep("first"), named.keep("old"), named.keep("second")), (has_shelf, has_shelf, has_shelf));
    assert_eq!(stock.ours("prod").kept(), has_shelf.then(|| "second".into()));

    let unused = stock.ours("unused");
    unused.lock();
    assert!(unused.read().bytes.is_empty());
    unused.unlock();
    let listed = stock.run(&["workspace", "list"]).exits(0).stdout;
    // Terraform prints its warnings here too.
    let names: Vec<_> = listed.lines().filter(|line| line.starts_with([' ', '*'])).collect();
    assert_eq!(names, ["  default", "* prod"]);

    named.discard_kept();
    assert_eq!((default.kept(), named.kept()), (has_shelf.then(|| "first".into()), None));
}

fn works_beside(place: Place, binary: &'static str) {
    let stock = Stock::init(&place, binary);
    each_reads_what_the_other_wrote(&stock, "default");
    let ours = stock.ours("default");
    if ours.0.locking() == Locking::None {
        ours.store(state(20));
    } else {
        our_lock_refuses_stock(&stock, &place);
        stocks_lock_refuses_us_until_released(&stock, &place);
    }
    a_change_behind_our_back_stays(&stock, &place);
    if stores_locks(&place) && ours.0.locking() != Locking::None {
        a_later_run_takes_the_lock_over(&stock);
    }
    if place.kind != "http" {
        // We create this workspace, so the binary has to find it where we put it.
        stock.ours("prod").store(state(1));
        stock.run(&["workspace", "select", "prod"]).exits(0);
        each_reads_what_the_other_wrote(&stock, "prod");
        a_kept_document_is_no_workspace(&stock, &place);
    }
}

macro_rules! beside_both_binaries {
    ($($name:ident: $place:expr,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn tofu() {
                works_beside($place, "tofu");
            }

            #[test]
            fn terraform() {
                works_beside($place, "terraform");
            }
        }
    )*};
}

beside_both_binaries! {
    local: Place::local(),
    s3_lock_file: Place::s3().with("key", format!("odd +&=%é/{}", Place::s3().text("key"))),
    s3_table: Place::s3().without("use_lockfile").with_table(),
    s3_both: Place::s3().with_table().with("workspace_key_prefix", "spaces/all"),
    s3_unlocked: Place::s3().without("use_lockfile"),
    gcs: Place::gcs().with("encryption_key", "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="),
    azure: Place::azure(),
    http: Place::http(Dialect::Plain),
    gitlab: Place::http(Dialect::GitLab),
    pg: Place::pg(),
}
