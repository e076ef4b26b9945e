//! One consumer group's membership. The members choose who reads what; the broker only brings them together.
//!
//! ```text
//! Stable ──a member joins, leaves or falls silent──► Gathering ──all have joined again, or time is up──► Assigning
//!    ▲                                                                                                      │
//!    └────────────────────────────────── the leader sends the assignments ──────────────────────────────────┘
//! ```
//!
//! Time is passed in, and acted on by [`Group::tick`]. A call that Kafka would block gives `None`, and is asked again.

use std::time::{Duration, Instant};

use crate::Code;
use crate::request::{Join, Speaker};

const MOST_MEMBERS: usize = 1000;
/// Of a member's protocols together, and of its assignment.
const MOST_MEMBER_BYTES: usize = 64 << 10;
const SESSION_TIMEOUTS_MS: std::ops::RangeInclusive<i32> = 1000..=1_800_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Stable,
    Gathering {
        until: Instant,
    },
    Assigning,
}

#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    /// For the chosen protocol.
    pub metadata: Vec<u8>,
    pub assignment: Vec<u8>,
}

struct Member {
    shown: Shown,
    protocols: Vec<(String, Vec<u8>)>,
    session_timeout: Duration,
    rebalance_timeout: Duration,
    last_heard: Instant,
    /// Whether it is waiting for the gathering to end.
    is_waiting: bool,
}

#[derive(Debug, Default)]
pub struct Joined {
    pub generation: i32,
    pub protocol: String,
    pub leader: String,
    pub member: String,
    /// Only the leader is told of them.
    pub members: Vec<Shown>,
}

#[derive(Default)]
pub struct Description {
    pub state: &'static str,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<Shown>,
}

/// Its first member is the leader.
#[derive(Default)]
pub struct Group {
    state: State,
    generation: i32,
    protocol_type: String,
    protocol: String,
    members: Vec<Member>,
}

impl Group {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    fn gather(&mut self, now: Instant) {
        if !matches!(self.state, State::Gathering { .. }) {
            let longest = self.members.iter().map(|member| member.rebalance_timeout).max().unwrap_or_default();
            self.state = State::Gathering { until: now + longest };
        }
    }

    /// Drops the members that have fallen silent, and ends a gathering that is complete or out of time.
    pub fn tick(&mut self, now: Instant) {
        let before = self.members.len();
        self.members.retain(|member| member.is_waiting || now < member.last_heard + member.session_timeout);
        if self.members.len() < before {
            self.gather(now);
        }
        let State::Gathering { until } = self.state else { return };
        if now < until && !self.members.iter().all(|member| member.is_waiting) {
            return;
        }
        self.members.retain(|member| member.is_waiting);
        let mut names = self.members.iter().take(1).flat_map(|leader| &leader.protocols).map(|protocol| &protocol.0);
        self.protocol =
            names.find(|name| self.members.iter().all(|member| member.speaks(name))).cloned().unwrap_or_default();
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.state = if self.is_empty() { State::Stable } else { State::Assigning };
        for member in &mut self.members {
            let chosen = member.protocols.iter().find(|protocol| protocol.0 == self.protocol);
            (member.shown.metadata, member.shown.assignment) =
                (chosen.map(|protocol| protocol.1.clone()).unwrap_or_default(), Vec::new());
            (member.is_waiting, member.last_heard) = (false, now);
        }
    }

    fn place(&self, member: &str, instance: Option<&str>) -> Result<usize, Code> {
        let is_replaced =
            instance.is_some() && self.members.iter().any(|other| other.shown.instance.as_deref() == instance);
        let found = self.members.iter().position(|own| own.shown.id == member);
        found.ok_or(if is_replaced { Code::FENCED_INSTANCE_ID } else { Code::UNKNOWN_MEMBER_ID })
    }

    /// `shown` has the id to give a new member. Gives the id by which to ask whether it has [`joined`](Self::joined).
    pub fn join(&mut self, join: &Join, mut shown: Shown, now: Instant) -> Result<String, Code> {
        let Speaker { member, instance, .. } = join.speaker;
        if !SESSION_TIMEOUTS_MS.contains(&join.session_timeout_ms) {
            return Err(Code::INVALID_SESSION_TIMEOUT);
        }
        if join.protocols.iter().map(|(name, metadata)| name.len() + metadata.len() + 48).sum::<usize>()
            > MOST_MEMBER_BYTES
        {
            return Err(Code::INVALID_REQUEST);
        }
        let place = match member {
            "" => self.members.iter().position(|own| instance.is_some() && own.shown.instance.as_deref() == instance),
            known => {
                known.clone_into(&mut shown.id);
                Some(self.place(known, instance)?)
            }
        };
        let others = || self.members.iter().enumerate().filter(|(at, _)| Some(*at) != place).map(|(_, other)| other);
        let is_shared = |(name, _): &(&str, _)| others().all(|other| other.speaks(name));
        if !join.protocols.iter().any(is_shared) || (others().count() > 0 && join.protocol_type != self.protocol_type) {
            return Err(Code::INCONSISTENT_GROUP_PROTOCOL);
        }
        let (id, millis) = (shown.id.clone(), |millis: i32| Duration::from_millis(millis.max(0) as u64));
        let member = Member {
            shown: Shown { instance: instance.map(str::to_owned), ..shown },
            protocols: join.protocols.iter().map(|(name, metadata)| ((*name).to_owned(), metadata.to_vec())).collect(),
            session_timeout: millis(join.session_timeout_ms),
            rebalance_timeout: millis(join.rebalance_timeout_ms),
            last_heard: now,
            is_waiting: true,
        };
        match place {
            Some(place) => self.members[place] = member,
            None if self.members.len() >= MOST_MEMBERS => return Err(Code::GROUP_MAX_SIZE_REACHED),
            None => self.members.push(member),
        }
        join.protocol_type.clone_into(&mut self.protocol_type);
        self.gather(now);
        Ok(id)
    }

    pub fn joined(&self, member: &str) -> Option<Result<Joined, Code>> {
        let place = match self.place(member, None) {
            Ok(place) if self.members[place].is_waiting => return None,
            Ok(place) => place,
            Err(code) => return Some(Err(code)),
        };
        Some(Ok(Joined {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.members[0].shown.id.clone(),
            member: member.to_owned(),
            members: self.members.iter().filter(|_| place == 0).map(|member| member.shown.clone()).collect(),
        }))
    }

    /// The place of a member of this generation, which has now been heard from.
    fn hear(&mut self, speaker: Speaker, now: Instant) -> Result<usize, Code> {
        let place = self.place(speaker.member, speaker.instance)?;
        if speaker.generation != self.generation {
            return Err(Code::ILLEGAL_GENERATION);
        }
        self.members[place].last_heard = now;
        Ok(place)
    }

    pub fn heartbeat(&mut self, speaker: Speaker, now: Instant) -> Result<(), Code> {
        self.hear(speaker, now)?;
        if matches!(self.state, State::Gathering { .. }) { Err(Code::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// The member's assignment, once the leader has sent them all.
    pub fn sync(
        &mut self,
        speaker: Speaker,
        assignments: &[(&str, &[u8])],
        now: Instant,
    ) -> Option<Result<Vec<u8>, Code>> {
        let place = match self.heartbeat(speaker, now).and_then(|()| self.place(speaker.member, None)) {
            Ok(_) if assignments.iter().any(|(_, bytes)| bytes.len() > MOST_MEMBER_BYTES) => {
                return Some(Err(Code::INVALID_REQUEST));
            }
            Ok(place) => place,
            Err(code) => return Some(Err(code)),
        };
        if self.state == State::Assigning && place == 0 {
            for member in &mut self.members {
                let own = assignments.iter().find(|(id, _)| *id == member.shown.id);
                member.shown.assignment = own.map(|(_, bytes)| bytes.to_vec()).unwrap_or_default();
            }
            self.state = State::Stable;
        }
        (self.state == State::Stable).then(|| Ok(self.members[place].shown.assignment.clone()))
    }

    pub fn leave(&mut self, member: &str, now: Instant) -> Result<(), Code> {
        self.members.remove(self.place(member, None)?);
        self.gather(now);
        Ok(())
    }

    /// Whether offsets may be committed. One who is no member may do that only while nobody is.
    pub fn check_commit(&mut self, speaker: Speaker, now: Instant) -> Result<(), Code> {
        if speaker.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear(speaker, now)?;
        if self.state == State::Assigning { Err(Code::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    pub fn describe(&self) -> Description {
        Description {
            state: match self.state {
                _ if self.is_empty() => "Empty",
                State::Stable => "Stable",
                State::Gathering { .. } => "PreparingRebalance",
                State::Assigning => "CompletingRebalance",
            },
            protocol_type: if self.is_empty() { "consumer".to_owned() } else { self.protocol_type.clone() },
            protocol: self.protocol.clone(),
            members: self.members.iter().map(|member| member.shown.clone()).collect(),
        }
    }
}

impl Member {
    fn speaks(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|own| own.0 == protocol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn speaker(member: &str, generation: i32) -> Speaker<'_> {
        Speaker { group: "g", generation, member, instance: None }
    }

    fn join(group: &mut Group, member: &str, new_id: &str, now: Instant) {
        let (speaker, protocols) = (speaker(member, -1), vec![("range", &b""[..])]);
        let join = Join {
            speaker,
            session_timeout_ms: 10_000,
            rebalance_timeout_ms: 60_000,
            protocol_type: "consumer",
            protocols,
        };
        group.join(&join, Shown { id: new_id.to_owned(), ..Shown::default() }, now).unwrap();
        group.tick(now);
    }

    #[test]
    fn a_member_that_falls_silent_is_dropped_and_can_commit_no_more() {
        let (mut group, start) = (Group::default(), Instant::now());
        join(&mut group, "", "a", start);
        join(&mut group, "", "b", start);
        assert!(group.joined("b").is_none());
        assert_eq!(group.heartbeat(speaker("a", 1), start), Err(Code::REBALANCE_IN_PROGRESS));
        assert_eq!(group.check_commit(speaker("a", 1), start), Ok(()));
        join(&mut group, "a", "", start);
        assert_eq!(group.joined("a").unwrap().unwrap().members.len(), 2);
        assert_eq!(group.sync(speaker("b", 2), &[], start), None);
        group.sync(speaker("a", 2), &[("b", b"all")], start).unwrap().unwrap();
        assert_eq!(group.sync(speaker("b", 2), &[], start), Some(Ok(b"all".to_vec())));
        assert_eq!(group.check_commit(speaker("b", 1), start), Err(Code::ILLEGAL_GENERATION));

        let later = start + Duration::from_secs(11);
        group.heartbeat(speaker("b", 2), later - Duration::from_secs(2)).unwrap();
        group.tick(later);
        assert_eq!(group.check_commit(speaker("a", 2), later), Err(Code::UNKNOWN_MEMBER_ID));
        join(&mut group, "b", "", later);
        assert_eq!(group.joined("b").unwrap().unwrap().leader, "b");
    }
}
