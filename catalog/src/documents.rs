//! The catalog of a world. Storage keeps each object as a JSON document; this parses the ones that changed.

use std::sync::Arc;

use freshet_storage::Op;
use freshet_types::{Error, Oid, Result, error};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::model::{Catalog, Edit, Object};

/// Remembers the last catalog that it gave, so that asking again costs a comparison of pointers.
#[derive(Default)]
pub struct CatalogCache(Mutex<(Documents, Arc<Catalog>)>);

type Documents = OrdMap<Oid, Arc<str>>;

impl CatalogCache {
    pub fn at(&self, documents: &Documents) -> Result<Arc<Catalog>> {
        let mut last = self.0.lock();
        if !last.0.ptr_eq(documents) {
            let mut catalog = Catalog::clone(&last.1);
            for change in last.0.diff(documents) {
                match change {
                    DiffItem::Remove(id, _) => catalog.put(*id, None),
                    DiffItem::Add(id, document) | DiffItem::Update { new: (id, document), .. } => {
                        let object: Object = parse(document)?;
                        object.publish_labels(false);
                        catalog.put(*id, Some(object));
                    }
                }
            }
            *last = (documents.clone(), Arc::new(catalog));
        }
        Ok(last.1.clone())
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
