//! What a Kafka client may send.

use freshet_kafka::records::Batch;
use freshet_kafka::request::{Request, decode};

const MOST_BYTES: usize = 1 << 20;

/// A request, and a batch of records. Random bytes seldom have a known API or a right checksum, so it is given those too.
pub fn kafka(data: &[u8]) {
    let (key, version) = (data.first().map_or(0, |byte| byte % 37), data.get(1).map_or(0, |byte| byte % 12));
    for frame in [data, &[&[0, key, 0, version, 0, 0, 0, 1, 0, 0][..], data.get(2..).unwrap_or_default()].concat()] {
        if let Some((_, Request::Produce { batches, .. })) = decode(frame) {
            batches.iter().flat_map(|topic| &topic.1).for_each(|(_, bytes)| read(bytes));
        }
    }
    let checked = [&[0, key % 5][..], &[0; 37], &[version + 1], data].concat();
    let length = (checked.len() as u32 + 9).to_be_bytes();
    read(&[&[0; 8][..], &length, &[0, 0, 0, 0, 2], &crc_fast::crc32_iscsi(&checked).to_be_bytes(), &checked].concat());
}

fn read(bytes: &[u8]) {
    let (Ok(batch), mut plain) = (Batch::parse(bytes), Vec::new()) else { return };
    let _ = batch.decompress(MOST_BYTES, |piece| {
        plain.extend_from_slice(piece);
        Ok(())
    });
    assert!(plain.len() <= MOST_BYTES);
    let bytes = batch.plain().unwrap_or(&plain);
    assert!(batch.records(bytes).map_while(Result::ok).count() <= bytes.len());
}
