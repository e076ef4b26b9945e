//! DISTINCT and ORDER BY inside an aggregate: each group collects its rows, and the aggregate sees them at the end.

use arrow::array::ArrayRef;
use foldhash::HashSet;
use freshet_functions::aggregate::{Accumulator, AggregateFunction};
use freshet_types::{BATCH_ROWS, Context, Result, Type, key, row};

use crate::sort::order_of;
use freshet_plan::AggregateCall;

/// A group's duplicates are dropped each time it has doubled, once it has this many bytes.
const MIN_SWEEP_BYTES: usize = 4096;

/// One row of a group. With DISTINCT, the key ends with the arguments, so that it finds duplicates as well as sorts.
#[derive(Clone, Copy)]
struct Entry<'a> {
    key: &'a [u8],
    args: &'a [u8],
}

impl<'a> Entry<'a> {
    fn write(self, out: &mut Vec<u8>) {
        for part in [self.key, self.args] {
            out.extend_from_slice(&(part.len() as u32).to_le_bytes());
            out.extend_from_slice(part);
        }
    }

    fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut part = move || {
            let (length, rest) = bytes.split_first_chunk()?;
            let (part, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            bytes = rest;
            Some(part)
        };
        std::iter::from_fn(move || Some(Self { key: part()?, args: part()? }))
    }
}

#[derive(Clone, Default)]
struct Group {
    entries: Vec<u8>,
    /// The length of `entries` when it last had no duplicates.
    swept: usize,
}

impl Group {
    fn distinct(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut seen = HashSet::default();
        Entry::read_all(&self.entries).filter(move |entry| seen.insert(entry.key))
    }

    fn sweep(&mut self) {
        let mut entries = Vec::with_capacity(self.entries.len());
        self.distinct().for_each(|entry| entry.write(&mut entries));
        (self.swept, self.entries) = (entries.len(), entries);
    }
}

/// It is given the call's arguments, and then the columns of its ORDER BY.
pub(crate) struct Arranged {
    function: AggregateFunction,
    context: Context,
    is_distinct: bool,
    arg_types: Vec<Type>,
    key_types: Vec<Type>,
    orders: Vec<key::Order>,
    groups: Vec<Group>,
    heap: usize,
}

impl Arranged {
    pub fn new(call: &AggregateCall, context: &Context) -> Self {
        let arg_types: Vec<_> = call.args.iter().map(|arg| arg.ty).collect();
        let distinct = arg_types.iter().filter(|_| call.is_distinct).map(|&ty| (ty, key::Order::default()));
        let (key_types, orders) = call.order.iter().map(|key| (key.column.ty, order_of(key))).chain(distinct).unzip();
        let (function, context, is_distinct) = (call.function.clone(), context.clone(), call.is_distinct);
        Self { function, context, is_distinct, arg_types, key_types, orders, groups: Vec::new(), heap: 0 }
    }

    fn append(&mut self, group: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let group = &mut self.groups[group as usize];
        self.heap -= group.entries.capacity();
        write(&mut group.entries);
        if self.is_distinct && group.entries.len() > MIN_SWEEP_BYTES.max(2 * group.swept) {
            group.sweep();
        }
        self.heap += group.entries.capacity();
    }
}

impl Accumulator for Arranged {
    fn resize(&mut self, groups: usize) {
        self.heap -= self.groups.iter().skip(groups).map(|group| group.entries.capacity()).sum::<usize>();
        self.groups.resize_with(groups, Group::default);
    }

    fn reset(&mut self, group: u32) {
        self.heap -= std::mem::take(&mut self.groups[group as usize]).entries.capacity();
    }

    fn update(&mut self, groups: &[u32], inputs: &[ArrayRef], weights: Option<&[i64]>) -> Result<()> {
        let (args, order) = inputs.split_at(self.arg_types.len());
        let key_columns: Vec<_> = order.iter().chain(args).take(self.key_types.len()).cloned().collect();
        let keys = key::encode(&self.key_types, &key_columns, Some(&self.orders), groups.len())?;
        let args = row::encode(args, groups.len());
        for (row, &group) in groups.iter().enumerate() {
            for _ in 0..weights.map_or(1, |weights| weights[row]) {
                self.append(group, |out| Entry { key: keys.get(row), args: args.get(row) }.write(out));
            }
        }
        Ok(())
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let mut states = self.function.accumulator(&self.context);
        states.resize(groups.len());
        let (mut args, mut owners, mut entries) = (row::Decoder::new(&self.arg_types), Vec::new(), Vec::new());
        for (owner, &group) in (0..).zip(groups) {
            let group = &self.groups[group as usize];
            if self.is_distinct {
                entries.extend(group.distinct());
            } else {
                entries.extend(Entry::read_all(&group.entries));
            }
            if self.function.is_order_sensitive() {
                entries.sort_by_key(|entry| entry.key);
            }
            for entry in entries.drain(..) {
                args.push(entry.args)?;
                owners.push(owner);
                if owners.len() == BATCH_ROWS {
                    self.context.interrupt.check()?;
                    states.update(&std::mem::take(&mut owners), &args.finish(), None)?;
                }
            }
        }
        states.update(&owners, &args.finish(), None)?;
        states.evaluate(&(0..groups.len() as u32).collect::<Vec<_>>())
    }

    fn save(&self, group: u32, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.groups[group as usize].entries);
    }

    fn merge(&mut self, group: u32, saved: &[u8]) -> Result<()> {
        self.append(group, |out| out.extend_from_slice(saved));
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + self.heap
    }
}
