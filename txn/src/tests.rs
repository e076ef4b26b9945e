//! Seeded runs of interleaved transactions against a plain model, through savepoints, checkpoints and restarts.

use std::path::Path;
use std::sync::Arc;

use arrow::array::Int64Array;
use freshet_storage::{Durability, Options, Part, Storage, as_ids};
use freshet_types::{Oid, Type};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Key, Mode, Savepoint, Sequencer, Transaction, World};

const TABLE: Oid = Oid(20_000);

fn open(directory: &Path) -> Arc<Sequencer> {
    let options = Options {
        block_cache_bytes: 1 << 16,
        state_cache_bytes: 1 << 20,
        state_store_bytes: 1 << 20,
        persist_workers: 1,
    };
    let (storage, image) = Storage::open(directory, &options).unwrap();
    let sequencer = Sequencer::new(Arc::new(storage), &image, 0, Box::new(|_| Ok(())));
    sequencer.recover(None).unwrap();
    sequencer
}

/// Each row's id and its value, which no other row ever has.
fn seen(transaction: &Transaction, world: &World) -> Vec<(u64, i64)> {
    let mut rows = Vec::new();
    for batch in transaction.view(world, TABLE).unwrap().scan(vec![Part::Offset, Part::Slot(0)]).map(Result::unwrap) {
        rows.extend(
            as_ids(batch.column(0))
                .values()
                .iter()
                .map(|&id| id as u64)
                .zip(as_ids(batch.column(1)).values().iter().copied()),
        );
    }
    rows
}

#[derive(Clone, Default)]
struct Written {
    added: Vec<i64>,
    deleted: Vec<i64>,
}

impl Written {
    fn over(&self, committed: &[i64]) -> Vec<i64> {
        committed.iter().chain(&self.added).copied().filter(|value| !self.deleted.contains(value)).collect()
    }
}

struct Client {
    transaction: Transaction,
    written: Written,
    savepoint: Option<(Savepoint, Written)>,
}

fn client(sequencer: &Arc<Sequencer>) -> Client {
    Client { transaction: Transaction::begin(sequencer), written: Written::default(), savepoint: None }
}

fn values(rows: Vec<(u64, i64)>) -> Vec<i64> {
    rows.into_iter().map(|(_, value)| value).collect()
}

/// Gives the values that are committed at the end.
fn run(sequencer: &Arc<Sequencer>, rng: &mut StdRng, mut committed: Vec<i64>, next: &mut i64) -> Vec<i64> {
    let mut clients: Vec<_> = (0..3).map(|_| client(sequencer)).collect();
    let (first_world, first_rows) = (sequencer.world(), committed.clone());
    for _ in 0..150 {
        let at = rng.random_range(0..clients.len());
        let taken: Vec<_> = (0..clients.len())
            .filter(|other| *other != at)
            .flat_map(|other| clients[other].written.deleted.clone())
            .collect();
        let Client { transaction, written, savepoint } = &mut clients[at];
        match rng.random_range(0..12) {
            0..4 => {
                let added: Vec<_> = (*next..).take([1, 3, 30][rng.random_range(0..3)]).collect();
                *next += added.len() as i64;
                transaction
                    .insert(TABLE, vec![Arc::new(Int64Array::from(added.clone()))], added.len(), Durability::Sync)
                    .unwrap();
                written.added.extend(added);
            }
            4..7 => {
                for (id, value) in seen(transaction, &sequencer.world()).into_iter().filter(|_| rng.random_bool(0.1)) {
                    let is_free =
                        transaction.try_lock(&[Key::value(TABLE, &value.to_be_bytes())], Mode::Exclusive) == 1;
                    assert_eq!(is_free, !taken.contains(&value));
                    if is_free {
                        transaction.delete(TABLE, &[id], Durability::Sync).unwrap();
                        written.deleted.push(value);
                    }
                }
            }
            7 => match savepoint.take() {
                Some((savepoint, then)) => {
                    transaction.roll_back_to(&savepoint).unwrap();
                    *written = then;
                }
                None => *savepoint = Some((transaction.savepoint(), written.clone())),
            },
            8 => clients[at] = client(sequencer),
            9 if rng.random_bool(0.2) => {
                let image = sequencer.world().image();
                sequencer.storage.begin_checkpoint(&image).unwrap();
                sequencer.storage.finish_checkpoint(&image).unwrap();
                sequencer.checkpointed(image.epoch).unwrap();
            }
            _ => {
                transaction.commit().unwrap();
                committed = written.over(&committed);
                clients[at] = client(sequencer);
            }
        }
        for Client { transaction, written, .. } in &clients {
            assert_eq!(values(seen(transaction, &sequencer.world())), written.over(&committed));
        }
    }
    assert_eq!(values(seen(&Transaction::begin(sequencer), &first_world)), first_rows, "a world never changes");
    committed
}

#[test]
fn transactions_see_what_is_committed_and_their_own_writes_and_a_restart_sees_the_same() {
    for seed in 0..3 {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let mut creator = Transaction::begin(&open(directory.path()));
        creator.create(TABLE, vec![Type::INT8.into()]).unwrap();
        creator.commit().unwrap();
        drop(creator);
        let (mut committed, mut next) = (Vec::new(), 0);
        for _ in 0..4 {
            committed = run(&open(directory.path()), &mut rng, committed, &mut next);
        }
    }
}
