//! A scratch estate, and the executables run on it in an emptied environment.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::Value;

pub const BINARIES: [&str; 2] = ["tofu", "terraform"];
pub const TFCOMPOSE: &str = env!("CARGO_BIN_EXE_tfcompose");

pub struct Estate {
    _scratch: tempfile::TempDir,
    pub root: PathBuf,
    /// A directory beside the estate, for files that are not part of it. Also `$HOME`.
    pub outside: PathBuf,
    pub env: BTreeMap<String, String>,
}

impl Estate {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let (root, outside) = (base.join("estate"), base.join("home"));
        fs::create_dir(&root).unwrap();
        fs::create_dir(&outside).unwrap();
        let inherited = ["PATH", "TF_CLI_CONFIG_FILE"]
            .map(|name| (name, std::env::var(name).unwrap_or_else(|_| panic!("{name} is unset: run scripts/test"))));
        let fixed = [
            ("HOME", outside.to_str().unwrap()),
            ("USER", "tester"),
            ("CHECKPOINT_DISABLE", "1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
        .map(|(name, value)| (name, value.to_owned()));
        let env = inherited.into_iter().chain(fixed).map(|(name, value)| (name.to_owned(), value)).collect();
        let estate = Self { _scratch: scratch, root, outside, env };
        for (name, text) in files {
            estate.write(name, text);
        }
        estate
    }

    /// `@ROOT@` in the text stands for the estate's path.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("@ROOT@", self.root.to_str().unwrap())).unwrap();
    }

    /// Empty for a missing file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn command(&self, program: &str, dir: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.root.join(dir)).env_clear().envs(&self.env).stdin(Stdio::null());
        command
    }

    pub fn tfcompose(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(TFCOMPOSE, "", args))
    }

    pub fn stock(&self, binary: &str, dir: &str, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(binary, dir, args))
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        Self::from(command.output().unwrap())
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts on stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// The seeds that `TFCOMPOSE_SEEDS=FROM..TO` names, or else these.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(asked) = std::env::var("TFCOMPOSE_SEEDS") else { return usual };
    let (from, to) = asked.split_once("..").expect("TFCOMPOSE_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}
