//! The time axis that windows are aligned to.
//!
//! Windows are laid out on local time and rows arrive in UTC. Both directions of the mapping never go back, and
//! `to_local(t) >= l` exactly when `t >= to_utc(l)`, so windows have neither holes nor overlaps when clocks change.

use freshet_types::Micros;
use freshet_types::time::{DAY, HOUR, SECOND, Zone};

/// A winter and a summer instant (in 2020), whose offsets stand for the zone's.
const SEASONS: [Micros; 2] = [1_579_046_400 * SECOND, 1_594_771_200 * SECOND];

#[derive(Clone)]
pub(crate) enum Timeline {
    Offset(Micros),
    /// The zone's wall clock, which here stands still while an hour is repeated.
    Wall(Zone),
}

fn offset(zone: &Zone, utc: Micros) -> Micros {
    Micros::from(zone.offset_at(utc)) * SECOND
}

/// The first instant after `before`, and not after `after`, that has the offset of `after`.
fn transition(zone: &Zone, mut before: Micros, mut after: Micros) -> Micros {
    let target = offset(zone, after);
    while after - before > 1 {
        let middle = before + (after - before) / 2;
        *(if offset(zone, middle) == target { &mut after } else { &mut before }) = middle;
    }
    after
}

/// Whether adding a few days to `time` cannot overflow.
fn is_moderate(time: Micros) -> bool {
    time.unsigned_abs() < (Micros::MAX - 4 * DAY).unsigned_abs()
}

impl Timeline {
    /// Windows of up to an hour that a change of the clocks leaves aligned keep their length through it.
    pub fn new(zone: Zone, size: Micros, slide: Micros) -> Self {
        let [winter, summer] = SEASONS.map(|utc| offset(&zone, utc));
        if size <= HOUR && HOUR % slide == 0 && (winter - summer) % slide == 0 {
            Self::Offset(winter)
        } else {
            Self::Wall(zone)
        }
    }

    #[inline]
    pub fn to_local(&self, utc: Micros) -> Micros {
        match self {
            Self::Offset(0) => utc,
            _ if !is_moderate(utc) => utc,
            Self::Offset(offset) => utc + offset,
            Self::Wall(zone) => {
                let (before, now) = (offset(zone, utc - DAY), offset(zone, utc));
                if before > now && offset(zone, utc - (before - now)) == before {
                    return transition(zone, utc - (before - now), utc) - 1 + before;
                }
                utc + now
            }
        }
    }

    #[inline]
    pub fn to_utc(&self, local: Micros) -> Micros {
        match self {
            _ if !is_moderate(local) => local,
            Self::Offset(offset) => local - offset,
            Self::Wall(zone) => {
                let (before, after) = (offset(zone, local - DAY), offset(zone, local + DAY));
                match [before, after].into_iter().find(|&guess| offset(zone, local - guess) == guess) {
                    Some(offset) => local - offset,
                    None => transition(zone, local - before.max(after), local - before.min(after)),
                }
            }
        }
    }
}
