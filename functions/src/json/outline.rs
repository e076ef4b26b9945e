//! Where the members are in a column of JSON objects.
//!
//! A query that takes twelve fields out of a column calls twelve kernels on it. The first scans the objects, and the others
//! find its outline here.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use freshet_types::BATCH_BYTES;

use super::scan::{is_string, members};

/// Fewer rows are scanned again by each kernel.
const FEWEST_ROWS: usize = 8;

/// How many outlines all threads together keep.
const KEPT: usize = 8;

/// A column with more members is not outlined, which bounds that memory.
const MOST_MEMBERS: usize = BATCH_BYTES / 8;

/// The latest is last. A weak reference keeps its column's address from being used again.
static OUTLINES: Mutex<Vec<Outlined>> = Mutex::new(Vec::new());

type Outlined = (Weak<dyn Array>, Option<Arc<Outline>>);

/// The start and the end, in its row, of a quoted key and of its value.
type Member = [[u32; 2]; 2];

pub(super) struct Outline {
    members: Vec<Member>,
    /// Where each row's members start, and the last one's end.
    starts: Vec<u32>,
    has_escaped_keys: bool,
}

impl Outline {
    pub fn of(column: &ArrayRef) -> Option<Arc<Self>> {
        let texts = column.as_string_opt().filter(|texts| texts.len() >= FEWEST_ROWS)?;
        let (weak, outlines) = (Arc::downgrade(column), || OUTLINES.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, outline)) = outlines().iter().find(|(other, _)| other.ptr_eq(&weak)) {
            return outline.clone();
        }
        let (outline, mut kept) = (Self::scan(texts).map(Arc::new), outlines());
        kept.retain(|(column, _)| column.strong_count() > 0);
        if kept.len() == KEPT {
            kept.remove(0);
        }
        kept.push((weak, outline.clone()));
        outline
    }

    fn scan(texts: &StringArray) -> Option<Self> {
        let mut outline = Self { members: Vec::new(), starts: vec![0], has_escaped_keys: false };
        for json in texts.iter().map(Option::unwrap_or_default) {
            let place =
                |part: &str| [0, part.len()].map(|end| (part.as_ptr().addr() - json.as_ptr().addr() + end) as u32);
            let has_escapes = memchr::memchr(b'\\', json.as_bytes()).is_some();
            for (key, value) in members(json).into_iter().flatten() {
                if outline.members.len() == MOST_MEMBERS {
                    return None;
                }
                outline.has_escaped_keys |= has_escapes && key.contains('\\');
                outline.members.push([place(key), place(value)]);
            }
            outline.starts.push(outline.members.len() as u32);
        }
        Some(outline)
    }

    /// As [`field`](super::scan::field), where `json` is the column's value in `row`. If keys are unique, `hint` says
    /// where to look first, and learns where this one was.
    #[inline]
    pub fn field<'a>(&self, row: usize, json: &'a str, name: &str, hint: Option<&mut usize>) -> Option<&'a str> {
        let members = &self.members[self.starts[row] as usize..self.starts[row + 1] as usize];
        let is_wanted = |&[[start, end], _]: &Member| match (start as usize, end as usize) {
            (start, end) if self.has_escaped_keys => is_string(&json[start..end], name),
            (start, end) => end - start == name.len() + 2 && json.as_bytes()[start + 1..end - 1] == *name.as_bytes(),
        };
        let at = match hint {
            Some(hint) if members.get(*hint).is_some_and(is_wanted) => *hint,
            Some(hint) => members.iter().position(is_wanted).inspect(|&at| *hint = at)?,
            None => members.iter().rposition(is_wanted)?,
        };
        let [_, [start, end]] = members[at];
        Some(&json[start as usize..end as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::super::scan::field;
    use super::*;

    #[test]
    fn finds_what_a_scan_finds() {
        let plain = [
            r#"{"a": 1, "b": {"a": [2, "}"]}, "a": "x\"y"}"#,
            r#" { "b" : null } "#,
            "[1]",
            "{}",
            r#""a""#,
            r#"{"": 0}"#,
        ];
        for last in [r#"{"ab": 3}"#, r#"{"\u0061": 3, "\"": 4}"#] {
            let rows: Vec<_> = plain.into_iter().chain([last]).map(Some).chain([None]).collect();
            let outline = Outline::of(&(Arc::new(StringArray::from(rows.clone())) as ArrayRef)).unwrap();
            for (row, json) in rows.into_iter().flatten().enumerate() {
                for name in ["a", "b", "ab", "", "\"", "\\u0061"] {
                    assert_eq!(outline.field(row, json, name, None), field(json, name), "{name} of {json}");
                }
            }
        }
    }
}
