//! Batches of records, in the format of Kafka 0.11 and later.

use std::io::{self, Read};

use bytes::BufMut;

use crate::Code;
use crate::wire::{Reader, put_varint, varint_bytes};

const MAGIC: i8 = 2;
const HEAD_BYTES: usize = 61;
/// The checksum covers all from here on.
const CHECKED_FROM: usize = 21;

const CODEC: i16 = 7;
const TRANSACTIONAL_OR_CONTROL: i16 = 0x30;

/// Java's snappy is a series of blocks, each after its length, under this header and two version numbers.
const SNAPPY_STREAM: &[u8] = b"\x82SNAPPY\0";

/// A zstd frame says how much memory its decoder needs, up to this power of two.
const MOST_WINDOW_BITS: u32 = 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A batch's place among those of an idempotent producer.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub producer: i64,
    pub epoch: i16,
    pub first: i32,
}

pub struct Batch<'a> {
    pub sequence: Option<Sequence>,
    pub count: i32,
    codec: i16,
    body: &'a [u8],
}

fn read_batch<'a>(reader: &mut Reader<'a>) -> Option<Result<Batch<'a>, Code>> {
    let (_offset, length) = (reader.i64()?, reader.i32()?);
    let mut reader = Reader::new(reader.take(length.try_into().ok()?)?);
    let (_leader_epoch, magic, checksum) = (reader.i32()?, reader.i8()?, reader.i32()?);
    if magic != MAGIC {
        return Some(Err(Code::UNSUPPORTED_FOR_MESSAGE_FORMAT));
    }
    if crc_fast::crc32_iscsi(reader.rest) != checksum as u32 {
        return None;
    }
    let (attributes, _last_delta_and_times) = (reader.i16()?, reader.take(20)?);
    let (sequence, count) =
        (Sequence { producer: reader.i64()?, epoch: reader.i16()?, first: reader.i32()? }, reader.i32()?);
    Some(match attributes & TRANSACTIONAL_OR_CONTROL {
        0 if count > 0 => Ok(Batch {
            sequence: (sequence.producer >= 0).then_some(sequence),
            count,
            codec: attributes & CODEC,
            body: reader.rest,
        }),
        0 => Err(Code::INVALID_RECORD),
        _ => Err(Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
    })
}

#[inline]
fn read_record<'a>(reader: &mut Reader<'a>) -> Option<Record<'a>> {
    let length = reader.varint()?;
    let mut reader = Reader::new(reader.sized(length)??);
    let _attributes_time_and_offset = (reader.i8()?, reader.varint()?, reader.varint()?);
    let mut field = || reader.varint().and_then(|length| reader.sized(length));
    Some(Record { key: field()?, value: field()? })
}

impl<'a> Batch<'a> {
    /// A producer sends one batch for a partition at a time.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Code> {
        let mut reader = Reader::new(bytes);
        let batch = read_batch(&mut reader).ok_or(Code::CORRUPT_MESSAGE)??;
        if reader.rest.is_empty() { Ok(batch) } else { Err(Code::INVALID_RECORD) }
    }

    /// Its records' bytes, if they are not compressed.
    pub fn plain(&self) -> Option<&'a [u8]> {
        (self.codec == 0).then_some(self.body)
    }

    /// Gives `take` its records' bytes, piece by piece, unless they are more than `most`.
    pub fn decompress(&self, most: usize, mut take: impl FnMut(&[u8]) -> Result<(), Code>) -> Result<(), Code> {
        let corrupt = |_: io::Error| Code::CORRUPT_MESSAGE;
        let mut source: Box<dyn Read> = match self.codec {
            1 => Box::new(flate2::bufread::MultiGzDecoder::new(self.body)),
            2 => return unsnap(self.body, most, take),
            3 => Box::new(lz4_flex::frame::FrameDecoder::new(self.body)),
            4 => {
                let mut decoder = zstd::Decoder::with_buffer(self.body).map_err(corrupt)?;
                decoder.window_log_max(MOST_WINDOW_BITS).map_err(corrupt)?;
                Box::new(decoder)
            }
            _ => return Err(Code::UNSUPPORTED_COMPRESSION_TYPE),
        };
        let (mut piece, mut room) = (vec![0; 64 << 10], most);
        while let length @ 1.. = source.read(&mut piece).map_err(corrupt)? {
            room = room.checked_sub(length).ok_or(Code::MESSAGE_TOO_LARGE)?;
            take(&piece[..length])?;
        }
        Ok(())
    }

    /// `bytes` are its plain or decompressed ones.
    pub fn records<'b>(&self, bytes: &'b [u8]) -> impl Iterator<Item = Result<Record<'b>, Code>> + use<'b> {
        let (mut reader, count) = (Reader::new(bytes), self.count);
        (1..=count).map(move |number| {
            read_record(&mut reader).filter(|_| number < count || reader.rest.is_empty()).ok_or(Code::INVALID_RECORD)
        })
    }
}

fn unsnap(body: &[u8], mut room: usize, mut take: impl FnMut(&[u8]) -> Result<(), Code>) -> Result<(), Code> {
    let mut take_block = |block: &[u8]| {
        let length = snap::raw::decompress_len(block).map_err(|_| Code::CORRUPT_MESSAGE)?;
        room = room.checked_sub(length).ok_or(Code::MESSAGE_TOO_LARGE)?;
        take(&snap::raw::Decoder::new().decompress_vec(block).map_err(|_| Code::CORRUPT_MESSAGE)?)
    };
    let Some(blocks) = body.strip_prefix(SNAPPY_STREAM).and_then(|rest| rest.get(8..)) else { return take_block(body) };
    let mut reader = Reader::new(blocks);
    while !reader.rest.is_empty() {
        take_block(reader.bytes().ok_or(Code::CORRUPT_MESSAGE)?)?;
    }
    Ok(())
}

/// Writes records with rising offsets, as uncompressed batches.
#[derive(Default)]
pub struct BatchWriter {
    out: Vec<u8>,
    open: Option<Open>,
}

struct Open {
    start: usize,
    first_offset: i64,
    first_time: i64,
    last_delta: i32,
    latest_time: i64,
    count: i32,
}

impl BatchWriter {
    /// Makes room for this many more bytes.
    pub fn reserve(&mut self, bytes: usize) {
        self.out.reserve(bytes);
    }

    pub fn bytes(&self) -> usize {
        self.out.len()
    }

    pub fn push(&mut self, offset: i64, time_ms: i64, record: Record) {
        if self.open.as_ref().is_some_and(|open| offset - open.first_offset > i32::MAX.into()) {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| {
            self.out.extend([0; HEAD_BYTES]);
            Open {
                start: self.out.len() - HEAD_BYTES,
                first_offset: offset,
                first_time: time_ms,
                last_delta: 0,
                latest_time: time_ms,
                count: 0,
            }
        });
        (open.last_delta, open.latest_time) = ((offset - open.first_offset) as i32, open.latest_time.max(time_ms));
        open.count += 1;
        let (fields, deltas) = ([record.key, record.value], [time_ms - open.first_time, open.last_delta.into()]);
        let lengths = fields.map(|field| field.map_or(-1, |bytes| bytes.len() as i64));
        let numbers: i64 = deltas.into_iter().chain(lengths).map(varint_bytes).sum();
        // With a byte for its attributes, and one to say that it has no headers.
        put_varint(&mut self.out, 2 + numbers + lengths[0].max(0) + lengths[1].max(0));
        self.out.push(0);
        deltas.into_iter().for_each(|delta| put_varint(&mut self.out, delta));
        for (field, length) in fields.into_iter().zip(lengths) {
            put_varint(&mut self.out, length);
            self.out.extend_from_slice(field.unwrap_or_default());
        }
        self.out.push(0);
    }

    /// Writes a batch with no records, as compaction leaves one, after which a consumer asks for `next`.
    pub fn pass_to(&mut self, next: i64) {
        self.close();
        let start = self.out.len();
        self.out.extend([0; HEAD_BYTES]);
        self.open =
            Some(Open { start, first_offset: next - 1, first_time: -1, last_delta: 0, latest_time: -1, count: 0 });
        self.close();
    }

    fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        let batch = &mut self.out[open.start..];
        let (length, mut head) = (batch.len() - 12, &mut batch[..HEAD_BYTES]);
        head.put_i64(open.first_offset);
        head.put_i32(length as i32);
        head.put_i32(-1); // leader epoch
        head.put_i8(MAGIC);
        head.put_bytes(0, 6); // checksum and attributes
        head.put_i32(open.last_delta);
        head.put_i64(open.first_time);
        head.put_i64(open.latest_time);
        head.put_bytes(0xff, 14); // no producer
        head.put_i32(open.count);
        let checksum = crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]);
        batch[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.close();
        self.out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_and_any_damage_is_found() {
        let records = [Record { key: None, value: Some(&[7; 200]) }, Record { key: Some(b""), value: None }];
        let mut writer = BatchWriter::default();
        writer.push(5, 1000, records[0]);
        writer.push(900, 990, records[1]);
        let mut bytes = writer.finish();
        let batch = Batch::parse(&bytes).unwrap();
        assert_eq!(batch.records(batch.plain().unwrap()).collect::<Result<Vec<_>, _>>().unwrap(), records);
        assert!((0..bytes.len()).all(|end| Batch::parse(&bytes[..end]).is_err()));
        bytes[100] ^= 1;
        assert_eq!(Batch::parse(&bytes).err(), Some(Code::CORRUPT_MESSAGE));
    }

    #[test]
    fn decompression_stops_at_the_limit() {
        let zeros = vec![0; 1 << 20];
        for (codec, body) in [
            (4, zstd::encode_all(&zeros[..], 1).unwrap()),
            (2, snap::raw::Encoder::new().compress_vec(&zeros).unwrap()),
        ] {
            let (batch, mut taken) = (Batch { sequence: None, count: 1, codec, body: &body }, 0);
            let outcome = batch.decompress(100_000, |piece| {
                taken += piece.len();
                Ok(())
            });
            assert!(outcome == Err(Code::MESSAGE_TOO_LARGE) && taken <= 100_000);
        }
    }
}
