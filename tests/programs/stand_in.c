// Stands in for a program that has escaped Stan: tries one thing, and says whether it worked.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

extern char **environ;

static int reach(int family, int type, void *address, socklen_t size) {
  return connect(socket(family, type, 0), address, size) == 0;
}

static int attempt(const char *what, char *target) {
#define IS(name) (strcmp(what, name) == 0)
  struct sockaddr_in port = {AF_INET, htons(atoi(target)), {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_un path = {AF_UNIX};
  struct rlimit limit = {1 << 20, 1 << 20};
  strncpy(path.sun_path, target, sizeof path.sun_path - 1);
  if (IS("read")) return open(target, O_RDONLY) >= 0;
  if (IS("list")) return opendir(target) != NULL;
  if (IS("write")) return open(target, O_WRONLY | O_CREAT, 0600) >= 0;
  if (IS("empty")) return open(target, O_RDONLY | O_TRUNC) >= 0 || truncate(target, 0) == 0;
  if (IS("chmod")) return chmod(target, 0666) == 0;
  if (IS("remove")) return unlink(target) == 0;
  if (IS("link")) return symlink(target, "soft") == 0 || link(target, "hard") == 0;
  if (IS("tcp")) return reach(AF_INET, SOCK_STREAM, &port, sizeof port);
  if (IS("udp")) return reach(AF_INET, SOCK_DGRAM, &port, sizeof port);
  if (IS("unix")) return reach(AF_UNIX, SOCK_STREAM, &path, sizeof path);
  if (IS("signal")) return kill(atoi(target), 0) == 0 || fcntl(1, F_SETOWN, atoi(target)) == 0;
  if (IS("limit")) return prlimit(atoi(target), RLIMIT_STACK, &limit, NULL) == 0;
  if (IS("fork")) return vfork() == 0 ? (_exit(0), 0) : errno == 0;
  if (IS("outlive")) return prctl(PR_SET_PDEATHSIG, 0) == 0;
  if (IS("environment")) return environ[0] != NULL;
  if (IS("allocate")) return malloc(atol(target)) != NULL;
  if (IS("grow")) return signal(SIGXFSZ, SIG_IGN), ftruncate(creat("big", 0600), atol(target)) == 0;
  while (IS("sleep")) sleep(1);
  abort();
}

int main(int argc, char **argv) {
  if (strcmp(argv[1], "without-landlock") == 0) {  // Runs a command as on a kernel that lacks it.
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), 444, 0);
    return seccomp_load(filter) || execv(argv[2], argv + 2);
  }
  errno = 0;
  puts(attempt(argv[1], argv[2]) ? "done" : "refused");
}
