//! Results as multisets, compared by value: 2.50 equals 2.5, and floats need agree only to ten digits.

use std::collections::BTreeMap;

use crate::harness::{Answer, PATIENCE, Push};

#[derive(Debug, Default, PartialEq)]
pub struct Bag(BTreeMap<String, i64>);

fn by_value(row: &str) -> String {
    let cell = |cell: &str| match cell.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 => (number + 0.0).to_string(),
        Ok(number) => format!("{number:.9e}"),
        Err(_) => cell.to_owned(),
    };
    row.split('|').map(cell).collect::<Vec<_>>().join("|")
}

impl Bag {
    pub fn of(answer: &Answer) -> Self {
        let mut bag = Self::default();
        answer.rows().iter().for_each(|row| _ = bag.add(by_value(row), 1));
        bag
    }

    /// Gives how many copies of the row there now are.
    fn add(&mut self, row: String, copies: i64) -> i64 {
        let total = self.0.remove(&row).unwrap_or(0) + copies;
        if total != 0 {
            self.0.insert(row, total);
        }
        total
    }

    #[track_caller]
    pub fn must_equal(&self, expected: &Self, what: &str) {
        if self != expected {
            let mut surplus = Self(self.0.clone());
            expected.0.iter().for_each(|(row, copies)| _ = surplus.add(row.clone(), -copies));
            panic!("{what} has these rows too often or too seldom: {:?}", surplus.0.iter().take(8).collect::<Vec<_>>());
        }
    }

    /// Adds the changes of a push query, whose first column is `pg_state(xmax)`, until they make `expected`.
    #[track_caller]
    pub fn catch_up(&mut self, push: &mut Push, expected: &Self) {
        while self != expected {
            let Some(change) = push.row_within(PATIENCE) else { return self.must_equal(expected, "the push query") };
            let (state, row) = change.split_once('|').unwrap();
            let copies = self.add(by_value(row), if state == "+" { 1 } else { -1 });
            assert!(copies >= 0, "the push query retracted {row}, which it had not sent");
        }
    }
}
