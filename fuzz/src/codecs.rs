//! The stored formats: keys, rows, columns and segments.

use arrow::array::{Array, ArrayRef};
use arrow::compute::SortOptions;
use freshet_storage::{Compression, column};
use freshet_types::key::Order;
use freshet_types::{Base, Type, row};

use crate::input::{Input, refusal};

/// Keys sort as their values do and none is a prefix of another; rows decode to what they were, or are refused.
pub fn key(data: &[u8]) {
    let mut input = Input(data);
    let (ty, order) = (input.ty(), Order { descending: input.flag(), nulls_first: input.flag() });
    let columns = [input.column(ty, 2)];
    let keys = freshet_types::key::encode(&[ty], &columns, Some(&[order]), 2).expect("every value has a key");
    let (first, second) = (keys.get(0), keys.get(1));
    assert!(first == second || !(first.starts_with(second) || second.starts_with(first)));
    if let Some(values) = comparable(ty, &columns[0]) {
        let options = SortOptions { descending: order.descending, nulls_first: order.nulls_first };
        let compare = arrow::array::make_comparator(&values, &values, options).expect("it is comparable");
        assert_eq!(first.cmp(second), compare(0, 1));
    }
    assert_eq!(row::decode(&[ty], row::encode(&columns, 2).iter()).expect("a row decodes"), columns);
    row::decode(&[ty, ty], [input.0].into_iter()).map_or_else(refusal, drop);
}

/// The values in a form that Arrow orders as SQL does, and that owes nothing to the key codec.
fn comparable(ty: Type, values: &ArrayRef) -> Option<ArrayRef> {
    (ty.compares_natively() && ty.base != Base::Void).then(|| values.clone())
}

/// A segment reads back as it was written, and a damaged one is refused. So is any column that is not whole.
pub fn segment(data: &[u8]) {
    if let Ok(array) = column::decode(data) {
        array.to_data().validate_full().expect("a decoded column is valid");
    }
    let mut input = Input(data);
    let compression = input.pick(&[Compression::None, Compression::Lz4, Compression::Zstd]);
    let (ty, rows, place, flip) = (input.ty(), input.pick(&[1, 3, 9, 40]), input.byte(), input.byte());
    let array = input.column(ty, rows + 1).slice(1, rows);
    let pieces = freshet_storage::segment::encode(7, &[None, Some(array.clone())], compression).expect("it encodes");
    let mut bytes: Vec<u8> = pieces.iter().flat_map(|piece| piece.iter().copied()).collect();
    let read = |bytes: &[u8]| {
        let read_at = |start: u64, length: usize| Ok(bytes[start as usize..][..length].to_vec());
        freshet_storage::segment::decode(read_at, 7, 2, &[1])
    };
    assert_eq!(read(&bytes).expect("a segment decodes"), [array]);
    let place = usize::from(place) * bytes.len() / 256;
    bytes[place] ^= flip;
    assert_eq!(read(&bytes).is_ok(), flip == 0);
}
