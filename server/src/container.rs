//! The memory that the server's container allows it.

use std::fs::read_to_string;
use std::path::Path;

/// The lowest limit on this process's control group and those above it, in either version of the hierarchy. `root` is
/// that of the file system.
pub fn memory_limit(root: &Path) -> Option<usize> {
    let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mut limits = Vec::new();
    for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        let (hierarchy, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        let read = |group| read_to_string(root.join(hierarchy).join(group).join(file)).ok();
        limits.extend(Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse::<usize>().ok()));
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_lowest_limit_of_either_hierarchy_counts() {
        let (group, own) = (("proc/self/cgroup", "0::/pod/server\n"), ("sys/fs/cgroup/pod/server/memory.max", "max\n"));
        assert_eq!(limit_with(&[group, own]), None);
        assert_eq!(limit_with(&[group, own, ("sys/fs/cgroup/pod/memory.max", "4096\n")]), Some(4096));
        // Under the first version, a container sees its own group at the top, and its name as the host has it.
        let group = ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a1\n4:memory:/docker/a1\n");
        assert_eq!(limit_with(&[group, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n")]), Some(8192));
    }
}
