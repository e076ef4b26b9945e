//! A throwaway PostgreSQL: to follow, to write to, and to give the right answers.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Client, Login, Port, cache_dir, eventually, succeed};

pub struct Oracle {
    process: Option<Child>,
    programs: PathBuf,
    /// The user and group that it runs as, if those are not ours.
    owner: Option<(u32, u32)>,
    port: Port,
    home: TempDir,
}

impl Oracle {
    pub fn start() -> Self {
        Self::of(programs(), "")
    }

    /// With `wal_level = logical`.
    pub fn publisher() -> Self {
        Self::of(programs(), "wal_level = logical")
    }

    pub fn publisher_18() -> Self {
        let places = [
            PathBuf::from("/opt/freshet-test-postgres-18"),
            cache_dir().join("test-postgres-18"),
            "/usr/lib/postgresql/18".into(),
        ];
        let programs = places.map(|place| place.join("bin")).into_iter().find(|bin| bin.join("initdb").exists());
        Self::of(programs.expect("no PostgreSQL 18: run tests/setup.sh"), "wal_level = logical")
    }

    fn of(programs: PathBuf, settings: &str) -> Self {
        let (home, port) = (TempDir::with_prefix("freshet-oracle-").unwrap(), Port::reserve());
        // PostgreSQL refuses to run as root.
        let id = |flag| succeed(Command::new("id").args([flag, "postgres"])).trim().parse::<u32>().unwrap();
        let owner = (home.path().metadata().unwrap().uid() == 0).then(|| (id("-u"), id("-g")));
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(home.path(), Some(user), Some(group)).unwrap();
        }
        let mut oracle = Self { process: None, programs, owner, port, home };
        succeed(oracle.program("initdb").args([
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--locale=C.UTF-8",
            "-N",
        ]));
        oracle.write("postgresql.auto.conf", settings);
        oracle.launch();
        oracle
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.current_dir(self.home.path()).args(["-D", "data"]);
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    /// Writes a file of its data directory, which only it may read.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.home.path().join("data").join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(path, self.owner.map(|owner| owner.0), self.owner.map(|owner| owner.1)).unwrap();
    }

    fn launch(&mut self) {
        let mut postgres = self.program("postgres");
        postgres.args(["-h", "127.0.0.1", "-p", &self.port.number.to_string(), "-k", "", "-F"]);
        postgres.args(["--timezone=UTC", "--jit=off", "--max_parallel_workers_per_gather=0"]);
        self.process = Some(postgres.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("PostgreSQL answers", || Client::open(self.port.number, Login::default()).is_ok());
    }

    /// Ends it with no checkpoint, so that it starts as after a crash.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // SAFETY: the child has not been waited for, so its id is still its own. SIGQUIT ends its children too.
            unsafe { libc::kill(process.id() as libc::pid_t, libc::SIGQUIT) };
            let _ = process.wait();
        }
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.launch();
    }

    pub fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres dbname=postgres", self.port())
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn connect(&self) -> Client {
        Client::open(self.port.number, Login::default()).unwrap()
    }
}

/// Version 15 where it is installed, as that is the one Freshet follows; otherwise the newest.
fn programs() -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed = versions.map(|entry| entry.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    installed.max_by_key(|bin| (bin.ends_with("15/bin"), bin.clone())).expect("no PostgreSQL: run tests/setup.sh")
}

impl Drop for Oracle {
    fn drop(&mut self) {
        self.kill();
    }
}
