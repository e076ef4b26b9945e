//! Stays awake for a client's next statement, if the last one came promptly.
//!
//! Waking a thread on a sleeping core takes about as long as a small statement does. So a connection whose client sends
//! one statement after another polls its socket for a moment first, giving way to any thread that has work.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long it stays awake, and so also what is prompt.
const MOMENT: Duration = Duration::from_micros(100);

/// How many more connections may stay awake. Half of the cores are always left alone.
static PLACES: LazyLock<AtomicUsize> =
    LazyLock::new(|| (std::thread::available_parallelism().map_or(1, usize::from) / 2).into());

struct Place;

impl Place {
    fn take() -> Option<Self> {
        PLACES.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).is_ok().then(|| Self)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        PLACES.fetch_add(1, Relaxed);
    }
}

/// How many waits in a row must have been prompt. Under load a few are by chance.
const STREAK: u8 = 2;

#[derive(Default)]
pub(crate) struct Vigil {
    prompt_waits: u8,
}

impl Vigil {
    pub async fn wait_for<T>(&mut self, arrival: impl Future<Output = T>) -> T {
        let (started, is_awake) = (Instant::now(), self.prompt_waits >= STREAK);
        let stay_awake = async {
            if let Some(_place) = is_awake.then(Place::take).flatten() {
                while started.elapsed() < MOMENT {
                    std::thread::yield_now();
                    // The runtime polls its sockets before it comes back.
                    tokio::task::yield_now().await;
                }
            }
            std::future::pending().await
        };
        let arrived = tokio::select! {
            biased;
            arrived = arrival => arrived,
            never = stay_awake => never,
        };
        self.prompt_waits = if started.elapsed() < MOMENT { self.prompt_waits.saturating_add(1) } else { 0 };
        arrived
    }
}
