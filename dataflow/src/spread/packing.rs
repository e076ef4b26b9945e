//! Rows into parcels, and parcels into chunks.

use freshet_types::{BATCH_BYTES, BATCH_ROWS, Delta, Oid, Result, Type, strip};

use super::parcel::{Address, HEAD_BYTES, Parcel};

/// Rows on their way into a parcel.
#[derive(Clone, Default)]
pub struct Pile {
    /// With room for the parcel's head, once it has a row.
    bytes: Vec<u8>,
    pub rows: usize,
}

impl Pile {
    /// For strips of about `strip_bytes`, until it has `full_bytes`. If those are large, more will come, and it should not move as it grows.
    pub fn make_room(&mut self, strip_bytes: usize, full_bytes: usize) {
        if self.bytes.is_empty() && strip_bytes > full_bytes / 8 {
            self.bytes.reserve_exact(HEAD_BYTES + full_bytes.next_multiple_of(strip_bytes) + strip_bytes / 4);
        }
    }

    pub fn push(&mut self, writer: &strip::Writer<'_>, rows: &[u32]) {
        self.bytes.resize(self.bytes.len().max(HEAD_BYTES), 0);
        writer.write(rows, &mut self.bytes);
        self.rows += rows.len();
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    /// It must have a row, and is left empty.
    pub fn pack(&mut self, address: Address, blamed: Oid) -> Result<Parcel> {
        let mut bytes = std::mem::take(self).bytes;
        address.write_head(blamed, &mut bytes);
        Parcel::from_bytes(bytes)
    }
}

/// Parcels on their way into a chunk.
#[derive(Default)]
pub struct Bundle {
    parcels: Vec<Parcel>,
    rows: usize,
    pub bytes: usize,
}

impl Bundle {
    pub fn push(&mut self, parcel: Parcel) -> Result<()> {
        self.rows += strip::count(parcel.body())?;
        self.bytes += parcel.bytes().len();
        self.parcels.push(parcel);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Gives their rows, if there are any, and is left empty.
    pub fn unpack(&mut self, types: &[Type]) -> Result<Option<Delta>> {
        let Self { parcels, rows, .. } = std::mem::take(self);
        (rows > 0).then(|| strip::read(types, parcels.iter().map(Parcel::body))).transpose()
    }
}
