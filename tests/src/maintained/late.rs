//! Windows that close, take corrections and turn late rows away, and rollups of them, against a naive model.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server};

/// A rollup's size, in slides of the windows that it adds up.
const ROLLUP: i64 = 3;

/// All times are in seconds.
struct Model {
    name: String,
    size: i64,
    slide: i64,
    delay: i64,
    lateness: i64,
    watermark: i64,
    /// The rows that each window, named by its beginning, has taken.
    windows: BTreeMap<i64, i64>,
    late: i64,
}

impl Model {
    fn create(db: &mut Client, rng: &mut StdRng, name: String) -> Self {
        let (size, delay, lateness) = (rng.random_range(1..9), rng.random_range(0..5), rng.random_range(0..3) * 4);
        let slide = if rng.random_bool(0.5) { size } else { rng.random_range(1..9) };
        let windows = format!(
            "SELECT window_begin(*), count(*) FROM events HOP(t, INTERVAL '{size}s', INTERVAL '{slide}s')
             WATERMARK INTERVAL '{delay}s' ALLOWED LATENESS INTERVAL '{lateness}s'"
        );
        let rollup = |of: &str| {
            let size = ROLLUP * slide;
            format!("SELECT window_begin(*), sum(count) AS count FROM {of} w TUMBLE(window_begin, INTERVAL '{size}s')")
        };
        db.run(&format!("CREATE STREAM {name} AS {windows}"));
        db.run(&format!("CREATE STREAM {name}_chained AS {}", rollup(&name)));
        db.run(&format!("CREATE STREAM {name}_nested AS {}", rollup(&format!("({windows})"))));
        Self { name, size, slide, delay, lateness, watermark: i64::MIN, windows: BTreeMap::new(), late: 0 }
    }

    /// Takes one commit's times, each with +1 or -1.
    fn commit(&mut self, changes: &[(i64, i64)]) {
        for &(time, weight) in changes {
            let begins = (time - self.size + 1..=time).filter(|begin| begin % self.slide == 0);
            let (freed, live): (Vec<_>, Vec<_>) =
                begins.partition(|begin| begin + self.size + self.lateness <= self.watermark);
            live.into_iter().for_each(|begin| *self.windows.entry(begin).or_default() += weight);
            self.late += i64::from(!freed.is_empty());
        }
        let added = changes.iter().filter(|(_, weight)| *weight > 0);
        self.watermark = added.map(|(time, _)| time - self.delay).fold(self.watermark, i64::max);
    }

    fn check(&self, db: &mut Client) {
        let Self { name, size, slide, watermark, .. } = self;
        let mut rollups = BTreeMap::new();
        for (begin, count) in &self.windows {
            *rollups.entry(begin - begin.rem_euclid(ROLLUP * slide)).or_default() += count;
        }
        // A rollup closes with the last window that begins in it.
        let rollup_size = (ROLLUP - 1) * slide + size;
        for (suffix, all, size) in
            [("", &self.windows, *size), ("_chained", &rollups, rollup_size), ("_nested", &rollups, rollup_size)]
        {
            let closed = all.iter().filter(|&(begin, count)| begin + size <= *watermark && *count > 0);
            let expected: Vec<_> = closed.map(|(begin, count)| format!("{begin}|{count}")).collect();
            let sql = format!("SELECT extract(epoch FROM window_begin)::int, count FROM {name}{suffix} ORDER BY 1");
            assert_eq!(db.rows(&sql), expected, "{name}{suffix} at watermark {watermark}");
        }
        let late = db.rows(&format!("SELECT late_rows FROM freshet.streams WHERE name LIKE '{name}%' ORDER BY name"));
        assert_eq!(late, [self.late, 0, self.late].map(|count| count.to_string()), "{name}");
    }
}

#[test]
fn windows_and_their_rollups_follow_the_model_through_crashes() {
    let (mut server, mut rng) = (Server::start(), StdRng::seed_from_u64(7));
    let mut db = server.connect();
    db.run("CREATE STREAM events (id int, t timestamptz)");
    let mut models: Vec<_> = (0..10).map(|number| Model::create(&mut db, &mut rng, format!("w{number}"))).collect();
    let (mut rows, mut next_id) = (Vec::<(i64, i64)>::new(), 0);
    for now in (-40..60).step_by(2) {
        let (mut sql, mut changes) = (String::new(), Vec::new());
        if !rows.is_empty() && rng.random_bool(0.5) {
            let (id, time) = rows.remove(rng.random_range(rows.len().saturating_sub(8)..rows.len()));
            sql += &format!("DELETE FROM events WHERE id = {id};");
            changes.push((time, -1));
        }
        for _ in 0..rng.random_range(0..4) {
            let time = now - rng.random_range(0..12);
            sql += &format!("INSERT INTO events VALUES ({next_id}, to_timestamp({time}));");
            rows.push((next_id, time));
            // A row that takes the place of one of the same time alters nothing, and so is not late.
            match changes.iter().position(|&change| change == (time, -1)) {
                Some(at) => _ = changes.remove(at),
                None => changes.push((time, 1)),
            }
            next_id += 1;
        }
        db.run(&sql);
        match rng.random_range(0..12) {
            0 => _ = db.run("CHECKPOINT"),
            1 => {
                server.crash_and_restart();
                db = server.connect();
            }
            _ => {}
        }
        for model in &mut models {
            model.commit(&changes);
            model.check(&mut db);
        }
    }
}
