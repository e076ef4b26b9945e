//! The queries as circuits. The columns that each gives to `sink` are listed again in `freshet_bench/dbsp.py`.

use std::cmp::Ordering;

use dbsp::operator::Max;
use dbsp::utils::{Tup2, Tup3, Tup4, Tup5, Tup6, Tup8, Tup9};
use dbsp::CmpFunc;

use crate::input::Row;
use crate::run::{run, run_on_bids, sink};
use crate::text::Text;

/// item name, description, initial bid, reserve, time, expiry, seller, category, extra
type Auction = Tup9<Text, Text, i64, i64, i64, i64, i64, i64, Text>;
/// price, bidder, time, channel, url, extra
type Bid = Tup6<i64, i64, i64, Text, Text, Text>;

const DAY: i64 = 86_400_000;

fn text(row: &Row, column: usize) -> Text {
    Text::new(row.text(column))
}

fn auction(r: &Row) -> (i64, Auction) {
    (r.int(0), Tup9(text(r, 1), text(r, 2), r.int(3), r.int(4), r.time(5), r.time(6), r.int(7), r.int(8), text(r, 9)))
}

fn bid(r: &Row) -> (i64, Bid) {
    (r.int(0), Tup6(r.int(2), r.int(1), r.time(5), text(r, 3), text(r, 4), text(r, 6)))
}

fn bands(price: i64) -> [i64; 3] {
    [price < 10_000, (10_000..1_000_000).contains(&price), price >= 1_000_000].map(i64::from)
}

pub fn q4() {
    run(
        ("auction", |r| (r.int(0), Tup3(r.int(8), r.time(5), r.time(6)))),
        ("bid", |r| (r.int(0), Tup2(r.int(2), r.time(5)))),
        |auctions, bids| {
            let pairs =
                auctions.join_index(&bids, |&id, a, b| (a.1..=a.2).contains(&b.1).then_some((Tup2(id, a.0), b.0)));
            let winning = pairs.chain_aggregate(|&price, _| price, |most: i64, &price, _| most.max(price));
            let by_category = winning.map_index(|(key, &price)| (key.1, price));
            let means = by_category.aggregate_linear_postprocess(|&price| Tup2(price, 1i64), |Tup2(sum, n)| sum / n);
            sink(means, |&category, &mean| [category, mean]);
        },
    )
}

pub fn q5() {
    run_on_bids(
        |r| (r.time(5) / 2000, r.int(0)),
        |bids, _| {
            // The input is consolidated, so each pane's count is a weight before it is copied to five windows.
            let hopped = bids.flat_map_index(|(&pane, &id)| (0..5).map(move |back| (Tup2(pane - back, id), 1i64)));
            let counts = hopped.aggregate_linear_postprocess(|&one| one, |n: i64| n);
            let most = counts.map_index(|(key, &n)| (key.0, n)).aggregate(Max).map_index(|(&w, &n)| (Tup2(w, n), n));
            let hot =
                counts.map_index(|(key, &n)| (Tup2(key.0, n), key.1)).join_index(&most, |_, &id, &n| Some((id, n)));
            sink(hot, |&id, &n| [id, n]);
        },
    )
}

pub fn q9() {
    run(
        ("auction", auction),
        ("bid", |r| (r.int(0), Tup4(r.int(2), -r.time(5), r.int(1), text(r, 6)))),
        |auctions, bids| {
            let pairs = auctions
                .join_index(&bids, |&id, a, b| (a.4..=a.5).contains(&-b.1).then(|| (id, Tup2(b.clone(), a.clone()))));
            let best = pairs
                .chain_aggregate(|row, _| row.clone(), |best, row, _| if row.0 > best.0 { row.clone() } else { best });
            sink(best, |&id, Tup2(b, a)| [id, a.0.len(), a.6, b.0, -b.1]);
        },
    )
}

pub fn q16() {
    run_on_bids(
        |r| (Tup2(text(r, 3), r.time(5) / DAY), Tup4(r.int(1), r.int(0), r.int(2), r.time(5) % DAY / 60_000)),
        |bids, _| {
            type Four = Tup4<i64, i64, i64, i64>;
            fn add(t: Tup5<i64, i64, i64, i64, i64>, b: &Four, w: i64) -> Tup5<i64, i64, i64, i64, i64> {
                let [low, middle, high] = bands(b.2);
                Tup5(t.0.max(b.3), t.1 + w, t.2 + w * low, t.3 + w * middle, t.4 + w * high)
            }
            let totals = bids.chain_aggregate(|b, w| add(Default::default(), b, w), add);
            // One pass for each column serves its four DISTINCTs, which is better than SQL compilers do.
            let distinct = |column: fn(&Four) -> i64| {
                let mask = |b: &Four| bands(b.2).iter().fold(0, |mask, bit| mask * 2 + bit);
                bids.map_index(move |(key, b)| (Tup2(key.clone(), column(b)), mask(b)))
                    .chain_aggregate(|&m, _| m, |seen: i64, &m, _| seen | m)
                    .map_index(|(key, &m)| (key.0.clone(), m))
                    .aggregate_linear_postprocess(|&m| Tup4(1i64, m >> 2 & 1, m >> 1 & 1, m & 1), |n: Four| n)
            };
            let both = distinct(|b| b.0).join_index(&distinct(|b| b.1), |k, &b, &a| Some((k.clone(), Tup2(b, a))));
            let report = totals.join_index(&both, |k, &t, &d| Some((k.clone(), Tup2(t, d))));
            sink(report, |k, Tup2(t, Tup2(b, a))| {
                [k.0.len(), t.1, t.2, t.3, t.4, b.0, b.1, b.2, b.3, a.0, a.1, a.2, a.3]
            });
        },
    )
}

pub fn q17() {
    run_on_bids(
        |r| (Tup2(r.int(0), r.time(5) / DAY), r.int(2)),
        |bids, _| {
            type Report = Tup8<i64, i64, i64, i64, i64, i64, i64, i64>;
            fn add(t: Report, &price: &i64, w: i64) -> Report {
                let ([low, middle, high], n, sum) = (bands(price), t.0 + w, t.7 + w * price);
                Tup8(n, t.1 + w * low, t.2 + w * middle, t.3 + w * high, t.4.min(price), t.5.max(price), sum / n, sum)
            }
            let report = bids.chain_aggregate(|price, w| add(Tup8(0, 0, 0, 0, i64::MAX, 0, 0, 0), price, w), add);
            sink(report, |k, t| [k.0, t.0, t.1, t.2, t.3, t.4, t.5, t.7]);
        },
    )
}

pub fn q19() {
    struct Dearest;
    impl CmpFunc<Bid> for Dearest {
        fn cmp(left: &Bid, right: &Bid) -> Ordering {
            right.cmp(left)
        }
    }
    run_on_bids(bid, |bids, _| {
        let top = bids.topk_row_number_custom_order::<Dearest, _, _>(10, |place, b| Tup2(place, b.clone()));
        sink(top, |&id, Tup2(place, b)| [id, b.0, *place]);
    })
}

pub fn q20() {
    run(("auction", auction), ("bid", bid), |auctions, bids| {
        let pairs =
            auctions.filter(|(_, a)| a.7 == 10).join_index(&bids, |&id, a, b| Some((id, Tup2(b.clone(), a.clone()))));
        sink(pairs, |&id, Tup2(b, a)| [id, b.1, b.0, b.2, b.4.len(), a.1.len(), a.6]);
    })
}
