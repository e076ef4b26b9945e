//! Running other programs. One that is missing or never ends fails its test.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use super::PATIENCE;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where tests/setup.sh puts what apt does not provide.
pub fn cache_dir() -> PathBuf {
    let given = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    given.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache")).join("freshet")
}

/// How the command ended, and its standard output and error in one text.
#[track_caller]
pub fn output_of(command: &mut Command) -> (ExitStatus, String) {
    let mut file = tempfile::tempfile().unwrap();
    command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file.try_clone().unwrap());
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(cause) => panic!("cannot run {:?}: {cause}; run tests/setup.sh", command.get_program()),
    };
    let deadline = Instant::now() + 2 * PATIENCE;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    let is_stuck = child.try_wait().unwrap().is_none();
    let _ = child.kill();
    let (status, mut bytes) = (child.wait().unwrap(), Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    assert!(!is_stuck, "{command:?} did not end:\n{text}");
    (status, text)
}

/// The output of a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let (status, text) = output_of(command);
    assert!(status.success(), "{command:?}: {status}\n{text}");
    text
}
