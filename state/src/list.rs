//! A list that mostly has one item, which then takes no more room than it would alone.

use std::ops::{Deref, DerefMut, Range};

pub(super) enum List<T> {
    One(T),
    Any(Vec<T>),
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::Any(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Any(items) => items,
        }
    }
}

impl<T> DerefMut for List<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::One(item) => std::slice::from_mut(item),
            Self::Any(items) => items,
        }
    }
}

impl<T> List<T> {
    #[inline]
    pub fn insert(&mut self, at: usize, item: T) {
        match self {
            Self::Any(items) if !items.is_empty() => items.insert(at, item),
            _ => {
                *self = match std::mem::take(self) {
                    Self::One(other) => Self::Any(if at == 0 { vec![item, other] } else { vec![other, item] }),
                    Self::Any(_) => Self::One(item),
                }
            }
        }
    }

    /// Gives `take` the items in `range`.
    #[inline]
    pub fn drain(&mut self, range: Range<usize>, mut take: impl FnMut(T)) {
        match self {
            _ if range.is_empty() => {}
            Self::Any(items) if range.len() < items.len() => items.drain(range).for_each(take),
            _ => match std::mem::take(self) {
                Self::One(item) => take(item),
                Self::Any(items) => items.into_iter().for_each(take),
            },
        }
    }
}
