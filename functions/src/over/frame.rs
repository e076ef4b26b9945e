//! Which rows are peers, and which make up each row's frame.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use freshet_types::time::DAY;
use freshet_types::{Context, Error, Numeric, Result, Type, Value, bail, key};

use super::{Exclude, Frame, FrameBound, Units};
use crate::aggregate::FrameRows;
use crate::{Arg, Call};

pub(super) struct Layout<'a> {
    order: &'a [(ArrayRef, Type, key::Order)],
    /// The first row of each group of peers, and then the number of rows.
    edges: Vec<usize>,
    /// The groups of each partition.
    partitions: Vec<Range<usize>>,
}

/// Where a row stands.
pub(super) struct Place {
    pub row: usize,
    pub peers: Range<usize>,
    pub partition: Range<usize>,
    pub group: usize,
    pub groups: Range<usize>,
}

/// One end of a frame, ready to be found for any row.
enum Edge {
    Partition {
        is_end: bool,
    },
    Rows(isize),
    Groups(isize),
    /// The order column, and for each row the value at which its frame starts or ends.
    Range {
        points: Vec<Option<Point>>,
        targets: Vec<Option<Point>>,
        is_descending: bool,
    },
}

impl<'a> Layout<'a> {
    pub fn new(order: &'a [(ArrayRef, Type, key::Order)], partitions: &[Range<usize>]) -> Result<Self> {
        let rows = partitions.last().map_or(0, |partition| partition.end);
        let (columns, types): (Vec<_>, Vec<_>) = order.iter().map(|(array, ty, _)| (array.clone(), *ty)).unzip();
        let keys = key::encode(&types, &columns, None, rows)?;
        let mut edges = Vec::new();
        let groups_of = |partition: &Range<usize>| {
            let first = edges.len();
            edges.extend(partition.clone().filter(|&row| row == partition.start || keys.get(row) != keys.get(row - 1)));
            first..edges.len()
        };
        let partitions = partitions.iter().map(groups_of).collect();
        edges.push(rows);
        Ok(Self { order, edges, partitions })
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.partitions.iter().flat_map(move |groups| {
            groups.clone().flat_map(move |group| {
                let peers = self.edges[group]..self.edges[group + 1];
                let partition = self.edges[groups.start]..self.edges[groups.end];
                peers.clone().map(move |row| Place {
                    row,
                    peers: peers.clone(),
                    partition: partition.clone(),
                    group,
                    groups: groups.clone(),
                })
            })
        })
    }

    /// The frame of each row.
    pub fn frames(&self, frame: &Frame, context: &Context) -> Result<impl Iterator<Item = FrameRows>> {
        let start = self.edge(&frame.start, frame.units, "starting", context)?;
        let end = self.edge(&frame.end, frame.units, "ending", context)?;
        Ok(self.places().map(move |place| {
            let start = self.locate(&start, &place, false);
            let end = self.locate(&end, &place, true).max(start);
            let within = |rows: Range<usize>| rows.start.clamp(start, end)..rows.end.clamp(start, end);
            let current = place.row..place.row + 1;
            let (left_out, kept) = match frame.exclude {
                Exclude::NoOthers => return [start..end, 0..0, 0..0],
                Exclude::CurrentRow => (within(current), 0..0),
                Exclude::Group => (within(place.peers), 0..0),
                Exclude::Ties => (within(place.peers), within(current)),
            };
            [start..left_out.start, kept, left_out.end..end]
        }))
    }

    fn edge(&self, bound: &FrameBound, units: Units, which: &str, context: &Context) -> Result<Edge> {
        let (offset, is_preceding) = match bound {
            FrameBound::UnboundedPreceding => return Ok(Edge::Partition { is_end: false }),
            FrameBound::UnboundedFollowing => return Ok(Edge::Partition { is_end: true }),
            FrameBound::CurrentRow => return Ok(if units == Units::Rows { Edge::Rows(0) } else { Edge::Groups(0) }),
            FrameBound::Preceding(offset) => (offset, true),
            FrameBound::Following(offset) => (offset, false),
        };
        let signed = |count: i64| if is_preceding { -count as isize } else { count as isize };
        match (units, offset, self.order) {
            (_, Value::Null, _) => bail!(NULL_VALUE_NOT_ALLOWED, "frame {which} offset must not be null"),
            (Units::Rows, &Value::Int(count @ 0..), _) => Ok(Edge::Rows(signed(count))),
            (Units::Groups, &Value::Int(count @ 0..), _) => Ok(Edge::Groups(signed(count))),
            (Units::Rows | Units::Groups, ..) => {
                bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame {which} offset must not be negative")
            }
            (Units::Range, _, [(array, ty, order)]) => {
                let points = points(array, *ty);
                let targets = targets(array, *ty, &points, offset, is_preceding != order.descending, context)?;
                Ok(Edge::Range { points, targets, is_descending: order.descending })
            }
            _ => bail!(WINDOWING_ERROR, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column"),
        }
    }

    /// The first row of a frame, or the one after its last.
    fn locate(&self, edge: &Edge, place: &Place, is_end: bool) -> usize {
        let Place { row, peers, partition, group, groups } = place;
        let step = |from: usize, by: isize, within: &Range<usize>| {
            (from + usize::from(is_end)).saturating_add_signed(by).clamp(within.start, within.end)
        };
        match edge {
            Edge::Partition { is_end: false } => partition.start,
            Edge::Partition { is_end: true } => partition.end,
            Edge::Rows(by) => step(*row, *by, partition),
            Edge::Groups(by) => self.edges[step(*group, *by, groups)],
            Edge::Range { points, targets, is_descending } => {
                let Some(target) = &targets[*row] else { return if is_end { peers.end } else { peers.start } };
                let are_nulls_first = points[partition.start].is_none();
                let is_before = |point: &Option<Point>| {
                    let Some(point) = point else { return are_nulls_first };
                    let order = if *is_descending { target.compare(point) } else { point.compare(target) };
                    if is_end { order.is_le() } else { order.is_lt() }
                };
                partition.start + points[partition.clone()].partition_point(is_before)
            }
        }
    }
}

/// A value on a line, along which a RANGE offset is measured.
#[derive(Clone, Copy)]
enum Point {
    Int(i128),
    Float(f64),
    Numeric(Numeric),
}

impl Point {
    fn of(value: &Value, ty: Type) -> Option<Self> {
        Some(match *value {
            Value::Int(days) if ty == Type::DATE => Self::Int(match days as i32 {
                i32::MIN => i64::MIN.into(),
                i32::MAX => i64::MAX.into(),
                days => i128::from(days) * i128::from(DAY),
            }),
            Value::Int(value) => Self::Int(value.into()),
            Value::Interval(interval) if ty == Type::TIME => Self::Int(interval.micros.into()),
            Value::Interval(interval) => Self::Int(interval.span()),
            Value::Float(value) => Self::Float(value),
            Value::Numeric(value) => Self::Numeric(value),
            _ => return None,
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
            (Self::Numeric(a), Self::Numeric(b)) => a.cmp(b),
            _ => Ordering::Equal,
        }
    }

    fn is_valid_offset(self) -> bool {
        match self {
            Self::Int(offset) => offset >= 0,
            Self::Float(offset) => offset >= 0.0,
            Self::Numeric(offset) => offset.to_f64() >= 0.0,
        }
    }

    /// An infinite offset reaches everything but NaN, even from the other infinity.
    fn moved(self, offset: Self, is_down: bool) -> Result<Self> {
        Ok(match (self, offset) {
            (Self::Int(point), Self::Int(by)) => Self::Int(if is_down { point - by } else { point + by }),
            (Self::Float(point), Self::Float(by)) => {
                let from = if by.is_infinite() && !point.is_nan() { 0.0 } else { point };
                Self::Float(if is_down { from - by } else { from + by })
            }
            (Self::Numeric(point), Self::Numeric(by)) => {
                let from = if by.parts().is_none() && point != Numeric::NAN { Numeric::ZERO } else { point };
                Self::Numeric(if is_down { from.checked_sub(by)? } else { from.checked_add(by)? })
            }
            _ => return Err(Error::internal("a RANGE offset does not suit its column")),
        })
    }
}

fn points(array: &ArrayRef, ty: Type) -> Vec<Option<Point>> {
    (0..array.len()).map(|row| Point::of(&Value::at(array, row), ty)).collect()
}

fn targets(
    array: &ArrayRef,
    ty: Type,
    from: &[Option<Point>],
    offset: &Value,
    is_down: bool,
    context: &Context,
) -> Result<Vec<Option<Point>>> {
    let Some(distance) = Point::of(offset, ty).filter(|distance| distance.is_valid_offset()) else {
        bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "invalid preceding or following size in window function");
    };
    if !(ty == Type::DATE || ty.is_timestamp()) {
        return from.iter().map(|point| point.map(|point| point.moved(distance, is_down)).transpose()).collect();
    }
    // Months and days vary in length, so the calendar has to do the sum.
    let operator = crate::resolve(if is_down { "-" } else { "+" }, &[ty, Type::INTERVAL])?;
    let time = operator.args.first().copied().unwrap_or(ty);
    let args = [
        Arg { array: crate::cast(array, ty, time.into(), false, context)?, ty: time, is_constant: false },
        Arg { array: offset.to_array(Type::INTERVAL, 1)?, ty: Type::INTERVAL, is_constant: true },
    ];
    let call = Call { args: &args, rows: array.len(), result: operator.result, context };
    Ok(points(&(operator.function.kernel)(&call)?, operator.result))
}
