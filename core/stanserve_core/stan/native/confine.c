// Gives up every right that a compiler or a chain does not need, then becomes that program.
//
//   confine PARENT MEMORY FILE_SIZE SECONDS MODE [-r READABLE]... [-x RUNNABLE]... -- PROGRAM [ARG]...
//
// The working folder is the only writable place. MODE "limits" leaves out Landlock and seccomp.
// This is a program of its own because a large Python process is slow to fork, and unsafe to
// change between fork and exec.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

// From linux/landlock.h, which is newer than the toolchain's kernel headers.
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, PATH_BENEATH = 1 };
enum { EXECUTE = 1, WRITE_FILE = 2, READ_FILE = 4, READ_DIR = 8, REMOVE_FILE = 32, MAKE_FILE = 256 };
enum { ALL_FIRST_RIGHTS = (1 << 13) - 1 };
struct __attribute__((packed)) path_rule {
  uint64_t rights;
  int32_t parent;
};

static void need(int ok, const char *what) {
  if (!ok) {
    fprintf(stderr, "confine: %s: %s\n", what, strerror(errno));
    _exit(125);
  }
}

static void limit(int resource, rlim_t value) {
  struct rlimit now;
  need(getrlimit(resource, &now) == 0, "getrlimit");
  now.rlim_cur = now.rlim_max = value < now.rlim_max ? value : now.rlim_max;
  need(setrlimit(resource, &now) == 0, "setrlimit");
}

static void grant(int ruleset, const char *path, uint64_t rights) {
  struct stat found;
  struct path_rule rule = {rights, open(path, O_PATH | O_CLOEXEC)};
  need(rule.parent >= 0 && fstat(rule.parent, &found) == 0, path);
  if (S_ISDIR(found.st_mode))
    rule.rights |= READ_DIR;
  need(syscall(ADD_RULE, ruleset, PATH_BENEATH, &rule, 0) == 0, "landlock_add_rule");
  close(rule.parent);
}

static void restrict_files(char **grants) {
  uint64_t handled = ALL_FIRST_RIGHTS;
  int ruleset = syscall(CREATE_RULESET, &handled, sizeof handled, 0);
  need(ruleset >= 0, "this kernel does not offer Landlock");
  grant(ruleset, ".", READ_FILE | WRITE_FILE | MAKE_FILE | REMOVE_FILE);
  for (; strcmp(grants[0], "--") != 0; grants += 2)
    grant(ruleset, grants[1], strcmp(grants[0], "-x") == 0 ? READ_FILE | EXECUTE : READ_FILE);
  need(syscall(RESTRICT_SELF, ruleset, 0) == 0, "landlock_restrict_self");
  close(ruleset);
}

// Nothing here opens a socket, starts a process, or changes another process or a file's metadata.
static const char *const ALLOWED[] = {
    "read", "write", "readv", "writev", "pread64", "pwrite64", "lseek", "close", "dup", "dup2", "dup3",
    "fstat", "stat", "lstat", "newfstatat", "statx", "fstatfs", "statfs", "access", "faccessat",
    "faccessat2", "readlink", "readlinkat", "getcwd", "getdents64", "ftruncate", "unlink", "unlinkat",
    "rename", "renameat", "umask", "brk", "mmap", "munmap", "mremap", "mprotect", "madvise", "futex",
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall", "clock_gettime",
    "clock_getres", "gettimeofday", "time", "times", "nanosleep", "clock_nanosleep", "getrusage",
    "getrlimit", "getpid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getrandom", "uname",
    "sysinfo", "sched_yield", "sched_getaffinity", "arch_prctl", "set_tid_address", "set_robust_list",
    "rseq", "execve", "exit", "exit_group", NULL};

static void allow(scmp_filter_ctx filter, const char *name, unsigned count, struct scmp_arg_cmp when) {
  errno = -seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), count, &when);
  need(errno == 0, name);
}

// Early Landlock lets a read-only open with O_TRUNC empty any file, so truncating needs a write mode.
static void allow_open(scmp_filter_ctx filter, const char *name, unsigned flags) {
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_TRUNC, 0));
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_WRONLY));
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_RDWR));
}

static void restrict_calls(void) {
  // ENOSYS makes the C library fall back from a newer call, such as clone3, to an allowed older one.
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
  need(filter != NULL, "seccomp_init");
  for (const char *const *name = ALLOWED; *name; ++name)
    allow(filter, *name, 0, (struct scmp_arg_cmp){0});
  allow_open(filter, "open", 1);
  allow_open(filter, "openat", 2);
  allow(filter, "clone", 1, SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
  allow(filter, "tgkill", 1, SCMP_A0(SCMP_CMP_EQ, getpid()));
  allow(filter, "prlimit64", 1, SCMP_A2(SCMP_CMP_EQ, 0));
  allow(filter, "fcntl", 1, SCMP_A1(SCMP_CMP_LE, F_GETFL));
  errno = -seccomp_load(filter);
  need(errno == 0, "this kernel does not offer seccomp filters");
}

int main(int argc, char **argv) {
  int program = 6;
  while (program < argc && strcmp(argv[program], "--") != 0)
    program += 2;
  errno = EINVAL;
  need(++program < argc, "usage");

  // Checking the parent afterwards covers its having died already.
  need(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == atoi(argv[1]), "the parent has gone");
  need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no_new_privs");
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_AS, strtoull(argv[2], NULL, 10));
  limit(RLIMIT_FSIZE, strtoull(argv[3], NULL, 10));
  limit(RLIMIT_CPU, strtoull(argv[4], NULL, 10));
  if (strcmp(argv[5], "limits") != 0) {
    restrict_files(argv + 6);
    restrict_calls();
  }
  char *no_environment[] = {NULL};
  execve(argv[program], argv + program, no_environment);
  need(0, argv[program]);
}
