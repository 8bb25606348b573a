// Preloaded into gradloom, this does what a kill or a full disk would, at a place that a test chooses.
//
// KILL_AT=N kills the process at its Nth call that changes a file. FULL_FOR=GLOB fails each write to a matching path.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void count_call(void) {
  static _Atomic int calls = 0;
  const char* last = getenv("KILL_AT");
  if (last != NULL && ++calls == atoi(last)) raise(SIGKILL);
}

static int is_full(int descriptor) {
  const char* pattern = getenv("FULL_FOR");
  char link[32];
  char path[PATH_MAX] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return pattern != NULL && readlink(link, path, sizeof path - 1) > 0 && fnmatch(pattern, path, 0) == 0;
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  count_call();
  if (!is_full(descriptor)) return syscall(SYS_write, descriptor, bytes, count);
  errno = ENOSPC;
  return -1;
}

int fsync(int descriptor) {
  count_call();
  return (int)syscall(SYS_fsync, descriptor);
}

int rename(const char* from, const char* to) {
  count_call();
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char* path) {
  count_call();
  return unlinkat(AT_FDCWD, path, 0);
}
