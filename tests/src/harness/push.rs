//! A running push query, read one row at a time. Nothing is read ahead, so a test that stops reading is a slow reader.

use std::collections::BTreeMap;
use std::time::Duration;

use super::wire::{self, Report};
use super::{Client, MOMENT, PATIENCE};

pub struct Push {
    pub client: Client,
    /// How often each row is in the result, by the changes that `add_up_to` has read.
    total: BTreeMap<String, usize>,
}

impl Push {
    #[track_caller]
    pub(super) fn start(mut client: Client, sql: &str) -> Self {
        client.send(sql);
        loop {
            match client.message().unwrap() {
                (b'T' | b'H', _) => return Self { client, total: BTreeMap::new() },
                (b'E', body) => panic!("{sql}\n{}", Report::parse(&body)),
                (b'Z', _) => panic!("{sql}\nis not a query"),
                _ => {}
            }
        }
    }

    /// The next row (or line of COPY data), unless `wait` passes first. The query must still be running.
    #[track_caller]
    pub fn row_within(&mut self, wait: Duration) -> Option<String> {
        match self.client.message_within(wait).unwrap()? {
            (b'D', body) => Some(wire::line(&wire::cells(&body))),
            (b'd', body) => Some(String::from_utf8_lossy(&body).trim_end().to_owned()),
            message => {
                self.client.put_back(message);
                let end = self.client.finish();
                panic!("{}\nended early: {end:?}", self.client.sql)
            }
        }
    }

    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<String> {
        let mut rows = Vec::new();
        while rows.len() < count {
            let Some(row) = self.row_within(PATIENCE) else {
                let last = &rows[rows.len().saturating_sub(20)..];
                panic!("{}\nexpected {count} rows, got {}, ending {last:?}", self.client.sql, rows.len())
            };
            rows.push(row);
        }
        rows
    }

    /// Asserts the next rows, in order.
    #[track_caller]
    pub fn expect(&mut self, rows: &[&str]) {
        assert_eq!(self.take(rows.len()), rows, "{}", self.client.sql);
    }

    /// Asserts the next rows, in any order.
    #[track_caller]
    pub fn expect_unordered(&mut self, rows: &[&str]) {
        let (mut actual, mut expected) = (self.take(rows.len()), rows.to_vec());
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "{}", self.client.sql);
    }

    /// Asserts that the query runs, and has nothing to send.
    #[track_caller]
    pub fn expect_silence(&mut self) {
        assert_eq!(self.row_within(MOMENT), None, "{}", self.client.sql);
    }

    /// Reads changes until they add up to `rows`. The first column must be `pg_state(xmax)`, which `rows` leave out.
    #[track_caller]
    pub fn add_up_to(&mut self, rows: &[impl AsRef<str>]) {
        let mut expected = BTreeMap::new();
        rows.iter().for_each(|row| *expected.entry(row.as_ref().to_owned()).or_insert(0) += 1);
        while self.total != expected {
            let Some(change) = self.row_within(PATIENCE) else {
                panic!("{}\nadds up to {:?}, not {expected:?}", self.client.sql, self.total)
            };
            match change.split_once('|') {
                Some(("+", row)) => *self.total.entry(row.to_owned()).or_insert(0) += 1,
                Some(("-", row)) => match self.total.remove(row) {
                    None => panic!("{}\nretracted {row}, which it had not sent", self.client.sql),
                    Some(1) => {}
                    Some(count) => _ = self.total.insert(row.to_owned(), count - 1),
                },
                _ => panic!("{change} does not begin with + or -"),
            }
        }
    }

    /// Asserts that the query fails with this SQLSTATE, perhaps after more rows.
    #[track_caller]
    pub fn ends_with(mut self, code: &str) -> Report {
        self.client.ends_with(code)
    }

    /// Cancels the query, and gives its connection back.
    #[track_caller]
    pub fn cancel(mut self) -> Client {
        self.client.cancel();
        self.client.ends_with("57014");
        self.client
    }
}
