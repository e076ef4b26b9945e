//! Counting text by characters, as SQL does.

/// How many bytes the first `count` characters take.
#[inline]
pub(crate) fn char_offset(text: &str, count: usize) -> usize {
    match text.as_bytes().get(..count) {
        None => text.len(),
        Some(prefix) if prefix.is_ascii() => count,
        Some(_) => text.char_indices().nth(count).map_or(text.len(), |(offset, _)| offset),
    }
}
