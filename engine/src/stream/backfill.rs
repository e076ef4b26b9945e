//! Fills a dataflow from the rows that exist, and brings it up to date before it gets turns of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_storage::{Bookmark, Position, Storage};
use freshet_types::{Epoch, Oid, Result};

use super::Stream;
use crate::feed::{Progress, Upstream};
use crate::moment::Moment;

impl Stream {
    /// Fills an [unfilled](Self::unfilled) stream from the rows that its inputs have at `moment`.
    pub fn backfill(&mut self, storage: &Storage, moment: &Moment, progress: &Arc<Progress>) -> Result<()> {
        self.start_afresh(storage, moment)?;
        self.set_guest(true);
        self.report_to(progress, moment)?;
        self.take_rows(moment, 0..usize::MAX)?;
        self.note_position(moment);
        Ok(())
    }

    /// Takes, one by one, the epochs that a new stream has missed up to the moment's.
    pub fn catch_up(&mut self, moment: &Moment) -> Result<()> {
        self.take_missed(moment, moment.world.epoch.next())?;
        self.note_position(moment);
        Ok(())
    }

    /// Starts a new dataflow from the rows that the inputs have.
    pub(super) fn fill(&mut self, storage: &Storage, upstream: &dyn Upstream) -> Result<()> {
        self.start_afresh(storage, upstream)?;
        self.take_rows(upstream, 0..usize::MAX)
    }

    pub(super) fn start_afresh(&mut self, storage: &Storage, upstream: &dyn Upstream) -> Result<()> {
        self.feed = None;
        let space = storage.dataflow_space(&self.version.layout);
        space.clear()?;
        let ends = self.definition()?.inputs().iter().map(|&input| upstream.end(input)).collect();
        self.make_feed(space, ends, upstream.commit().1)
    }

    /// Until its first turn it pushes no other stream's state out of memory, which would hold up that one's readers.
    pub(super) fn set_guest(&self, is_guest: bool) {
        self.feed.iter().for_each(|feed| feed.space().set_guest(is_guest));
        self.version.layout.indexes.iter().for_each(|index| index.set_guest(is_guest));
    }

    pub(super) fn report_to(&mut self, progress: &Arc<Progress>, upstream: &dyn Upstream) -> Result<()> {
        let definition = self.definition()?;
        let inputs =
            definition.derived.plan.query.rel.scans().into_iter().filter_map(|scan| upstream.version(scan.relation));
        progress.total.store(inputs.map(|input| input.extent().rows).sum(), Relaxed);
        self.feed.iter_mut().for_each(|feed| feed.progress = progress.clone());
        Ok(())
    }

    pub(super) fn take_rows(&mut self, upstream: &dyn Upstream, pieces: std::ops::Range<usize>) -> Result<()> {
        self.run(upstream, |feed, out| feed.rows(upstream, pieces, out).map(Some)).map(drop)
    }

    /// Takes the epochs before `end`.
    pub(super) fn take_missed(&mut self, upstream: &dyn Upstream, end: Epoch) -> Result<()> {
        while self.run(upstream, |feed, out| feed.next_epoch_before(end, upstream, out))? {}
        Ok(())
    }

    pub(super) fn note_position(&mut self, moment: &Moment) {
        let Some(feed) = &self.feed else { return };
        let bookmark = |&(_, end): &(Oid, _)| Bookmark { end, ..Bookmark::default() };
        let inputs = feed.cursors().iter().map(bookmark).collect();
        self.position = Position { epoch: moment.world.epoch, time: feed.time(), inputs };
    }
}
