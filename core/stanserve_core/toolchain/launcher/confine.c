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
#include <linux/filter.h>
#include <linux/seccomp.h>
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

static void restrict_calls(void) {
  static const unsigned char filter[] __attribute__((aligned(8))) = {
#embed "filter.bpf"
  };
  struct sock_fprog program = {sizeof filter / sizeof(struct sock_filter), (struct sock_filter *)filter};
  need(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "this kernel does not offer seccomp filters");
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
