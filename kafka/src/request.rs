//! Decodes requests.

use crate::ByTopic;
use crate::wire::Reader;

/// Each API's key, and its versions. Unless Produce is offered from version 0, older librdkafka does not compress.
pub(crate) const APIS: &[(i16, std::ops::RangeInclusive<i16>)] = &[
    (0, 0..=8),
    (1, 4..=11),
    (2, 1..=5),
    (3, 0..=8),
    (8, 2..=7),
    (9, 1..=5),
    (10, 0..=2),
    (11, 0..=5),
    (12, 0..=3),
    (13, 0..=2),
    (14, 0..=3),
    (15, 0..=4),
    (16, 0..=2),
    (17, 0..=1),
    (18, 0..=2),
    (22, 0..=1),
    (36, 0..=1),
];

#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub version: i16,
    pub correlation: i32,
    pub client: &'a str,
}

/// Who is speaking in a group.
#[derive(Clone, Copy, Debug)]
pub struct Speaker<'a> {
    pub group: &'a str,
    pub generation: i32,
    pub member: &'a str,
    /// A static member's, which it keeps across its restarts.
    pub instance: Option<&'a str>,
}

#[derive(Debug)]
pub struct Join<'a> {
    pub speaker: Speaker<'a>,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: &'a str,
    pub protocols: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub offset: i64,
    pub most_bytes: i32,
}

#[derive(Debug)]
pub enum Request<'a> {
    ApiVersions,
    SaslHandshake(&'a str),
    SaslAuthenticate(&'a [u8]),
    /// `None` is every topic.
    Metadata(Option<Vec<&'a str>>),
    InitProducerId {
        is_transactional: bool,
    },
    Produce {
        is_transactional: bool,
        acks: i16,
        batches: ByTopic<'a, &'a [u8]>,
    },
    Fetch {
        wait_ms: i32,
        most_bytes: i32,
        wanted: ByTopic<'a, Wanted>,
    },
    /// With a time in milliseconds, or -1 for the end or -2 for the start.
    ListOffsets(ByTopic<'a, i64>),
    FindCoordinator {
        is_for_group: bool,
    },
    JoinGroup(Join<'a>),
    SyncGroup(Speaker<'a>, Vec<(&'a str, &'a [u8])>),
    Heartbeat(Speaker<'a>),
    LeaveGroup {
        group: &'a str,
        member: &'a str,
    },
    OffsetCommit(Speaker<'a>, ByTopic<'a, i64>),
    OffsetFetch {
        group: &'a str,
        topics: Option<ByTopic<'a, ()>>,
    },
    DescribeGroups(Vec<&'a str>),
    ListGroups,
}

/// `frame` is without its length. `None` if it is malformed or of a kind that is not offered, to which a broker's only
/// answer is to close the connection.
pub fn decode(frame: &[u8]) -> Option<(Header<'_>, Request<'_>)> {
    let mut reader = Reader::new(frame);
    let (key, version, correlation) = (reader.i16()?, reader.i16()?, reader.i32()?);
    let header = Header { version, correlation, client: reader.string()? };
    // A client opens with whatever version of this it has, and is told ours.
    if key == 18 {
        return Some((header, Request::ApiVersions));
    }
    APIS.iter().find(|(offered, versions)| *offered == key && versions.contains(&version))?;
    Some((header, body(&mut reader, key, version)?))
}

fn speaker<'a>(reader: &mut Reader<'a>, has_instance: bool) -> Option<Speaker<'a>> {
    let (group, generation, member) = (reader.string()?, reader.i32()?, reader.string()?);
    Some(Speaker { group, generation, member, instance: if has_instance { reader.nullable_string()? } else { None } })
}

fn named_bytes<'a>(reader: &mut Reader<'a>) -> Option<Vec<(&'a str, &'a [u8])>> {
    reader.array(|reader| Some((reader.string()?, reader.bytes()?)))
}

fn body<'a>(reader: &mut Reader<'a>, key: i16, version: i16) -> Option<Request<'a>> {
    Some(match key {
        0 => {
            let is_transactional = version >= 3 && reader.nullable_string()?.is_some();
            let (acks, _timeout) = (reader.i16()?, reader.i32()?);
            Request::Produce { is_transactional, acks, batches: reader.by_topic(Reader::bytes)?? }
        }
        1 => {
            let (_replica, wait_ms, _least_bytes, most_bytes) =
                (reader.i32()?, reader.i32()?, reader.i32()?, reader.i32()?);
            let _isolation = reader.i8()?;
            reader.skip(version >= 7, 8)?; // session
            let wanted = reader.by_topic(|reader| {
                reader.skip(version >= 9, 4)?; // leader epoch
                let offset = reader.i64()?;
                reader.skip(version >= 5, 8)?; // log start
                Some(Wanted { offset, most_bytes: reader.i32()? })
            })??;
            Request::Fetch { wait_ms, most_bytes, wanted }
        }
        2 => {
            // The replica, and the isolation level. Each partition may start with its leader's epoch.
            reader.skip(true, if version >= 2 { 5 } else { 4 })?;
            Request::ListOffsets(reader.by_topic(|reader| reader.skip(version >= 4, 4).and_then(|()| reader.i64()))??)
        }
        3 => {
            Request::Metadata(reader.nullable_array(Reader::string)?.filter(|topics| version > 0 || !topics.is_empty()))
        }
        8 => {
            let speaker = speaker(reader, version >= 7)?;
            reader.skip(version <= 4, 8)?; // retention
            let offsets = reader.by_topic(|reader| {
                let offset = reader.i64()?;
                reader.skip(version >= 6, 4)?; // leader epoch
                reader.nullable_string().map(|_metadata| offset)
            })??;
            Request::OffsetCommit(speaker, offsets)
        }
        9 => Request::OffsetFetch { group: reader.string()?, topics: reader.by_topic(|_| Some(()))? },
        10 => {
            let _name = reader.string()?;
            Request::FindCoordinator { is_for_group: version == 0 || reader.i8()? == 0 }
        }
        11 => {
            let (group, session_timeout_ms) = (reader.string()?, reader.i32()?);
            let rebalance_timeout_ms = if version >= 1 { reader.i32()? } else { session_timeout_ms };
            let member = reader.string()?;
            let speaker = Speaker {
                group,
                generation: -1,
                member,
                instance: if version >= 5 { reader.nullable_string()? } else { None },
            };
            Request::JoinGroup(Join {
                speaker,
                session_timeout_ms,
                rebalance_timeout_ms,
                protocol_type: reader.string()?,
                protocols: named_bytes(reader)?,
            })
        }
        12 => Request::Heartbeat(speaker(reader, version >= 3)?),
        13 => Request::LeaveGroup { group: reader.string()?, member: reader.string()? },
        14 => Request::SyncGroup(speaker(reader, version >= 3)?, named_bytes(reader)?),
        15 => Request::DescribeGroups(reader.array(Reader::string)?),
        16 => Request::ListGroups,
        17 => Request::SaslHandshake(reader.string()?),
        22 => Request::InitProducerId { is_transactional: reader.nullable_string()?.is_some() },
        36 => Request::SaslAuthenticate(reader.bytes()?),
        _ => return None,
    })
}
