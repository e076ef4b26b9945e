//! What can be asked of any state, and of whatever is made of it.

use freshet_state::{Space, Table};
use freshet_types::Result;

pub trait Cache {
    /// Writes every change to the store.
    fn flush(&mut self) -> Result<()>;

    /// Writes about as many changes as `allowance` says, and takes them off it. It leaves none unless it has written
    /// nearly all, so that a large cache can be made clean between steps, a little at a time.
    fn flush_some(&mut self, _allowance: &mut usize) -> Result<()> {
        Ok(())
    }

    /// Gives back what memory it can. It may be called between any two chunks.
    fn evict(&mut self) -> Result<()>;

    fn cached_bytes(&self) -> usize;

    /// Lists the spaces that it stores in. Its owner gives it keys that are filed as `given`.
    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>);
}

/// How the keys of a space tell which of the operator's own keys they are for, and so which shard needs them.
#[derive(Clone, Copy)]
pub enum Filing {
    /// Each has that key after this many bytes.
    After(usize),
    /// Each starts with a row of the operator's first input.
    ByRow,
    /// They are for all, as a watermark or a counter is.
    Common,
}

impl Filing {
    /// For a cache that files such keys in a way of its own.
    pub fn then(self, own: Self) -> Self {
        if let (Self::After(outer), Self::After(inner)) = (self, own) { Self::After(outer + inner) } else { own }
    }
}

/// Makes a struct a [`Cache`] of the fields named. Its generic parameters, if any, go first in brackets. A field whose keys do not
/// start as the struct's own do is followed by `=>` and its [`Filing`].
macro_rules! caches {
    ([$($generics:tt)*] $owner:ty: $($field:ident $(=> $filing:expr)?),*) => {
        impl<$($generics)*> $crate::state::Cache for $owner {
            fn flush(&mut self) -> freshet_types::Result<()> {
                $(self.$field.flush()?;)*
                Ok(())
            }

            fn flush_some(&mut self, allowance: &mut usize) -> freshet_types::Result<()> {
                $(self.$field.flush_some(allowance)?;)*
                Ok(())
            }

            fn evict(&mut self) -> freshet_types::Result<()> {
                $(self.$field.evict()?;)*
                Ok(())
            }

            fn cached_bytes(&self) -> usize {
                [$(self.$field.cached_bytes()),*].iter().sum::<usize>()
            }

            fn survey(&self, given: $crate::state::Filing, spaces: &mut Vec<(freshet_state::Space, $crate::state::Filing)>) {
                $(self.$field.survey(given$(.then($filing))?, spaces);)*
            }
        }
    };
    ($owner:ty: $($fields:tt)*) => {
        $crate::state::caches!([] $owner: $($fields)*);
    };
}
pub(crate) use caches;

/// Makes an operator that has no state a [`Cache`].
macro_rules! stateless {
    ($($owner:ty),*) => {$(
        impl $crate::state::Cache for $owner {
            fn flush(&mut self) -> freshet_types::Result<()> {
                Ok(())
            }

            fn evict(&mut self) -> freshet_types::Result<()> {
                Ok(())
            }

            fn cached_bytes(&self) -> usize {
                0
            }

            fn survey(&self, _: $crate::state::Filing, _: &mut Vec<(freshet_state::Space, $crate::state::Filing)>) {}
        }
    )*};
}
pub(crate) use stateless;

impl Cache for Table {
    fn flush(&mut self) -> Result<()> {
        Table::flush(self)
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        Table::flush_some(self, allowance)
    }

    fn evict(&mut self) -> Result<()> {
        Table::evict(self)
    }

    fn cached_bytes(&self) -> usize {
        Table::cached_bytes(self)
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        spaces.push((self.space().clone(), given));
    }
}

impl<T: Cache> Cache for [T] {
    fn flush(&mut self) -> Result<()> {
        self.iter_mut().try_for_each(T::flush)
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.iter_mut().try_for_each(|cache| cache.flush_some(allowance))
    }

    fn evict(&mut self) -> Result<()> {
        self.iter_mut().try_for_each(T::evict)
    }

    fn cached_bytes(&self) -> usize {
        self.iter().map(T::cached_bytes).sum()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        self.iter().for_each(|cache| cache.survey(given, spaces));
    }
}

impl<T: Cache> Cache for Option<T> {
    fn flush(&mut self) -> Result<()> {
        self.as_mut_slice().flush()
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.as_mut_slice().flush_some(allowance)
    }

    fn evict(&mut self) -> Result<()> {
        self.as_mut_slice().evict()
    }

    fn cached_bytes(&self) -> usize {
        self.as_slice().cached_bytes()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        self.as_slice().survey(given, spaces);
    }
}
