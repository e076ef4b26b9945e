//! The threads that step derived streams: one for each core, and one more for each job that has turned out to be long.
//!
//! A step cannot be set aside halfway, so a long one keeps its thread and stops counting against the cores. However many
//! streams are slow, a quick one finds a thread, and the kernel shares the cores among them all. A job that goes on
//! and on is also given a lower priority, unless it [only waits](waiting). That cannot be taken back, so its thread ends
//! with it. A new thread would inherit it too, so only the watcher starts threads.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use freshet_types::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::threads::spawn_blocking;

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// A job is long once it has been seen at this many looks in a row, and demoted after this many.
const LONG_LOOKS: u32 = 3;
const DEMOTED_LOOKS: u32 = 100;

/// Long jobs are compensated for at most this often, once there are as many again as cores. A large commit that many
/// streams read then still has most of them wait, and not all hold its chunks at once.
const GROWTH_INTERVAL: Duration = Duration::from_millis(25);

const DEMOTED_NICENESS: libc::c_int = 10;

/// After this long with nothing to do, a thread beyond those for the cores ends, and the watcher sleeps until the next job.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// No job is put off until this long after somebody has waited for one.
const HURRY: Duration = Duration::from_millis(100);

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static IS_WAITING: Arc<AtomicBool> = Arc::default();
}

/// Runs a part of a job that waits for other processes. With a lower priority it would answer them late, and hold them up.
pub fn waiting<T>(part: impl FnOnce() -> T) -> T {
    IS_WAITING.with(|own| own.store(true, Relaxed));
    let outcome = part();
    IS_WAITING.with(|own| own.store(false, Relaxed));
    outcome
}

#[derive(Default)]
struct Seat {
    /// How often the watcher has seen the job that the thread is doing. Once it is long, that counts only while it works.
    looks: u32,
    is_long: bool,
    is_waiting: Arc<AtomicBool>,
}

impl Seat {
    fn is_resting(&self) -> bool {
        self.is_long && self.is_waiting.load(Relaxed)
    }
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// The threads that have a job, by the kernel's number for each.
    busy: HashMap<libc::pid_t, Seat>,
    /// Those that are awake or on their way, and not in a long job.
    active: usize,
    asleep: usize,
    last_start: Option<Instant>,
    last_hurry: Option<Instant>,
}

pub(crate) struct Pool {
    cores: usize,
    state: Mutex<State>,
    has_jobs: Condvar,
    is_used: Condvar,
}

impl Pool {
    pub fn start() -> Result<Arc<Self>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let pool = Arc::new(Self { cores, state: Mutex::default(), has_jobs: Condvar::new(), is_used: Condvar::new() });
        let watched = pool.clone();
        spawn_blocking("step-watch", move || watched.watch())?;
        Ok(pool)
    }

    /// A job that `may_wait` is left for the watcher's next look, or for [`hurry`](Self::hurry).
    pub fn spawn(&self, may_wait: bool, job: impl FnOnce() + Send + 'static) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.jobs.push_back(Box::new(job));
        if state.last_start.replace(now).is_none() {
            self.is_used.notify_one();
        }
        if !may_wait || state.last_hurry.is_some_and(|last| now - last < HURRY) {
            self.recruit(&mut state);
        }
    }

    /// For whoever is about to wait for a job.
    pub fn hurry(&self) {
        let mut state = self.state.lock();
        state.last_hurry = Some(Instant::now());
        self.recruit_all(&mut state);
    }

    fn recruit_all(&self, state: &mut State) {
        (0..state.jobs.len().min(self.cores)).for_each(|_| self.recruit(state));
    }

    pub fn has_waiting_jobs(&self) -> bool {
        !self.state.lock().jobs.is_empty()
    }

    /// Sets another thread going, if a job waits and a core is free.
    fn recruit(&self, state: &mut State) {
        if !state.jobs.is_empty() && state.active < self.cores && self.has_jobs.notify_one() {
            (state.asleep, state.active) = (state.asleep - 1, state.active + 1);
        }
    }

    fn work(&self) {
        // SAFETY: it takes no arguments and cannot fail.
        let thread = unsafe { libc::gettid() };
        let mut state = self.state.lock();
        loop {
            let job = if state.active <= self.cores { state.jobs.pop_front() } else { None };
            let Some(job) = job else {
                (state.asleep, state.active) = (state.asleep + 1, state.active - 1);
                if state.asleep <= self.cores {
                    self.has_jobs.wait(&mut state);
                } else if self.has_jobs.wait_for(&mut state, IDLE_TIMEOUT).timed_out() {
                    state.asleep -= 1;
                    return;
                }
                continue;
            };
            state.busy.insert(thread, Seat { is_waiting: IS_WAITING.with(Arc::clone), ..Seat::default() });
            MutexGuard::unlocked(&mut state, job);
            let seat = state.busy.remove(&thread).unwrap_or_default();
            if seat.looks >= DEMOTED_LOOKS {
                state.active -= usize::from(!seat.is_long);
                return;
            }
            state.active += usize::from(seat.is_long);
        }
    }

    fn watch(self: &Arc<Self>) {
        let (mut state, mut last_growth) = (self.state.lock(), Instant::now());
        loop {
            for _ in state.active + state.asleep..self.cores {
                let pool = self.clone();
                // If this fails, the next look tries again.
                state.active += usize::from(spawn_blocking("step", move || pool.work()).is_ok());
            }
            let is_unused = state.last_start.is_none_or(|start| start.elapsed() > IDLE_TIMEOUT);
            if is_unused && state.busy.is_empty() && state.jobs.is_empty() {
                state.last_start = None;
                self.is_used.wait(&mut state);
            }
            MutexGuard::unlocked(&mut state, || std::thread::sleep(WATCH_INTERVAL));
            let State { busy, active, .. } = &mut *state;
            let is_recent = |seat: &&Seat| seat.is_long && seat.looks < DEMOTED_LOOKS && !seat.is_resting();
            let mut recent = busy.values().filter(is_recent).count();
            for (&thread, seat) in busy.iter_mut().filter(|(_, seat)| !seat.is_resting()) {
                seat.looks = seat.looks.saturating_add(1);
                if !seat.is_long
                    && seat.looks >= LONG_LOOKS
                    && (recent < self.cores || last_growth.elapsed() >= GROWTH_INTERVAL)
                {
                    (seat.is_long, last_growth) = (true, Instant::now());
                    (*active, recent) = (*active - 1, recent + 1);
                }
                if seat.looks == DEMOTED_LOOKS {
                    // SAFETY: no pointer is passed. If it fails, the thread keeps its priority.
                    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread as libc::id_t, DEMOTED_NICENESS) };
                }
            }
            self.recruit_all(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_job_runs_though_more_than_all_cores_are_taken() {
        let (pool, (done, outcome)) = (Pool::start().unwrap(), mpsc::channel());
        let gate = Arc::new(parking_lot::RwLock::new(()));
        let closed = gate.write();
        for _ in 0..pool.cores + 3 {
            let gate = gate.clone();
            pool.spawn(false, move || drop(gate.read()));
        }
        pool.spawn(true, move || done.send(7).unwrap());
        assert_eq!(outcome.recv_timeout(Duration::from_secs(60)), Ok(7));
        drop(closed);
    }

    #[test]
    fn a_job_that_waits_keeps_its_priority_while_one_that_goes_on_loses_it() {
        // SAFETY: no pointer is passed.
        let niceness = || unsafe { libc::getpriority(libc::PRIO_PROCESS, libc::gettid() as libc::id_t) };
        let (pool, (done, outcome), (demoted, release)) = (Pool::start().unwrap(), mpsc::channel(), mpsc::channel());
        let before = niceness();
        pool.spawn(false, move || done.send(waiting(|| release.recv()).map(|()| niceness())).unwrap());
        pool.spawn(false, move || {
            while niceness() < DEMOTED_NICENESS {
                std::thread::sleep(WATCH_INTERVAL);
            }
            demoted.send(()).unwrap();
        });
        assert_eq!(outcome.recv_timeout(Duration::from_secs(60)), Ok(Ok(before)));
    }
}
