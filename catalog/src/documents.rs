//! The catalog of a world. Storage keeps each object as a JSON document; this parses the ones that changed.

use std::sync::Arc;

use freshet_storage::{Documents, Op};
use freshet_types::{Error, Oid, Result, error};
use imbl::ordmap::DiffItem;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::model::{Catalog, Edit, Object};

/// Remembers the last catalog that it gave, so that asking again costs a comparison of pointers.
#[derive(Default)]
pub struct CatalogCache(Mutex<(Documents, Arc<Catalog>)>);

impl CatalogCache {
    pub fn at(&self, documents: &Documents) -> Result<Arc<Catalog>> {
        let mut last = self.0.lock();
        if !last.0.ptr_eq(documents) {
            let catalog = last.1.moved(&last.0, documents, |object| object.publish_labels(false))?;
            *last = (documents.clone(), Arc::new(catalog));
        }
        Ok(last.1.clone())
    }
}

impl Catalog {
    /// The catalog of the documents `to`, if this is that of `from`.
    pub fn moved(&self, from: &Documents, to: &Documents, on_parsed: impl Fn(&Object)) -> Result<Self> {
        let mut catalog = self.clone();
        for change in from.diff(to) {
            match change {
                DiffItem::Remove(id, _) => catalog.put(*id, None),
                DiffItem::Add(id, document) | DiffItem::Update { new: (id, document), .. } => {
                    let object: Object = parse(document)?;
                    on_parsed(&object);
                    catalog.put(*id, Some(object));
                }
            }
        }
        Ok(catalog)
    }
}

/// Plans nest as deeply as the statements that made them, which is deeper than JSON parsers allow by default.
pub fn parse<T: for<'a> Deserialize<'a>>(document: &str) -> Result<T> {
    let mut parser = serde_json::Deserializer::from_str(document);
    parser.disable_recursion_limit();
    T::deserialize(&mut parser).map_err(|cause| error!(DATA_CORRUPTED, "could not read the catalog: {cause}"))
}

pub fn document(value: &impl serde::Serialize) -> Result<Arc<str>> {
    serde_json::to_string(value).map(Arc::from).map_err(Error::internal)
}

pub fn op((id, object): &Edit) -> Result<(Oid, Op)> {
    Ok((*id, Op::Document(object.as_ref().map(document).transpose()?)))
}
