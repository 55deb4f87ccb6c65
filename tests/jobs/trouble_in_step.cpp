// Preloaded into gdb. It reports trouble once, while gdb steps a process, and stays there until gdb is paused or killed.
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <unistd.h>

enum { SINGLESTEP = 9, ATTACH = 16 };

extern "C" long ptrace(int request, pid_t pid, void *address, void *data) {
  static auto real = (long (*)(int, pid_t, void *, void *))dlsym(RTLD_NEXT, "ptrace");
  static pid_t attached;
  if (request == ATTACH) attached = pid;
  long result = real(request, pid, address, data);
  int error = errno;
  bool is_wanted = request == SINGLESTEP && attached && (pid != attached) == !strcmp(getenv("STEP"), "fork");
  if (is_wanted && unlink(getenv("FUSE")) == 0) {
    sigset_t all, none, before;
    sigfillset(&all), sigemptyset(&none);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    dprintf(1, "&\"Couldn't get registers: No such process.\"\n");
    timespec patience = {5, 0};
    sigtimedwait(&none, nullptr, &patience);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }
  errno = error;
  return result;
}
