//! CREATE, ALTER and DROP CLUSTER, and the option by which a derived stream names one.

use freshet_planner::command::{Options, is_address, unknown_option};
use freshet_types::{Oid, Result, bail, error};

use super::draft::Draft;
use crate::model::{Kind, Namespace, Object, Relation};

/// As many as a stream has shards.
const MOST_WORKERS: usize = 24;

fn workers(options: &Options) -> Result<Vec<String>> {
    if let Some((name, _)) = options.iter().find(|option| option.0 != "workers") {
        return Err(unknown_option(name, &[&["workers"]]));
    }
    let listed = options.last().map_or("", |option| &option.1).split(',').map(str::trim).filter(|own| !own.is_empty());
    let workers: Vec<_> = listed.take(MOST_WORKERS + 1).map(str::to_owned).collect();
    let invalid = |what: &str| {
        error!(INVALID_PARAMETER_VALUE, "option \"workers\" {what}")
            .with_hint("Write workers = 'host1:5491,host2:5491'.")
    };
    match workers.iter().enumerate().find(|(at, own)| !is_address(own) || workers[..*at].contains(own)) {
        Some((_, own)) if is_address(own) => Err(invalid(&format!("has \"{own}\" twice"))),
        Some((_, own)) => Err(invalid(&format!("has \"{own}\", which is not a host and a port"))),
        None if workers.is_empty() => Err(invalid("must name a worker")),
        None if workers.len() > MOST_WORKERS => {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a cluster can have at most {MOST_WORKERS} workers")
        }
        None => Ok(workers),
    }
}

impl Draft<'_> {
    fn check_may_use_clusters(&self) -> Result<()> {
        if !self.catalog.is_superuser(self.role()) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to make, change or use a cluster");
        }
        Ok(())
    }

    pub fn create_cluster(&mut self, name: &str, if_not_exists: bool, options: &Options) -> Result<String> {
        self.check_may_use_clusters()?;
        let kind = Kind::Cluster(workers(options)?);
        match self.check_free(Namespace::Clusters, name) {
            Ok(()) => self.create(Object::new(self.new_oid()?, name, Oid(0), self.role(), kind)).map(drop)?,
            Err(error) => self.skip(if_not_exists, error)?,
        }
        Ok("CREATE CLUSTER".to_owned())
    }

    /// It waits for no statement that uses the cluster, since that may be waiting for a worker.
    pub(super) fn set_workers(&mut self, cluster: Oid, options: &Options) -> Result<()> {
        self.check_may_use_clusters()?;
        self.edit_access(cluster, |object| workers(options).map(|workers| object.kind = Kind::Cluster(workers)))
    }

    pub(super) fn check_cluster_unused(&self, cluster: &Object) -> Result<()> {
        let is_user = |own: &Relation| own.options.cluster.as_ref() == Some(&cluster.name);
        let Some(user) = self.catalog.objects().find(|object| object.relation().is_some_and(is_user)) else {
            return Ok(());
        };
        Err(error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop cluster {} because stream {} runs on it", cluster.name, user.name
        )
        .with_detail(format!(
            "It is in database {}.",
            self.catalog.database_of(user).map_or("", |id| self.catalog.name_of(id))
        ))
        .with_hint("Drop the stream, or move it with ALTER STREAM ... RESET (cluster)."))
    }

    /// Checks the cluster that a relation is to have in place of `before`.
    pub(super) fn check_placement(&mut self, relation: &Relation, before: Option<&String>) -> Result<()> {
        let Some(name) = relation.options.cluster.as_ref().filter(|name| Some(*name) != before) else { return Ok(()) };
        self.check_may_use_clusters()?;
        let cluster = self.catalog.cluster(name)?.id;
        self.lock_shared(cluster);
        Ok(())
    }
}
