//! The real binary, on a data directory of its own. A server that logs a panic fails its test.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::{Client, Login, Port, Push, Report, eventually};

/// A command that runs `FRESHET_BIN`, or else the binary that Cargo built, unaffected by the developer's settings.
pub fn freshet() -> Command {
    freshet_in(None)
}

fn freshet_in(namespace: Option<&str>) -> Command {
    let built = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("freshet");
    let binary = std::env::var_os("FRESHET_BIN").map_or_else(built, PathBuf::from);
    assert!(binary.is_file(), "{} is missing: run `make test`, or set FRESHET_BIN", binary.display());
    let mut command = Command::new(if namespace.is_some() { Path::new("ip") } else { &binary });
    if let Some(namespace) = namespace {
        command.args(["netns", "exec", namespace]).arg(binary);
    }
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FRESHET_")) {
        command.env_remove(name);
    }
    command
}

pub struct Server {
    /// Added to the command line at each start.
    pub flags: Vec<String>,
    /// Added to the environment at each start.
    pub env: Vec<(String, String)>,
    /// The network namespace that it runs in, if not ours.
    pub namespace: Option<String>,
    process: Option<Child>,
    port: Port,
    home: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    pub fn with(flags: &[&str]) -> Self {
        let mut server = Self::prepare(flags, &[]);
        server.launch();
        server
    }

    /// A server that is not running yet.
    pub fn prepare(flags: &[&str], env: &[(&str, &str)]) -> Self {
        Self {
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            env: env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            namespace: None,
            process: None,
            port: Port::reserve(),
            home: TempDir::with_prefix("freshet-test-").unwrap(),
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is not running").id()
    }

    /// Whether SIGSTOP has stopped it.
    pub fn is_frozen(&self) -> bool {
        let status = |process: &Child| fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
        self.process.as_ref().is_some_and(|process| status(process).contains("State:\tT"))
    }

    /// A path in the directory that is removed with the server.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("data")
    }

    pub fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres dbname=postgres", self.port())
    }

    /// What all its runs have printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }

    pub fn command(&self) -> Command {
        let mut command = freshet_in(self.namespace.as_deref());
        command.arg("--data-dir").arg(self.data_dir()).args(["--port", &self.port().to_string()]);
        command.args(&self.flags).envs(self.env.iter().cloned()).stdin(Stdio::null());
        command
    }

    /// Starts the process, and waits until it answers.
    pub fn launch(&mut self) {
        if let Err(status) = self.try_launch() {
            panic!("the server did not start: {status}");
        }
    }

    /// Starts the process, and waits for nothing.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the server is running");
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.process = Some(self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    /// As `launch`, for a server that may exit instead.
    pub fn try_launch(&mut self) -> Result<(), ExitStatus> {
        self.spawn();
        let mut exit = None;
        eventually("the server answers", || {
            exit = self.exit_status();
            let is_starting = |error: Report| matches!(error.code.as_str(), "08006" | "57P03");
            exit.is_some() || !self.try_connect().is_err_and(is_starting)
        });
        exit.map_or(Ok(()), Err)
    }

    /// `None` while it runs, and after this has told of its end.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().unwrap()?;
        self.process = None;
        Some(status)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// `kill -9`, and a start on the same directory and port.
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.launch();
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: the child has not been waited for, so its id is still its own.
        unsafe { libc::kill(self.pid() as libc::pid_t, signal) };
    }

    /// Sends the signal, and waits for the process to end.
    pub fn stop(&mut self, signal: libc::c_int) -> ExitStatus {
        self.signal(signal);
        let mut exit = None;
        eventually("the server exits", || {
            exit = self.exit_status();
            exit.is_some()
        });
        exit.unwrap()
    }

    /// SIGTERM, and a start on the same directory and port.
    pub fn restart(&mut self) {
        assert!(self.stop(libc::SIGTERM).success());
        self.launch();
    }

    /// Connects as postgres, with the server's `FRESHET_PASSWORD` if it has one.
    pub fn try_connect(&self) -> Result<Client, Report> {
        let password = self.env.iter().find(|(name, _)| name == "FRESHET_PASSWORD").map_or("", |(_, value)| value);
        self.login(Login { password, ..Login::default() })
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.try_connect().unwrap()
    }

    pub fn login(&self, login: Login) -> Result<Client, Report> {
        Client::open(self.port(), login)
    }

    /// Starts a push query on a new connection.
    #[track_caller]
    pub fn push(&self, sql: &str) -> Push {
        self.connect().push(sql)
    }

    /// Sets the variables by which libpq, and the clients that imitate it, find this server.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PG")) {
            command.env_remove(name);
        }
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")]);
        command.env("PGPORT", self.port().to_string()).env("LC_ALL", "C.UTF-8").env("TZ", "UTC");
        command
    }

    /// The most resident memory that the process has had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
    }

    /// The processor time that it has used, in hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    }

    /// The size of the data directory's files, without their holes.
    pub fn disk_bytes(&self) -> u64 {
        let size = |found: fs::Metadata| found.len().min(found.blocks() * 512);
        self.files().iter().filter_map(|path| path.metadata().ok()).map(size).sum()
    }

    /// Every file under the data directory.
    pub fn files(&self) -> Vec<PathBuf> {
        let (mut files, mut pending) = (Vec::new(), vec![self.data_dir()]);
        while let Some(path) = pending.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => files.push(path),
            }
        }
        files
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the server's log ends:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        } else {
            assert!(!log.contains("panicked"), "the server panicked:\n{log}");
        }
    }
}
