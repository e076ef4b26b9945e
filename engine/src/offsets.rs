//! Where a reader of a stream's changes starts and goes on, and what it is told when they are gone.

use freshet_storage::Version;
use freshet_types::{Error, Notices, Offset, Result, error};

fn not_kept(name: &str, offset: Offset, earliest: Offset) -> Error {
    error!(
        INVALID_PARAMETER_VALUE,
        "offset {offset} of stream \"{name}\" is no longer kept: the earliest is {earliest}"
    )
    .with_hint(
        "Changes are forgotten by retention and history, by TRUNCATE of an APPEND ONLY stream, and by a restart if \
         durability is 'memory'. A subscription goes on after ALTER SUBSCRIPTION ... RESTART FROM.",
    )
}

/// Fails if a reader at `offset` has read changes that a crash took back.
fn check_not_lost(version: &Version, name: &str, offset: Offset) -> Result<()> {
    let Some(gap) = version.status.gaps.iter().find(|gap| gap.start < offset && offset < gap.end) else {
        return Ok(());
    };
    Err(error!(
        INVALID_PARAMETER_VALUE,
        "the changes of stream \"{name}\" from offset {} on were lost in a crash", gap.start
    )
    .with_detail(format!("They had not been synced, as durability = 'async' allows. Offsets go on at {}.", gap.end))
    .with_hint("Read the current rows again. A subscription goes on after ALTER SUBSCRIPTION ... RESTART FROM."))
}

/// Where a reader that asks for `offset` starts.
pub fn start_offset(version: Option<&Version>, name: &str, offset: i64, notices: &Notices) -> Result<Offset> {
    let (first, next) = version.map_or((0, 0), |version| (version.extent().first_offset, version.next_offset()));
    match Offset::try_from(offset) {
        Ok(offset) if offset < first => Err(not_kept(name, offset, first)),
        Ok(offset) if offset > next => {
            notices
                .notice(format!("offset {offset} is past the end of stream \"{name}\": starting from now, at {next}"));
            Ok(next)
        }
        Ok(offset) => version.map_or(Ok(()), |version| check_not_lost(version, name, offset)).map(|()| offset),
        Err(_) => Ok(next),
    }
}

/// Where a reader that has got to `offset` goes on. It steps over the gap that a restart leaves in a stream that is
/// kept in memory, if it had read everything before and holds no row that has gone.
pub fn resume_offset(version: &Version, name: &str, offset: Offset) -> Result<Offset> {
    check_not_lost(version, name, offset)?;
    let offset =
        version.status.gaps.iter().fold(offset, |offset, gap| if offset == gap.start { gap.end } else { offset });
    let extent = version.extent();
    match offset {
        _ if offset >= version.kept_from() => Ok(offset),
        _ if extent.resets > 0 && offset >= extent.reset_at && extent.first_offset == extent.resumed_at => {
            Ok(extent.first_offset)
        }
        _ => Err(not_kept(name, offset, extent.first_offset)),
    }
}
