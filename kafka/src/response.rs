//! Encodes responses. Every topic has one partition, and one broker leads them all.

use crate::group::{Description, Joined};
use crate::request::{APIS, Header};
pub use crate::wire::Writer;
use crate::{ByTopic, Code};

/// With this for the leader's epoch, clients do not check whether a log has been cut.
const NO_EPOCH: i32 = -1;

const NO_OPERATIONS_ASKED: i32 = i32::MIN;

#[derive(Clone)]
pub struct Address {
    pub node: i32,
    pub host: String,
    pub port: u16,
}

pub struct Brokers {
    pub all: Vec<Address>,
    /// Which of them leads the partitions and coordinates the groups, if any does.
    pub leader: Option<usize>,
}

/// Why a batch was refused, and which of its records is to blame.
#[derive(Clone)]
pub struct Refused {
    pub code: Code,
    pub message: String,
    pub record: Option<i32>,
}

#[derive(Default)]
pub struct Fetched {
    pub start: i64,
    pub end: i64,
    pub batches: Vec<u8>,
}

/// -1 stands for none.
#[derive(Clone, Copy)]
pub struct Located {
    pub offset: i64,
    pub time_ms: i64,
}

fn code_of<T>(outcome: &Result<T, Code>) -> Code {
    outcome.as_ref().err().copied().unwrap_or(Code::NONE)
}

impl Writer {
    pub fn answering(header: Header) -> Self {
        let mut writer = Self { bytes: vec![0; 4], version: header.version };
        writer.i32(header.correlation);
        writer
    }

    /// The whole frame.
    pub fn finish(mut self) -> Vec<u8> {
        let length = (self.bytes.len() - 4) as u32;
        self.bytes[..4].copy_from_slice(&length.to_be_bytes());
        self.bytes
    }

    pub fn api_versions(&mut self) {
        let is_known = (0..=2).contains(&self.version);
        self.code(if is_known { Code::NONE } else { Code::UNSUPPORTED_VERSION });
        self.array(APIS, |this, (key, versions)| {
            this.i16(*key);
            this.i16(*versions.start());
            this.i16(*versions.end());
        });
        if is_known {
            self.throttle(1);
        }
    }

    pub fn sasl_handshake(&mut self, code: Code, mechanisms: &[&str]) {
        self.code(code);
        self.array(mechanisms, |this, name| this.string(name));
    }

    pub fn sasl_authenticate(&mut self, outcome: Result<&[u8], (Code, &str)>) {
        self.code(outcome.err().map_or(Code::NONE, |refusal| refusal.0));
        self.nullable_string(outcome.err().map(|refusal| refusal.1));
        self.data(outcome.unwrap_or_default());
        if self.version >= 1 {
            self.i64(0); // the login does not expire
        }
    }

    fn address(&mut self, address: &Address) {
        self.i32(address.node);
        self.string(&address.host);
        self.i32(address.port.into());
    }

    pub fn metadata(&mut self, brokers: &Brokers, cluster: &str, topics: &[(String, Code)]) {
        let leader = brokers.leader.map_or(-1, |at| brokers.all[at].node);
        let replicas = Vec::from_iter(brokers.leader.map(|_| leader));
        self.throttle(3);
        self.array(&brokers.all, |this, address| {
            this.address(address);
            if this.version >= 1 {
                this.nullable_string(None); // rack
            }
        });
        if self.version >= 2 {
            self.string(cluster);
        }
        self.i32_since(1, leader);
        self.array(topics, |this, (name, code)| {
            this.code(*code);
            this.string(name);
            this.bytes.extend((this.version >= 1).then_some(0)); // not internal
            this.array(if *code == Code::NONE { &[0] } else { &[] }, |this, partition| {
                this.code(if leader < 0 { Code::LEADER_NOT_AVAILABLE } else { Code::NONE });
                this.i32(*partition);
                this.i32(leader);
                this.i32_since(7, NO_EPOCH);
                for _replicas_and_those_in_sync in 0..2 {
                    this.array(&replicas, |this, node| this.i32(*node));
                }
                this.i32_since(5, 0); // none is offline
            });
            this.i32_since(8, NO_OPERATIONS_ASKED);
        });
        self.i32_since(8, NO_OPERATIONS_ASKED);
    }

    pub fn producer_id(&mut self, id: Result<i64, Code>) {
        self.throttle(0);
        self.code(code_of(&id));
        self.i64(id.unwrap_or(-1));
        self.i16(0);
    }

    /// With each batch's first offset.
    pub fn produce(&mut self, outcomes: &ByTopic<Result<i64, Refused>>) {
        self.by_topic(outcomes, |this, outcome| {
            let refused = outcome.as_ref().err();
            this.code(refused.map_or(Code::NONE, |refused| refused.code));
            this.i64(*outcome.as_ref().unwrap_or(&-1));
            if this.version >= 2 {
                this.i64(-1); // append time
            }
            if this.version >= 5 {
                this.i64(-1); // log start
            }
            if this.version >= 8 {
                let message = refused.map(|refused| refused.message.as_str());
                this.array(refused.and_then(|refused| refused.record).as_slice(), |this, record| {
                    this.i32(*record);
                    this.nullable_string(message);
                });
                this.nullable_string(message);
            }
        });
        self.throttle(1);
    }

    pub fn fetch(&mut self, outcomes: &ByTopic<Result<Fetched, Code>>) {
        self.throttle(1);
        if self.version >= 7 {
            self.code(Code::NONE);
            self.i32(0); // no fetch session
        }
        let failed = Fetched { start: -1, end: -1, batches: Vec::new() };
        self.by_topic(outcomes, |this, outcome| {
            let fetched = outcome.as_ref().unwrap_or(&failed);
            this.code(code_of(outcome));
            this.i64(fetched.end);
            this.i64(fetched.end); // all is committed
            if this.version >= 5 {
                this.i64(fetched.start);
            }
            this.i32(0); // nothing is aborted
            this.i32_since(11, -1); // no other replica
            this.data(&fetched.batches);
        });
    }

    pub fn list_offsets(&mut self, outcomes: &ByTopic<Result<Located, Code>>) {
        self.throttle(2);
        self.by_topic(outcomes, |this, outcome| {
            this.code(code_of(outcome));
            this.i64(outcome.map_or(-1, |found| found.time_ms));
            this.i64(outcome.map_or(-1, |found| found.offset));
            this.i32_since(4, NO_EPOCH);
        });
    }

    pub fn coordinator(&mut self, brokers: &Brokers, refusal: Option<(Code, &str)>) {
        let refusal =
            refusal.or(brokers.leader.is_none().then_some((Code::COORDINATOR_NOT_AVAILABLE, "there is no primary")));
        self.throttle(1);
        self.code(refusal.map_or(Code::NONE, |refusal| refusal.0));
        if self.version >= 1 {
            self.nullable_string(refusal.map(|refusal| refusal.1));
        }
        self.address(brokers.leader.map_or(&Address { node: -1, host: String::new(), port: 0 }, |at| &brokers.all[at]));
    }

    pub fn join_group(&mut self, outcome: Result<Joined, Code>) {
        self.throttle(2);
        self.code(code_of(&outcome));
        let joined = outcome.unwrap_or(Joined { generation: -1, ..Joined::default() });
        self.i32(joined.generation);
        for name in [&joined.protocol, &joined.leader, &joined.member] {
            self.string(name);
        }
        self.array(&joined.members, |this, member| {
            this.string(&member.id);
            if this.version >= 5 {
                this.nullable_string(member.instance.as_deref());
            }
            this.data(&member.metadata);
        });
    }

    pub fn sync_group(&mut self, assignment: Result<Vec<u8>, Code>) {
        self.throttle(1);
        self.code(code_of(&assignment));
        self.data(&assignment.unwrap_or_default());
    }

    /// To Heartbeat or LeaveGroup.
    pub fn plain(&mut self, outcome: Result<(), Code>) {
        self.throttle(1);
        self.code(code_of(&outcome));
    }

    pub fn offset_commit(&mut self, outcomes: &ByTopic<Result<(), Code>>) {
        self.throttle(3);
        self.by_topic(outcomes, |this, outcome| this.code(code_of(outcome)));
    }

    pub fn offset_fetch(&mut self, offsets: &ByTopic<Option<i64>>, code: Code) {
        self.throttle(3);
        self.by_topic(offsets, |this, offset| {
            this.i64(offset.unwrap_or(-1));
            this.i32_since(5, NO_EPOCH);
            this.string("");
            this.code(code);
        });
        if self.version >= 2 {
            self.code(code);
        }
    }

    pub fn describe_groups(&mut self, groups: &[(&str, Result<Description, Code>)]) {
        self.throttle(1);
        let failed = Description::default();
        self.array(groups, |this, (name, outcome)| {
            let group = outcome.as_ref().unwrap_or(&failed);
            this.code(code_of(outcome));
            for text in [name, group.state, &group.protocol_type, &group.protocol] {
                this.string(text);
            }
            this.array(&group.members, |this, member| {
                this.string(&member.id);
                if this.version >= 4 {
                    this.nullable_string(member.instance.as_deref());
                }
                this.string(&member.client);
                this.string(&member.host);
                this.data(&member.metadata);
                this.data(&member.assignment);
            });
            this.i32_since(3, NO_OPERATIONS_ASKED);
        });
    }

    pub fn list_groups(&mut self, groups: &[String]) {
        self.plain(Ok(()));
        self.array(groups, |this, name| {
            this.string(name);
            this.string("consumer");
        });
    }
}
