//! Loads JSON that is not laid out in lines: an object, an array of objects, or several of those one after another.

use freshet_types::{Error, Result, error};
use serde_json::value::RawValue;

use crate::json::JsonLines;
use crate::lines::{Extent, Records, count_line_endings};
use crate::loader::Loader;

pub(crate) struct JsonDocument(pub JsonLines);

impl Records for JsonDocument {
    fn read(&mut self, text: &str, is_last: bool, mut line: u64, loader: &mut Loader) -> Result<Option<Extent>> {
        if !is_last {
            return Ok(None);
        }
        let mut counted = 0;
        for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let value = value.map_err(|fault| invalid(&fault, loader))?;
            let objects = match value.get().starts_with('[') {
                true => serde_json::from_str(value.get()).map_err(|fault| invalid(&fault, loader))?,
                false => vec![value],
            };
            for object in objects.into_iter().map(RawValue::get) {
                let start = object.as_ptr().addr() - text.as_ptr().addr();
                line += count_line_endings(&text.as_bytes()[std::mem::replace(&mut counted, start)..start]);
                if !object.starts_with('{') {
                    let error = error!(INVALID_TEXT_REPRESENTATION, "a row must be a JSON object");
                    return Err(loader.locate(
                        error.with_hint("Send an object, or an array of objects."),
                        line,
                        None,
                        Some(object),
                    ));
                }
                self.0.load(object, line, loader)?;
            }
        }
        Ok(Some(Extent { length: text.len(), next: text.len(), inner_lines: 0 }))
    }

    fn finish(&mut self, loader: &Loader) {
        self.0.finish(loader);
    }
}

fn invalid(fault: &serde_json::Error, loader: &Loader) -> Error {
    let error = error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for JSON").with_detail(format!("{fault}."));
    loader.locate(error, fault.line() as u64, None, None)
}
