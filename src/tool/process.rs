//! Starts child processes, each in a session of its own so that the terminal's signals miss it.

use std::{
    ffi::OsStr,
    fs::{self, TryLockError},
    io,
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use super::Env;

/// Variables that would change what a command does behind our back. The estate reads the ones that mean something.
fn steers_the_binary(name: &str) -> bool {
    let prefixes = ["TF_CLI_ARGS", "TF_LOG", "TF_TEMP_LOG_PATH"];
    ["TF_WORKSPACE", "TF_DATA_DIR", "TF_STATE_PERSIST_INTERVAL"].contains(&name)
        || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// The exit status of a binary that panicked.
const BINARY_PANIC: i32 = 11;

pub struct Invocation(Command);

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Bytes,
    pub stderr: String,
}

impl Invocation {
    pub fn new(program: impl AsRef<OsStr>, dir: &Path, env: &Env) -> Self {
        let mut command = Command::new(program);
        command.current_dir(dir).env_clear().envs(env).env("PWD", dir).stdin(Stdio::null());
        // SAFETY: setsid is async-signal-safe, and nothing else runs between fork and exec.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Self(command)
    }

    /// With the environment that the binary gets, and passes on to its providers.
    pub fn of_binary(program: &Path, dir: &Path, env: &Env) -> Self {
        let mut invocation = Self::new(program, dir, env);
        for name in env.keys().filter(|name| steers_the_binary(name)) {
            invocation.0.env_remove(name);
        }
        invocation.env("CHECKPOINT_DISABLE", "1")
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    fn spawn(&mut self) -> anyhow::Result<Child> {
        let command = self.0.as_std();
        let program = command.get_program().to_string_lossy().into_owned();
        tracing::info!(program, verb = ?command.get_args().next(), dir = ?command.get_current_dir(), "starting");
        self.0.spawn().with_context(|| format!("cannot start {program}"))
    }

    /// Dropping the future kills the process and all that it started.
    pub async fn output(mut self) -> anyhow::Result<Finished> {
        self.0.stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = self.spawn()?;
        let group = Group(pid(&child));
        let output = child.wait_with_output().await?;
        group.spare_unless_crashed(output.status);
        let stderr = String::from_utf8_lossy_owned(output.stderr);
        Ok(Finished { status: output.status, stdout: output.stdout.into(), stderr })
    }

    /// As `output`, but hands over each line of stdout as it comes.
    pub async fn lines(mut self, mut each: impl FnMut(&[u8])) -> anyhow::Result<Finished> {
        self.0.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn()?;
        let group = Group(pid(&child));
        let (stdout, mut errors) = child.stdout.take().zip(child.stderr.take()).context("no pipes to the process")?;
        let mut stderr = Vec::new();
        let read = async {
            let mut lines = BufReader::with_capacity(1 << 16, stdout).split(b'\n');
            while let Some(line) = lines.next_segment().await? {
                each(&line);
            }
            Ok(())
        };
        // Something that it left running, such as a tunnel, may hold the pipes open for good.
        let outlived = async {
            let _ = child.wait().await;
            tokio::time::sleep(Duration::from_secs(2)).await;
        };
        tokio::select! {
            biased;
            read = async { tokio::try_join!(read, errors.read_to_end(&mut stderr)) } => drop(read?),
            () = outlived => {}
        }
        let status = child.wait().await?;
        group.spare_unless_crashed(status);
        Ok(Finished { status, stdout: Bytes::new(), stderr: String::from_utf8_lossy_owned(stderr) })
    }

    /// Starts a server and reads the first line that it prints.
    pub async fn greeting(mut self) -> anyhow::Result<(Server, String)> {
        // SAFETY: prctl is async-signal-safe.
        #[cfg(target_os = "linux")]
        unsafe {
            self.0.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
        };
        self.0.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = self.spawn()?;
        let group = Group(pid(&child));
        let mut lines = BufReader::new(child.stdout.take().context("no pipe to the process")?).lines();
        let greeting = lines.next_line().await?.context("the process printed nothing")?;
        Ok((Server { _group: group, _child: child, _stdout: lines.into_inner() }, greeting))
    }

    /// Starts a helper that learns of our end when its stdin closes. Its stdout is this descriptor.
    pub fn companion(mut self, stdout: OwnedFd) -> anyhow::Result<Child> {
        self.0.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::null());
        self.spawn()
    }

    /// Starts a process that outlives us, with its output in files.
    pub fn detach(mut self, stdout: &Path, stderr: &Path) -> anyhow::Result<Detached> {
        let create = |path| fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let output = create(stdout)?;
        // The lock goes with the descriptor, so it lasts exactly as long as the process.
        output.lock()?;
        self.0.stdout(output).stderr(create(stderr)?);
        let child = self.spawn()?;
        Ok(Detached { pid: pid(&child), child })
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Kills a process group when dropped.
struct Group(Option<Pid>);

impl Group {
    /// A hook may leave a tunnel running on purpose. A binary that crashed leaves its providers.
    fn spare_unless_crashed(mut self, status: ExitStatus) {
        self.0.take_if(|_| status.code().is_some_and(|code| code != BINARY_PANIC));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Runs until it is dropped.
pub struct Server {
    _group: Group,
    _child: Child,
    _stdout: BufReader<ChildStdout>,
}

/// Dropping it leaves the process running.
pub struct Detached {
    child: Child,
    pid: Option<Pid>,
}

impl Detached {
    /// Call it once: at a second signal the binary exits without saving.
    pub fn interrupt(&self) {
        if let Some(pid) = pid(&self.child) {
            let _ = kill_process(pid, Signal::INT);
        }
    }

    /// Ends the process and whatever it left behind: providers and provisioners.
    pub fn kill(&self) {
        drop(Group(self.pid));
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}

/// Whether the process that was detached with this stdout is alive, whoever started it.
pub fn still_running(stdout: &Path) -> bool {
    fs::File::open(stdout).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
