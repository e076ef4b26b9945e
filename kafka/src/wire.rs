//! The protocol's primitive types.

use bytes::{Buf, BufMut};

use crate::{ByTopic, Code};

/// The most elements in all the arrays of one request. Each gets an answer, which may be longer than itself.
const MOST_ELEMENTS: usize = 20_000;

/// Each method gives `None` if the bytes are not there, or are not what they should be.
pub(crate) struct Reader<'a> {
    pub rest: &'a [u8],
    elements: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(rest: &'a [u8]) -> Self {
        Self { rest, elements: 0 }
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    #[inline]
    pub fn i8(&mut self) -> Option<i8> {
        self.rest.try_get_i8().ok()
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.rest.try_get_i16().ok()
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.rest.try_get_i32().ok()
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.rest.try_get_i64().ok()
    }

    #[inline]
    pub fn varint(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = self.rest.try_get_u8().ok()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    /// A negative length means null.
    #[inline]
    pub fn sized(&mut self, length: i64) -> Option<Option<&'a [u8]>> {
        usize::try_from(length).map_or(Some(None), |length| self.take(length).map(Some))
    }

    pub fn nullable_string(&mut self) -> Option<Option<&'a str>> {
        let length = self.i16()?;
        self.sized(length.into())?.map(std::str::from_utf8).transpose().ok()
    }

    /// Null is taken for empty.
    pub fn string(&mut self) -> Option<&'a str> {
        self.nullable_string().map(Option::unwrap_or_default)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.i32()?;
        self.sized(length.into()).map(Option::unwrap_or_default)
    }

    pub fn nullable_array<T>(&mut self, mut element: impl FnMut(&mut Self) -> Option<T>) -> Option<Option<Vec<T>>> {
        let Ok(count) = usize::try_from(self.i32()?) else { return Some(None) };
        self.elements = Some(self.elements + count).filter(|elements| *elements <= MOST_ELEMENTS)?;
        (0..count).map(|_| element(self)).collect::<Option<_>>().map(Some)
    }

    pub fn array<T>(&mut self, element: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.nullable_array(element).map(Option::unwrap_or_default)
    }

    pub fn by_topic<T>(&mut self, mut each: impl FnMut(&mut Self) -> Option<T>) -> Option<Option<ByTopic<'a, T>>> {
        self.nullable_array(|this| Some((this.string()?, this.array(|this| Some((this.i32()?, each(this)?)))?)))
    }

    /// Passes over a field of `length` bytes, if this version has it.
    pub fn skip(&mut self, is_there: bool, length: usize) -> Option<()> {
        self.take(if is_there { length } else { 0 }).map(drop)
    }
}

/// A response, after its length and correlation id.
pub struct Writer {
    pub(crate) bytes: Vec<u8>,
    pub(crate) version: i16,
}

impl Writer {
    pub(crate) fn i16(&mut self, value: i16) {
        self.bytes.put_i16(value);
    }

    pub(crate) fn i32(&mut self, value: i32) {
        self.bytes.put_i32(value);
    }

    pub(crate) fn i64(&mut self, value: i64) {
        self.bytes.put_i64(value);
    }

    pub(crate) fn code(&mut self, code: Code) {
        self.i16(code.0);
    }

    /// A field that came with version `since`.
    pub(crate) fn i32_since(&mut self, since: i16, value: i32) {
        if self.version >= since {
            self.i32(value);
        }
    }

    /// Nobody is ever throttled.
    pub(crate) fn throttle(&mut self, since: i16) {
        self.i32_since(since, 0);
    }

    pub(crate) fn nullable_string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        self.i16(text.map_or(-1, |text| text.len() as i16));
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    pub(crate) fn string(&mut self, text: &str) {
        self.nullable_string(Some(text));
    }

    pub(crate) fn data(&mut self, data: &[u8]) {
        self.i32(data.len() as i32);
        self.bytes.put_slice(data);
    }

    pub(crate) fn array<T>(&mut self, elements: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.i32(elements.len() as i32);
        for element in elements {
            write(self, element);
        }
    }

    pub(crate) fn by_topic<T>(&mut self, topics: &ByTopic<T>, mut write: impl FnMut(&mut Self, &T)) {
        self.array(topics, |this, (name, partitions)| {
            this.string(name);
            this.array(partitions, |this, (partition, value)| {
                this.i32(*partition);
                write(this, value);
            });
        });
    }
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = zigzag(value);
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// How many bytes [`put_varint`] writes.
pub(crate) fn varint_bytes(number: i64) -> i64 {
    i64::from((zigzag(number) | 1).ilog2() / 7 + 1)
}
