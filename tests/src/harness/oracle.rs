//! A throwaway PostgreSQL, from Debian's package, whose answers are the right ones.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Client, Login, Port, eventually, succeed};

pub struct Oracle {
    process: Child,
    port: Port,
    _home: TempDir,
}

impl Oracle {
    pub fn start() -> Self {
        let (home, port) = (TempDir::with_prefix("freshet-oracle-").unwrap(), Port::reserve());
        // PostgreSQL refuses to run as root.
        let id = |flag| succeed(Command::new("id").args([flag, "postgres"])).trim().parse::<u32>().unwrap();
        let owner = (home.path().metadata().unwrap().uid() == 0).then(|| (id("-u"), id("-g")));
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(home.path(), Some(user), Some(group)).unwrap();
        }
        let program = |name| {
            let mut command = Command::new(programs().join(name));
            command.current_dir(home.path()).args(["-D", "data"]);
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };
        succeed(program("initdb").args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "-N"]));
        let mut postgres = program("postgres");
        postgres.args(["-h", "127.0.0.1", "-p", &port.number.to_string(), "-k", "", "-F"]);
        postgres.args(["--timezone=UTC", "--jit=off", "--max_parallel_workers_per_gather=0"]);
        let process = postgres.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let oracle = Self { process, port, _home: home };
        eventually("PostgreSQL answers", || Client::open(oracle.port.number, Login::default()).is_ok());
        oracle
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
        // SAFETY: the child has not been waited for, so its id is still its own. SIGQUIT ends its children too.
        unsafe { libc::kill(self.process.id() as libc::pid_t, libc::SIGQUIT) };
        let _ = self.process.wait();
    }
}
