// Writes filter.bpf, the system calls that confine.c allows. Setup runs it once, so that no launch has to.
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>

// Nothing here opens a socket, starts or signals a process, or changes another process or a file's metadata.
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
  if (seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), count, &when) != 0)
    errx(1, "%s cannot be allowed", name);
}

// Early Landlock lets a read-only open with O_TRUNC empty any file, so truncating needs a write mode.
static void allow_open(scmp_filter_ctx filter, const char *name, unsigned flags) {
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_TRUNC, 0));
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_WRONLY));
  allow(filter, name, 1, SCMP_CMP(flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_RDWR));
}

int main(void) {
  // ENOSYS makes the C library fall back from a newer call, such as clone3, to an allowed older one.
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
  for (const char *const *name = ALLOWED; *name; ++name)
    allow(filter, *name, 0, (struct scmp_arg_cmp){0});
  allow_open(filter, "open", 1);
  allow_open(filter, "openat", 2);
  allow(filter, "clone", 1, SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
  allow(filter, "prlimit64", 1, SCMP_A2(SCMP_CMP_EQ, 0));
  allow(filter, "fcntl", 1, SCMP_A1(SCMP_CMP_LE, F_GETFL));
  return seccomp_export_bpf(filter, creat("filter.bpf", 0600)) != 0;
}
