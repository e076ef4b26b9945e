//! One server's part in the protocol: whom it listens to, when an epoch is committed, and what it proposes.
//!
//! It does no I/O and reads no clock. Times are since any fixed moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use freshet_txn::{LogEnd, Term};
use freshet_types::Epoch;

use crate::charter::{Charter, NodeId, Standing};

/// A peer that has answered no ping for this long is taken to be gone.
pub const SILENCE: Duration = Duration::from_millis(1500);

/// So is one whose link has been broken for this long.
const RECONNECTION: Duration = Duration::from_millis(400);

/// A standby that answers, but has kept a commit waiting this long with no progress, leaves the set if it can be spared.
const SLOWNESS: Duration = Duration::from_secs(5);

/// A primary resigns when it has heard from no majority for this long, or cannot do without one that is gone.
const ISOLATION: Duration = Duration::from_secs(3);
const STALL: Duration = Duration::from_secs(6);

/// After a longer gap between two ticks it is this server that has been away, and the peers' silence proves nothing.
const ABSENCE: Duration = Duration::from_millis(700);

/// What a peer's answer to a ping says.
#[derive(Clone, Copy)]
pub struct Sign {
    pub id: NodeId,
    pub is_witness: bool,
    /// In which it is the primary, or is about to be.
    pub term: Option<Term>,
}

#[derive(Default)]
struct Follower {
    /// It has our log up to here on disk. `None` while it has no link.
    acked: Option<Epoch>,
    /// When it counts as gone for want of a link.
    linkless_at: Duration,
    progressed_at: Duration,
    /// Whether commits wait for it, so that it can catch up and join the set.
    is_joining: bool,
}

struct Reign {
    term: Term,
    began_at: Duration,
    last: Epoch,
    offered_at: Duration,
    committed: Epoch,
    /// As it was at the last tick.
    recently_committed: Epoch,
    /// Whether the log that it found has been committed.
    is_settled: bool,
    followers: BTreeMap<NodeId, Follower>,
    /// Those that a proposal which may yet be taken would add to the set.
    invited: BTreeSet<NodeId>,
    /// When the set last had nobody who is gone.
    whole_at: Duration,
}

pub struct Member {
    pub id: NodeId,
    charter: Option<Charter>,
    /// It takes no record of an earlier term, and never reigns in this one again. It must be durable before it is acted on.
    promised: Term,
    /// Whether its log is open and right, so that it could be the primary.
    pub is_fit: bool,
    reign: Option<Reign>,
    /// By name.
    signs: BTreeMap<String, (Sign, Duration)>,
    /// When it will claim the next term, unless it hears from the primary.
    patient_until: Duration,
    ticked_at: Duration,
    /// Nobody is blamed for silence before this.
    woke_at: Duration,
}

impl Member {
    pub fn new(id: NodeId, promised: Term, now: Duration) -> Self {
        let (charter, reign, signs) = Default::default();
        Self {
            id,
            charter,
            promised,
            is_fit: false,
            reign,
            signs,
            patient_until: now + SILENCE,
            ticked_at: now,
            woke_at: now,
        }
    }

    pub fn charter(&self) -> Option<&Charter> {
        self.charter.as_ref()
    }

    #[cfg(test)]
    pub fn promised(&self) -> Term {
        self.promised
    }

    /// Takes a charter that has been agreed, however it has come.
    pub fn observe(&mut self, charter: &Charter, now: Duration) {
        let known = self.charter.as_ref();
        if known.is_some_and(|known| known.version >= charter.version) {
            return;
        }
        if known.is_none_or(|known| known.term != charter.term) {
            self.patient_until = now + SILENCE;
        }
        self.reign.take_if(|reign| reign.term != charter.term);
        if let Some(reign) = &mut self.reign {
            // Its proposals for that version have been decided.
            reign.invited.clear();
            reign.seat(charter, self.id, now);
        }
        self.charter = Some(charter.clone());
    }

    pub fn hear(&mut self, name: &str, sign: Sign, now: Duration) {
        if self.charter.as_ref().is_some_and(|charter| sign.term >= Some(charter.term)) {
            self.patient_until = self.patient_until.max(now + SILENCE);
        }
        self.signs.insert(name.to_owned(), (sign, now));
    }

    /// Whether it has heard from a peer lately.
    pub fn hears(&self, id: NodeId, now: Duration) -> bool {
        self.silence_of(id, now) < SILENCE
    }

    fn silence_of(&self, id: NodeId, now: Duration) -> Duration {
        let heard_at = self.signs.values().find(|(sign, _)| sign.id == id).map(|(_, at)| *at);
        if id == self.id { Duration::ZERO } else { now.saturating_sub(heard_at.unwrap_or_default().max(self.woke_at)) }
    }

    /// Whether it may take records from the primary of this term. If so, it has promised to take none of an earlier one.
    pub fn accept(&mut self, term: Term) -> bool {
        let is_current = term >= self.promised && self.charter.as_ref().is_none_or(|charter| term >= charter.term);
        if is_current {
            self.promised = term;
            self.reign = None;
        }
        is_current
    }

    /// The term that it has been given, and has yet to [`begin`](Self::begin).
    pub fn appointed(&self) -> Option<Term> {
        let is_own = |charter: &&Charter| charter.primary == self.id && charter.term > self.promised && self.is_fit;
        self.charter.as_ref().filter(is_own).map(|charter| charter.term)
    }

    pub fn reigning(&self) -> Option<Term> {
        self.reign.as_ref().map(|reign| reign.term)
    }

    pub fn tenure(&self, now: Duration) -> Duration {
        self.reign.as_ref().map_or(Duration::ZERO, |reign| now.saturating_sub(reign.began_at))
    }

    /// Starts the term that it has been given, with a log that takes no more from anybody else and is on disk.
    pub fn begin(&mut self, end: LogEnd, now: Duration) -> Option<Term> {
        let (term, charter) = (self.appointed()?, self.charter.as_ref()?);
        let mut reign = Reign {
            term,
            began_at: now,
            last: end.last(),
            offered_at: now,
            committed: end.applied,
            recently_committed: end.applied,
            is_settled: false,
            followers: BTreeMap::new(),
            invited: BTreeSet::new(),
            whole_at: now,
        };
        reign.seat(charter, self.id, now);
        (self.promised, self.reign) = (term, Some(reign));
        Some(term)
    }

    /// Leaves the next term to others, if they are quick.
    pub fn resign(&mut self, now: Duration) {
        if self.reign.take().is_some() {
            self.patient_until = now + 2 * SILENCE;
        }
    }

    fn reign_of(&mut self, term: Term) -> Option<&mut Reign> {
        self.reign.as_mut().filter(|reign| reign.term == term)
    }

    /// The last epoch that it knows to be committed, and the last that it has.
    pub fn progress(&self, term: Term) -> Option<(Epoch, Epoch)> {
        self.reign.as_ref().filter(|reign| reign.term == term).map(|reign| (reign.committed, reign.last))
    }

    /// Gives whether it may make the next epoch.
    pub fn offer(&mut self, term: Term, epoch: Epoch, now: Duration) -> bool {
        let reign = self.reign_of(term).filter(|reign| reign.is_settled && reign.committed == reign.last);
        reign.map(|reign| (reign.last, reign.offered_at) = (epoch, now)).is_some()
    }

    /// Once its own log has the last epoch on disk: gives whether that is committed, or `None` if it will never know.
    pub fn commit(&mut self, term: Term) -> Option<bool> {
        let (charter, reign) = (self.charter.as_ref()?, self.reign.as_mut().filter(|reign| reign.term == term)?);
        let joining = reign.followers.iter().filter(|(_, own)| own.is_joining).map(|(id, _)| id);
        let mut awaited = charter.in_sync.iter().chain(&reign.invited).chain(joining).filter(|id| **id != self.id);
        let is_committed = charter.in_sync.len() >= charter.quorum()
            && awaited.all(|id| reign.followers.get(id).is_some_and(|own| own.acked >= Some(reign.last)));
        if is_committed {
            (reign.committed, reign.is_settled) = (reign.last, true);
        }
        Some(is_committed)
    }

    /// A standby says that it has our log up to `acked` on disk, or with `None` its link has ended.
    pub fn note_link(&mut self, term: Term, id: NodeId, acked: Option<Epoch>, now: Duration) {
        let Some(follower) = self.reign_of(term).and_then(|reign| reign.followers.get_mut(&id)) else { return };
        if follower.acked.is_some() {
            follower.linkless_at = now + RECONNECTION;
        }
        (follower.acked, follower.progressed_at) = (acked.and(acked.max(follower.acked)), now);
    }

    /// A standby has taken part of something large.
    pub fn note_progress(&mut self, term: Term, id: NodeId, now: Duration) {
        if let Some(follower) = self.reign_of(term).and_then(|reign| reign.followers.get_mut(&id)) {
            follower.progressed_at = now;
        }
    }

    /// Lets time pass, and gives the charter that it would have in place of the present one.
    pub fn tick(&mut self, now: Duration) -> Option<Charter> {
        if now.saturating_sub(std::mem::replace(&mut self.ticked_at, now)) > ABSENCE {
            (self.woke_at, self.patient_until) = (now, self.patient_until.max(now + SILENCE));
        }
        let charter = self.charter.clone()?;
        if self.reign.is_some() { self.govern(&charter, now) } else { self.claim(&charter, now) }
    }

    fn claim(&self, charter: &Charter, now: Duration) -> Option<Charter> {
        let is_due = self.is_fit && now >= self.patient_until && self.appointed().is_none();
        let mut next = charter.appointing(self.id).filter(|_| is_due)?;
        // That spares the first commit another wait for it.
        if !self.hears(charter.primary, now) && next.in_sync.len() > next.quorum() {
            next.in_sync.remove(&charter.primary);
        }
        Some(next)
    }

    fn govern(&mut self, charter: &Charter, now: Duration) -> Option<Charter> {
        let is_near = |id: NodeId| self.silence_of(id, now) < ISOLATION;
        let is_isolated =
            charter.counted().filter(|seat| seat.id.is_some_and(is_near)).count() * 2 <= charter.counted().count();
        let heard: BTreeSet<_> = charter.servers().filter(|id| self.hears(*id, now)).collect();
        let (own_id, woke_at, reign) = (self.id, self.woke_at, self.reign.as_mut()?);
        let (mut present, mut brisk) = (BTreeSet::from([own_id]), BTreeSet::from([own_id]));
        for (&id, follower) in &mut reign.followers {
            let is_linked = follower.acked.is_some() || now < follower.linkless_at.max(woke_at + RECONNECTION);
            let waited = now.saturating_sub(follower.progressed_at.max(reign.offered_at).max(woke_at));
            let is_present = heard.contains(&id) && is_linked;
            let is_brisk = is_present && (follower.acked >= Some(reign.last) || waited < SLOWNESS);
            follower.is_joining = is_brisk
                && follower.acked.is_some()
                && !charter.in_sync.contains(&id)
                && (follower.is_joining || follower.acked >= Some(reign.recently_committed));
            present.extend(is_present.then_some(id));
            brisk.extend(is_brisk.then_some(id));
        }
        reign.recently_committed = reign.committed;
        if !reign.is_settled || charter.in_sync.is_subset(&present) {
            reign.whole_at = now;
        }
        if is_isolated || now.saturating_sub(reign.whole_at.max(woke_at)) > STALL {
            self.resign(now);
            return None;
        }

        let mut next = charter.next();
        // The last record of the log that it found may have been committed in an earlier term.
        let needed = if reign.is_settled { reign.committed } else { reign.last };
        let has_caught_up = |own: &Follower| own.is_joining && own.acked >= Some(needed);
        next.in_sync.extend(reign.followers.iter().filter(|(_, own)| has_caught_up(own)).map(|(id, _)| *id));
        for (name, seat) in &mut next.seats {
            match self.signs.get(name).filter(|(_, at)| now.saturating_sub(*at) < SILENCE) {
                Some((sign, _)) if seat.id != Some(sign.id) => {
                    let standing = if seat.standing == Standing::Added { Standing::Added } else { Standing::Replaced };
                    (seat.id, seat.is_witness, seat.standing) = (Some(sign.id), sign.is_witness, standing);
                }
                Some((sign, _)) if seat.is_witness || next.in_sync.contains(&sign.id) => {
                    seat.standing = Standing::Voter
                }
                _ => {}
            }
        }
        for keepers in [&present, &brisk] {
            for id in charter.in_sync.difference(keepers) {
                if next.in_sync.len() > next.quorum() {
                    next.in_sync.remove(id);
                }
            }
        }
        // Only a new version tells that an invitation is void.
        let is_needed = next != charter.next() || !reign.invited.is_empty();
        reign.invited.extend(next.in_sync.difference(&charter.in_sync));
        is_needed.then_some(next)
    }
}

impl Reign {
    fn seat(&mut self, charter: &Charter, own: NodeId, now: Duration) {
        self.followers.retain(|id, _| charter.name_of(*id).is_some());
        for id in charter.servers().filter(|id| *id != own) {
            self.followers.entry(id).or_insert_with(|| Follower { linkless_at: now + SILENCE, ..Follower::default() });
        }
    }
}
