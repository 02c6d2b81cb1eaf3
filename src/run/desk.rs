//! What an operator can ask beside a run: who holds each lock, to release one, and what a state holds.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use super::{
    Event, Failure, LockView, NoticeKind, Options, ReleaseRecord, Stage, StoredObject, StoredView,
    prepare::Run,
    session::{Outlet, Session},
    setup::{self, Setup},
    stock::Stock,
    vault::{self, Vault},
};
use crate::{
    compose::State,
    estate::{Estate, MemberId, Setting},
    name::MemberName,
    plan::{Secrets, Values, text::one_line},
    tool::Tool,
};

/// How often the dashboard looks at the locks, and how much later for each member, to spare a large estate's backend.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY_EACH: Duration = Duration::from_millis(50);

pub enum Request {
    RefreshLocks,
    Release(MemberName, String),
    Browse(MemberName),
}

pub fn stored_view(state: Option<&State>, secrets: &Secrets) -> StoredView {
    let Some(state) = state else { return StoredView::default() };
    let resources = state.objects().filter_map(|object| {
        let values = state.values(object, secrets)?;
        let deposed = object.deposed().map_or_default(|key| format!(" (deposed {})", one_line(&key)));
        Some(StoredObject {
            address: secrets.mask_address(&object.address()) + &deposed,
            tainted: object.is_tainted(),
            values,
        })
    });
    let outputs = state.outputs.iter().filter_map(|(name, output)| {
        Some((one_line(name), Values::stored_output(output.raw("value")?, output.flag("sensitive"), secrets)))
    });
    StoredView { serial: Some(state.serial), resources: resources.collect(), outputs: outputs.collect() }
}

/// Answers for whichever run is current, and never ends.
pub async fn serve(mut current: watch::Receiver<Option<Rc<Run>>>, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut shown = BTreeMap::new();
    loop {
        let run = current.borrow().clone();
        let pause = LOOK_EVERY + LOOK_EVERY_EACH * run.as_ref().map_or(0, |run| run.selected.len() as u32);
        let request = tokio::select! {
            biased;
            Ok(()) = current.changed() => {
                shown.clear();
                Some(Request::RefreshLocks)
            }
            Some(request) = requests.recv() => Some(request),
            () = tokio::time::sleep(pause) => None,
        };
        drop(run);
        let Some(run) = current.borrow().clone() else { continue };
        let (session, estate) = (&run.session, run.estate());
        match &request {
            Some(Request::Browse(name)) => match browse(&run, name).await {
                Ok(stored) => session.emit(Event::Stored { member: name.clone(), stored: Arc::new(stored) }),
                Err(failure) => session.notice(NoticeKind::Error, failure),
            },
            Some(Request::Release(name, lock)) => {
                match release_in(session, &estate, &run.setting, &run.vault, name, lock).await {
                    Ok(()) => session.notice(NoticeKind::Info, format!("released the lock of {name}")),
                    Err(failure) => session.notice(NoticeKind::Error, failure),
                }
            }
            Some(Request::RefreshLocks) | None => {}
        }
        // A probe takes the lock for a moment, which could turn our own apply away.
        let may_probe =
            matches!(request, Some(Request::RefreshLocks | Request::Release(..))) && !session.control.applying.get();
        let members = run.selected.iter().copied().filter(|id| may_probe || !run.vault.needs_probe(*id));
        vault::each(members, async |id| (id, run.vault.look(id, &estate[id].dir).await)).await.into_iter().for_each(
            |(id, lock)| {
                if !matches!(lock, LockView::Ours { .. }) && run.vault.is_locked(id) {
                    return;
                }
                if shown.insert(id, lock.clone()).as_ref() != Some(&lock) || request.is_some() {
                    session.emit(Event::Lock { member: estate[id].name.clone(), lock });
                }
            },
        );
    }
}

/// A plan takes no lock, but whoever holds one may be about to make it stale.
pub async fn show_held_locks(run: &Run) -> Result<(), Failure> {
    let estate = run.estate();
    for (id, held) in run.vault.held(&estate, run.selected.iter().copied()).await {
        run.session.emit(Event::Lock { member: estate[id].name.clone(), lock: LockView::Held(held) });
    }
    Ok(())
}

/// Shows the state that the run works from, so that the plan on screen stays what was read.
async fn browse(run: &Run, name: &MemberName) -> Result<StoredView, Failure> {
    let id = run.estate().id(name).map_err(|problem| run.session.refusal(&problem))?;
    if !run.involved().contains(&id) || (run.vault.state(id).is_none() && run.session.stage() < Stage::Pull) {
        run.pull_one(id).await?;
    }
    Ok(stored_view(run.vault.state(id).as_deref(), &run.session.secrets))
}

async fn release_in(
    session: &Session,
    estate: &Estate,
    setting: &Setting,
    vault: &Vault,
    name: &MemberName,
    lock: &str,
) -> Result<(), Failure> {
    let id = estate.id(name).map_err(|problem| session.refusal(&problem))?;
    let holder = match estate[id].native {
        true => vault.release(id, lock).await?.record.who,
        false => force_unlock(session, estate, setting, id, lock)
            .await
            .map(|()| "unknown".into())
            .map_err(|error| session.failure(error).of(name))?,
    };
    // A record of its own, since the run in hand may have ended or may never apply anything.
    let entry = Session::new(&session.dir, Outlet::unheard());
    let record =
        ReleaseRecord { member: name.clone(), lock: one_line(lock), holder: one_line(&holder), at: Timestamp::now() };
    entry.ledger.borrow_mut().releases.push(record);
    session
        .home
        .record(&entry.report(Ok(())))
        .map_err(|error| session.failure(format!("the lock was released, but {error:#}")))
}

async fn force_unlock(
    session: &Session,
    estate: &Estate,
    setting: &Setting,
    id: MemberId,
    lock: &str,
) -> anyhow::Result<()> {
    let member = &estate[id];
    let tool = Tool::find(member.binary.as_ref().unwrap_or(&setting.binary), member.env(), &setting.dir).await?;
    let work = session.home.work_dir(&format!("{}-unlock", session.id))?;
    let stock = Stock::new(tool, member, &session.home, &work.path)?;
    stock.init().await?;
    stock.force_unlock(lock).await
}

/// Does work that needs the estate and its backends, and no plan.
async fn outside_a_run<T: Send + 'static>(
    options: &Options,
    work: impl AsyncFnOnce(&Session, &Setup, &Vault, &Options) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let (options, runtime) = (options.clone(), tokio::runtime::Handle::current());
    let done = tokio::task::spawn_blocking(move || {
        let session = Rc::new(Session::new(&options.dir, Outlet::unheard()));
        let setup = Setup::read(Setup::setting(&options, &session, None)?, &session)?;
        let estate = &setup.estate;
        let vault = Vault::new(&session, session.lock.clone(), estate.ids().map(|id| (id, &estate[id], 0)));
        session.enter(Stage::Lock);
        runtime.block_on(work(&session, &setup, &vault, &options))
    });
    done.await.unwrap_or_else(|error| Err(Failure::new(Stage::Lock, error.to_string())))
}

/// The lock of each selected member, without planning.
pub async fn locks(options: &Options) -> Result<Vec<(MemberName, LockView)>, Failure> {
    outside_a_run(options, async |session, Setup { estate, .. }, vault, options| {
        let selected = setup::select(estate, options, session)?;
        Ok(vault::each(selected, async |id| (estate[id].name.clone(), vault.look(id, &estate[id].dir).await)).await)
    })
    .await
}

/// Frees the lock with this `Holder::id` and records that in the run history.
pub async fn release(options: &Options, member: &MemberName, lock: &str) -> Result<(), Failure> {
    let (member, lock) = (member.clone(), lock.to_owned());
    outside_a_run(options, async move |session, Setup { estate, setting }, vault, _| {
        release_in(session, estate, setting, vault, &member, &lock).await
    })
    .await
}
