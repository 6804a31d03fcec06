//! Child processes that end with their test, and the machinist binary in a home of its own.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use tempfile::TempDir;

use super::rig::Account;

pub struct Process {
    child: Child,
    log: PathBuf,
    words: Vec<OsString>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn();
        let program = command.get_program();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {program:?}; tests/run installs it: {error}")),
            words: [program].into_iter().chain(command.get_args()).map(Into::into).collect(),
            log,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// With the same arguments, in this process's environment.
    pub fn restart(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        *self = Self::spawn(Command::new(&self.words[0]).args(&self.words[1..]), self.log.clone());
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends SIGTERM and waits.
    pub fn terminate(&mut self) -> ExitStatus {
        assert!(Command::new("bash").args(["-c", &format!("kill {}", self.child.id())]).status().unwrap().success());
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

pub struct Home {
    folder: TempDir,
    /// Set for every command.
    pub env: Vec<(&'static str, String)>,
    pub(super) account: Option<Account>,
}

impl Home {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new(), account: None }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_machinist"));
        command.args(args).current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path()).env("TZ", "UTC");
        command.env("MACHINIST_DATA_DIR", self.path("data")).env("MACHINIST_LISTEN", "127.0.0.1:0");
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
        command.env("AWS_ACCESS_KEY_ID", "dummy").env("AWS_SECRET_ACCESS_KEY", "dummy").envs(self.env.clone());
        self.account.iter().for_each(|account| account.lend(args, &mut command));
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args), self.path(format!("{}.log", args[0])))
    }

    /// Runs a command that must succeed, and returns its output.
    pub fn run(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a command that must exit with 1, and returns its error output.
    pub fn refuse(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{args:?} was not refused: {error}");
        error
    }
}
