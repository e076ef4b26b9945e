//! One derived stream's turns, and how far it has got with them.
//!
//! `save.epoch <= reached <= last_due`. The timelines hold every turn after the save, and every report that those await
//! and that has been made. A cell is filled by the turn of its epoch, and by no other.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use freshet_storage::{Chunk, Save, Version};
use freshet_txn::Cell;
use freshet_types::{Epoch, Micros, Oid, Result};

use super::timeline::Timeline;
use crate::turn::{News, Report, Turn};

pub(crate) struct Mailbox {
    pub save: Arc<Save>,
    pub turns: Timeline<Turn>,
    /// One for each input. Only those of derived inputs get entries.
    pub reports: Vec<Timeline<Report>>,
    /// For each replacement that it has yet to reach, the inputs that it has until then.
    pub former: VecDeque<FormerInputs>,
    /// The epoch of the last turn that it has taken, and of the last that it has been given.
    pub reached: Epoch,
    pub last_due: Epoch,
    /// The `changes_so_far` of those two.
    changes_taken: u64,
    pub changes_given: u64,
    /// The time of the first turn that it has yet to finish.
    pub due_since: Option<Micros>,
    /// The empty cells that some world may still have.
    cells: VecDeque<(Epoch, Weak<Cell>)>,
}

pub(crate) struct FormerInputs {
    pub until: Epoch,
    pub inputs: Vec<Oid>,
    /// Those, and all that they derive from.
    pub lineage: Vec<Oid>,
    pub reports: Vec<Timeline<Report>>,
}

/// A turn whose inputs are all there, with the report of each input that it awaited.
pub(crate) struct ReadyTurn {
    pub turn: Arc<Turn>,
    pub reports: Vec<Option<Arc<Report>>>,
}

impl Mailbox {
    /// `journal` is what a checkpoint kept: the turns, and then each input's reports.
    pub fn new(save: Arc<Save>, journal: Vec<Vec<Chunk>>) -> Result<Self> {
        let (mut journal, reached) = (journal.into_iter(), save.position().epoch);
        let mut turns = Timeline::<Turn>::new(journal.next().unwrap_or_default());
        let reports =
            save.position().inputs.iter().map(|_| Timeline::new(journal.next().unwrap_or_default())).collect();
        let last_due = turns.last_epoch().unwrap_or(reached);
        let (last, first) = (turns.first_from(last_due)?, turns.first_from(reached.next())?);
        let changes_given = last.map_or(0, |last| last.changes_so_far);
        Ok(Self {
            changes_taken: first.as_ref().map_or(changes_given, |first| first.changes_so_far - first.changes),
            changes_given,
            due_since: first.map(|first| first.time),
            save,
            turns,
            reports,
            former: VecDeque::new(),
            reached,
            last_due,
            cells: VecDeque::new(),
        })
    }

    /// About how many changes it has yet to take.
    pub fn backlog(&self) -> u64 {
        self.changes_given - self.changes_taken
    }

    pub fn is_idle(&self) -> bool {
        self.reached == self.last_due
    }

    pub fn is_saved(&self) -> bool {
        self.save.position().epoch == self.reached
    }

    pub fn push(&mut self, turn: Turn) {
        assert!(turn.epoch > self.last_due, "a stream's turns come in the order of their epochs");
        (self.last_due, self.changes_given) = (turn.epoch, turn.changes_so_far);
        self.due_since.get_or_insert(turn.time);
        self.turns.push(Arc::new(turn));
    }

    /// Has `cell` filled once the stream has taken all the turns that it has now.
    pub fn await_cell(&mut self, cell: &Arc<Cell>) {
        if self.cells.len() == self.cells.capacity() {
            self.cells.retain(|(_, cell)| cell.strong_count() > 0);
            self.cells.reserve(self.cells.len());
        }
        self.cells.push_back((self.last_due, Arc::downgrade(cell)));
    }

    /// The turns from `epoch` on have `count` new inputs.
    pub fn change_inputs(&mut self, epoch: Epoch, inputs: Vec<Oid>, lineage: Vec<Oid>, count: usize) {
        let reports = std::mem::replace(&mut self.reports, (0..count).map(|_| Timeline::new(Vec::new())).collect());
        self.former.push_back(FormerInputs { until: epoch, inputs, lineage, reports });
    }

    /// The inputs of the turn of `epoch`, if they have been replaced since.
    pub fn former_inputs(&self, epoch: Epoch) -> Option<&[Oid]> {
        self.former.iter().find(|former| epoch < former.until).map(|former| &former.inputs[..])
    }

    /// `None` if there is no turn, or an input has yet to finish its own.
    pub fn next_turn(&mut self) -> Result<Option<ReadyTurn>> {
        let Some(turn) = self.turns.first_from(self.reached.next())? else { return Ok(None) };
        let mut reports = Vec::with_capacity(turn.arrivals.len());
        let former = self.former.iter_mut().find(|former| turn.epoch < former.until);
        for (arrival, timeline) in
            turn.arrivals.iter().zip(former.map_or(&mut self.reports, |former| &mut former.reports))
        {
            let News::Awaited(epoch) = arrival.news else {
                reports.push(None);
                continue;
            };
            let Some(report) = timeline.first_from(epoch)? else { return Ok(None) };
            assert_eq!(report.epoch, epoch, "a derived stream reports each of its turns");
            reports.push(Some(report));
        }
        Ok(Some(ReadyTurn { turn, reports }))
    }

    pub fn finish(&mut self, turn: &Turn) {
        // It may have been abandoned meanwhile.
        (self.reached, self.changes_taken) =
            (self.reached.max(turn.epoch), self.changes_taken.max(turn.changes_so_far));
        self.former.retain(|former| former.until > turn.epoch);
        // A chunk that cannot be read is reported by whoever asks for the next turn.
        let next = self.turns.first_from(self.reached.next());
        self.due_since = next.map_or(self.due_since, |next| next.map(|next| next.time));
    }

    /// Gives up all the turns that it has. A restart would take them after all.
    pub fn abandon(&mut self) {
        (self.reached, self.changes_taken, self.due_since) = (self.last_due, self.changes_given, None);
    }

    /// Fills the cells of the turns that it has taken.
    pub fn fill_cells(&mut self, version: &Arc<Version>) {
        while let Some((_, cell)) = self.cells.pop_front_if(|(epoch, _)| *epoch <= self.reached) {
            if let Some(cell) = cell.upgrade() {
                cell.fill(version.clone());
            }
        }
    }

    /// Gives back the last save, whose files should be removed with no lock held.
    pub fn replace_save(&mut self, save: Arc<Save>) -> Arc<Save> {
        let epoch = save.position().epoch;
        assert!(self.save.position().epoch <= epoch, "a stream's saves come in the order of their epochs");
        self.turns.forget_through(epoch);
        // A successor's first turn may await a report that is older than this save.
        self.reports.iter_mut().filter(|_| self.former.is_empty()).for_each(|timeline| timeline.forget_through(epoch));
        std::mem::replace(&mut self.save, save)
    }
}
