//! Requests that no well-behaved client sends at will: repeats, gaps and nonsense.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::Broker;
use crate::harness::PATIENCE;

fn send(broker: &Broker, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(broker.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE / 2)).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// The next answer without its length, which is empty if the connection is closed instead.
fn answer(socket: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 4];
    if let Err(error) = socket.read_exact(&mut length) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server neither answers nor hangs up");
        return Vec::new();
    }
    let mut answer = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut answer).map(|()| answer).unwrap()
}

fn exchange(broker: &Broker, bytes: &[u8]) -> Vec<u8> {
    answer(&mut send(broker, bytes))
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn records(count: i32) -> Vec<u8> {
    (0..count as u8).flat_map(|number| [&[26, 0, 0, 2 * number, 1, 14][..], br#"{"n":1}"#, &[0]].concat()).collect()
}

fn request((producer, first, count): (i64, i32, i32), codec: u8, records: &[u8]) -> Vec<u8> {
    let checked = [
        &[0, codec][..],
        &[0; 20],
        &producer.to_be_bytes(),
        &[0; 2],
        &first.to_be_bytes(),
        &count.to_be_bytes(),
        records,
    ]
    .concat();
    let batch = [
        &[0; 8][..],
        &sized(&[&[0, 0, 0, 0, 2][..], &crc_fast::crc32_iscsi(&checked).to_be_bytes(), &checked].concat()),
    ]
    .concat();
    let head = b"\0\0\0\x03\0\0\0\x01\0\0\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01e\0\0\0\x01\0\0\0\0";
    sized(&[&head[..], &sized(&batch)].concat())
}

/// The error code and the first offset.
fn outcome(answer: &[u8]) -> (i16, i64) {
    (i16::from_be_bytes(answer[19..21].try_into().unwrap()), i64::from_be_bytes(answer[21..29].try_into().unwrap()))
}

fn produce(broker: &Broker, sequence: (i64, i32, i32), codec: u8, records: &[u8]) -> (i16, i64) {
    outcome(&exchange(broker, &request(sequence, codec, records)))
}

#[test]
fn pipelined_batches_share_a_commit_and_get_the_answers_that_they_would_alone() {
    let mut broker = Broker::open();
    let pipeline = |broker: &Broker, requests: &[Vec<u8>]| {
        let mut socket = send(broker, &requests.concat());
        Vec::from_iter(requests.iter().map(|_| outcome(&answer(&mut socket))))
    };
    let good = |producer, first, count| request((producer, first, count), 0, &records(count));
    let bad =
        |producer, first| request((producer, first, 1), 0, &[&[26, 0, 0, 0, 1, 14][..], b"{\"n\":x}", &[0]].concat());
    broker.server.connect().run("CREATE STREAM total AS SELECT count(*) FROM e");
    assert_eq!(pipeline(&broker, &[good(7, 0, 2), good(7, 2, 3), good(7, 5, 2)]), [(0, 0), (0, 2), (0, 5)]);
    broker.server.connect().expect("TABLE total EMIT CHANGES FROM OFFSET 2 LIMIT 1", &["7"]);
    broker.server.crash_and_restart();
    assert_eq!(pipeline(&broker, &[good(7, 2, 3), good(7, 5, 2), good(7, 7, 1)]), [(0, 2), (0, 5), (0, 7)]);
    assert_eq!(pipeline(&broker, &[good(7, 8, 1), good(7, 8, 1)]), [(0, 8), (0, 8)]);
    assert_eq!(pipeline(&broker, &[good(7, 9, 1), bad(7, 10), good(7, 11, 1)]), [(0, 9), (87, -1), (45, -1)]);
    assert_eq!(pipeline(&broker, &[good(-1, -1, 1), bad(-1, -1), good(-1, -1, 1)]), [(0, 10), (87, -1), (0, 11)]);

    // What came whole does not wait for the rest of the next, and is stored though the client leaves in the middle.
    let one = good(-1, -1, 1);
    let mut socket = send(&broker, &[&one, &one[..30]].concat());
    assert_eq!(outcome(&answer(&mut socket)), (0, 12));
    socket.write_all(&[&one[30..], &one[..30]].concat()).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(outcome(&answer(&mut socket)), (0, 13));
    broker.server.connect().expect("TABLE total", &["14"]);
}

#[test]
fn a_later_batch_does_not_satisfy_a_deferred_constraint() {
    let broker = Broker::open();
    broker.server.connect().run(
        "DROP STREAM e; CREATE STREAM e (n int PRIMARY KEY, p int DEFAULT 2 REFERENCES e DEFERRABLE INITIALLY DEFERRED)",
    );
    let batch =
        |n: u8| request((-1, -1, 1), 0, &[&[26, 0, 0, 0, 1, 14][..], b"{\"n\":", &[b'0' + n, b'}', 0]].concat());
    let mut socket = send(&broker, &[batch(1), batch(2)].concat());
    assert_eq!([(); 2].map(|()| outcome(&answer(&mut socket))), [(87, -1), (0, 0)]);
}

#[test]
fn a_retry_is_stored_once_across_a_crash_and_a_gap_is_refused() {
    let mut broker = Broker::open();
    let send = |broker: &Broker, producer, first, count| produce(broker, (producer, first, count), 0, &records(count));
    assert_eq!(send(&broker, 7, 0, 2), (0, 0));
    broker.server.connect().run("INSERT INTO e VALUES (0)");
    assert_eq!(send(&broker, 7, 2, 3), (0, 3));
    broker.server.crash_and_restart();
    assert_eq!([send(&broker, 7, 0, 2), send(&broker, 7, 2, 3)], [(0, 0), (0, 3)]);
    assert_eq!([send(&broker, 7, 6, 1).0, send(&broker, 8, 6, 1).0], [45, 59]);
    assert_eq!([send(&broker, 7, 5, 1), send(&broker, 8, 0, 2)], [(0, 6), (0, 7)]);
    broker.server.connect().expect("SELECT count(*) FROM e", &["9"]);
}

#[test]
fn concurrent_producers_are_told_their_own_offsets() {
    let broker = Broker::open();
    let mut ranges: Vec<_> = std::thread::scope(|scope| {
        let send = |count: i32| {
            Vec::from_iter((0..20).map(|_| (produce(&broker, (-1, -1, count), 0, &records(count)).1, i64::from(count))))
        };
        let producers: Vec<_> = (1..=6).map(|count| scope.spawn(move || send(count))).collect();
        producers.into_iter().flat_map(|producer| producer.join().unwrap()).collect()
    });
    ranges.sort_unstable();
    assert!(ranges[0].0 == 0 && ranges.windows(2).all(|pair| pair[0].0 + pair[0].1 == pair[1].0), "{ranges:?}");
}

#[test]
fn nonsense_is_refused_at_once_and_takes_no_memory() {
    let broker = Broker::open();
    let before = broker.server.peak_memory();
    let endless_topics = sized(b"\0\x03\0\x01\0\0\0\x01\0\0\x7f\xff\xff\xff");
    for bytes in [
        &b"\x7f\xff\xff\xff"[..],
        b"POST / HTTP/1.1\r\n\r\n",
        &endless_topics,
        &sized(b"\0\x63\0\0\0\0\0\0\0\0"),
        &sized(b""),
    ] {
        assert_eq!(exchange(&broker, bytes), b"");
    }
    // A zstd frame of 10,000 blocks, each of which stands for 128 kB of zeros.
    let bomb = [&b"\x28\xb5\x2f\xfd\0\x38"[..], &b"\x02\0\x10\0".repeat(10_000)].concat();
    assert_eq!(produce(&broker, (-1, -1, 1), 4, &bomb).0, 10);
    assert_eq!(produce(&broker, (-1, -1, i32::MAX), 0, &records(1)).0, 87);
    assert_eq!(produce(&broker, (-1, -1, 1), 1, b"not gzip").0, 2);
    assert!(broker.server.peak_memory() < before + (100 << 20));
    broker.server.connect().expect("TABLE e", &[]);
}

#[test]
fn a_user_whose_transactions_are_read_only_is_refused_for_good() {
    let broker = Broker::open();
    broker.server.connect().run("ALTER USER postgres SET default_transaction_read_only = on");
    assert_eq!(produce(&broker, (-1, -1, 1), 0, &records(1)), (29, -1));
}
