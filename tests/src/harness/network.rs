//! Network namespaces for workers, so that they can be cut off.
//!
//! ```text
//! the test, its server and PostgreSQL ──┬── 10.22.1.1 ─ 10.22.1.2   a worker
//! on loopback, and routing for the rest └── 10.22.2.1 ─ 10.22.2.2   another
//! ```

use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use super::succeed;

const INSIDE: &str = "FRESHET_TEST_INSIDE_NAMESPACES";

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.arg("-ec").arg(script);
    command
}

/// Runs its arguments in network, mount and pid namespaces of their own. `as_user` are the flags that let a user other than root do so.
pub fn unshare(as_user: &[&str]) -> Command {
    let mut command = Command::new("unshare");
    // SAFETY: it only reads the process's user id.
    if unsafe { libc::geteuid() } != 0 {
        command.args(as_user);
    }
    command.args(["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}

/// Whether this process has a network of its own, and so may make [`Host`]s.
pub fn has_own_network() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs the calling test again in namespaces of its own, where this calls `test`. Whatever it has started ends with it.
pub fn with_own_network(test: impl FnOnce()) {
    if has_own_network() {
        succeed(&mut shell("mount -t tmpfs tmpfs /run; ip link set lo up; echo 1 >/proc/sys/net/ipv4/ip_forward"));
        return test();
    }
    // PostgreSQL would not run for one who seems to be root.
    let mut unshare = unshare(&["--map-current-user", "--keep-caps"]);
    unshare.arg(std::env::current_exe().unwrap()).args([
        "--exact",
        std::thread::current().name().unwrap(),
        "--nocapture",
    ]);
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let output = unshare.env(INSIDE, "1").env("PATH", path).output().unwrap();
    let [said, complained] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}{complained}");
    println!("{said}");
}

/// A network namespace, joined to the test's.
pub struct Host {
    number: u8,
    /// The processes that will end its cuts.
    cuts: Vec<Child>,
}

impl Host {
    pub fn add() -> Self {
        static LAST: AtomicU8 = AtomicU8::new(0);
        let host = Self { number: LAST.fetch_add(1, Relaxed), cuts: Vec::new() };
        let (name, router, address) = (host.name(), host.router(), host.address());
        succeed(&mut shell(&format!(
            "ip netns add {name}; ip link add {name} type veth peer name eth0 netns {name}
             ip address add {router}/24 dev {name}; ip link set {name} up
             ip -n {name} address add {address}/24 dev eth0; ip -n {name} link set eth0 up; ip -n {name} link set lo up
             ip -n {name} route add default via {router}"
        )));
        host
    }

    pub fn name(&self) -> String {
        format!("host{}", self.number)
    }

    pub fn address(&self) -> String {
        format!("10.22.{}.2", self.number)
    }

    /// Where the test's own processes seem to be.
    pub fn router(&self) -> String {
        format!("10.22.{}.1", self.number)
    }

    /// For a while, drops all that it sends to `target`, which is an address or `all`. The other end is not told.
    pub fn cut_off(&mut self, target: &str, time: Duration) {
        let rule =
            |verb| format!("ip -n {} rule {verb} to {target} blackhole priority {}", self.name(), 1 + self.cuts.len());
        succeed(&mut shell(&rule("add")));
        let mut mend = shell(&format!("sleep {}; {}", time.as_secs_f64(), rule("del")));
        self.cuts.push(mend.spawn().unwrap());
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.cuts.iter_mut().for_each(|cut| _ = cut.wait());
        shell(&format!("ip link del {0}; ip netns del {0}", self.name())).status().ok();
    }
}
