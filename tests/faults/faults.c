// A disk that fails on request, preloaded into the server by the tests in tests/src/crash.
//
// It touches only paths under $FAULTS_ROOT. Each change there is appended to $FAULTS_JOURNAL, from which a test works
// out what a power cut would have left. Syncs are journalled instead of done. One lock covers a change and its entry,
// so the journal has them in the order in which they happened.
//
// The file $FAULTS_RULE, read again for each change, holds `ACTION KINDS PATTERN FIRST LAST`. Of the changes whose kind
// is in KINDS and whose path matches PATTERN, those from number FIRST to LAST get the ACTION: `kill` ends the process,
// `full` fails with ENOSPC and `broken` with EIO. A write that is struck first stores half of its bytes.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *root, *rule_file;
static int journal;

__attribute__((constructor)) static void start(void) {
    rule_file = getenv("FAULTS_RULE");
    journal = syscall(SYS_openat, AT_FDCWD, getenv("FAULTS_JOURNAL"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    root = getenv("FAULTS_ROOT");
}

// Takes the lock if `name` in the directory `fd`, or with no name `fd` itself, is under the root. Gives its path from
// there, which is kept in `buffer`, or else NULL.
static const char *enter(int fd, const char *name, char buffer[PATH_MAX]) {
    if (!root) return NULL;
    pthread_mutex_lock(&lock);
    ssize_t length = 0;
    if (!name || name[0] != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        length = readlink(link, buffer, PATH_MAX - 1);
        if (length < 0) length = 0;
    }
    snprintf(buffer + length, PATH_MAX - length, "%s%s", name && length ? "/" : "", name ? name : "");
    const char *rest = buffer + strlen(root);
    if (!strncmp(buffer, root, strlen(root)) && (!*rest || *rest == '/') && !strstr(rest, " (deleted)"))
        return *rest ? rest + 1 : rest;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static long leave(long result) {
    pthread_mutex_unlock(&lock);
    return result;
}

// An entry is a line `KIND NUMBER LENGTH PATH`, and then LENGTH bytes.
static void record(const char *kind, const char *path, long number, const void *data, size_t length) {
    char line[PATH_MAX + 64];
    int used = snprintf(line, sizeof line, "%s %ld %zu %s\n", kind, number, length, path);
    struct iovec parts[] = {{line, used}, {(void *)data, length}};
    if (syscall(SYS_writev, journal, parts, 2) != (long)(used + length)) abort();
}

enum { KILL = -1 };

// What the rule does to this change: nothing (0), KILL, or an errno.
static int verdict(const char *kind, const char *path) {
    static char known[256];
    static long matches;
    char text[256] = "", action[16], kinds[128], pattern[128];
    long first, last;
    int fd = syscall(SYS_openat, AT_FDCWD, rule_file, O_RDONLY, 0);
    if (fd < 0) return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    if (strcmp(text, known)) matches = 0;
    strcpy(known, text);
    if (length <= 0 || sscanf(text, "%15s %127s %127s %ld %ld", action, kinds, pattern, &first, &last) != 5) return 0;
    if (!strstr(kinds, kind) || fnmatch(pattern, path, 0) || ++matches < first || matches > last) return 0;
    record("struck", path, 0, NULL, 0);
    return !strcmp(action, "kill") ? KILL : !strcmp(action, "full") ? ENOSPC : EIO;
}

static long strike(int fault) {
    if (fault == KILL) kill(getpid(), SIGKILL);
    errno = fault;
    return leave(-1);
}

static long recorded(long result, const char *kind, const char *path, long number, const char *other) {
    if (result >= 0) record(kind, path, number, other, other ? strlen(other) : 0);
    return leave(result);
}

// Makes the system call, under the rule and into the journal if `path` is ours.
#define CHANGE(kind, path, number, other, ...)                            \
    do {                                                                  \
        if (!(path)) return syscall(__VA_ARGS__);                         \
        int fault = verdict(kind, path);                                  \
        if (fault) return strike(fault);                                  \
        return recorded(syscall(__VA_ARGS__), kind, path, number, other); \
    } while (0)

static int open_at(int directory, const char *name, int flags, mode_t mode) {
    char buffer[PATH_MAX];
    const char *path = flags & (O_CREAT | O_TRUNC) ? enter(directory, name, buffer) : NULL;
    CHANGE("create", path, (flags & O_TRUNC) != 0, NULL, SYS_openat, directory, name, flags, mode);
}

int open(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_at(AT_FDCWD, name, flags, mode);
}

int mkdir(const char *name, mode_t mode) {
    char buffer[PATH_MAX];
    const char *path = access(name, F_OK) ? enter(AT_FDCWD, name, buffer) : NULL;
    CHANGE("mkdir", path, 0, NULL, SYS_mkdirat, AT_FDCWD, name, mode);
}

int unlinkat(int directory, const char *name, int flags) {
    char buffer[PATH_MAX];
    const char *path = enter(directory, name, buffer);
    CHANGE("remove", path, 0, NULL, SYS_unlinkat, directory, name, flags);
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

// The server names both ends by absolute paths, and never moves or links a file into its directory from outside.
int rename(const char *from, const char *to) {
    char buffer[PATH_MAX];
    const char *path = enter(AT_FDCWD, to, buffer);
    CHANGE("rename", path, 0, from + strlen(root), SYS_renameat, AT_FDCWD, from, AT_FDCWD, to);
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags) {
    char buffer[PATH_MAX];
    const char *path = enter(to_directory, to, buffer);
    CHANGE("link", path, 0, from + strlen(root), SYS_linkat, from_directory, from, to_directory, to, flags);
}

int link(const char *from, const char *to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }

int ftruncate(int fd, off_t length) {
    char buffer[PATH_MAX];
    const char *path = enter(fd, NULL, buffer);
    CHANGE("truncate", path, length, NULL, SYS_ftruncate, fd, length);
}

int fsync(int fd) {
    char buffer[PATH_MAX];
    const char *path = enter(fd, NULL, buffer);
    if (!path) return syscall(SYS_fsync, fd);
    int fault = verdict("sync", path);
    if (fault != KILL) record("sync", path, fault, NULL, 0);
    return fault ? strike(fault) : leave(0);
}

int fdatasync(int fd) { return fsync(fd); }

// An offset below zero stands for the file's position.
static ssize_t write_at(int fd, const void *data, size_t length, off_t offset) {
    char buffer[PATH_MAX];
    const char *path = enter(fd, NULL, buffer);
    int fault = path ? verdict("write", path) : 0;
    if (fault) length /= 2;
    long done = offset < 0 ? syscall(SYS_write, fd, data, length) : syscall(SYS_pwrite64, fd, data, length, offset);
    if (!path) return done;
    if (done > 0) record("write", path, offset < 0 ? lseek(fd, 0, SEEK_CUR) - done : offset, data, done);
    return fault ? strike(fault) : leave(done);
}

ssize_t write(int fd, const void *data, size_t length) { return write_at(fd, data, length, -1); }

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) { return write_at(fd, data, length, offset); }

// A hole counts as a removal, and is journalled as zeros.
int fallocate(int fd, int mode, off_t offset, off_t length) {
    char buffer[PATH_MAX];
    const char *path = mode & FALLOC_FL_PUNCH_HOLE ? enter(fd, NULL, buffer) : NULL;
    int fault = path ? verdict("remove", path) : 0;
    if (fault) return strike(fault);
    long result = syscall(SYS_fallocate, fd, mode, offset, length);
    if (!path) return result;
    void *zeros = calloc(length, 1);
    if (!result) record("write", path, offset, zeros, length);
    free(zeros);
    return leave(result);
}

// Rust copies files with this, always from their positions.
ssize_t copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset, size_t length, unsigned flags) {
    if (from_offset || to_offset || flags) abort();
    char data[1 << 15];
    ssize_t got = read(from, data, length < sizeof data ? length : sizeof data);
    return got > 0 ? write(to, data, got) : got;
}

int open64(const char *, int, ...) __attribute__((alias("open")));
int ftruncate64(int, off_t) __attribute__((alias("ftruncate")));
ssize_t pwrite64(int, const void *, size_t, off_t) __attribute__((alias("pwrite")));
