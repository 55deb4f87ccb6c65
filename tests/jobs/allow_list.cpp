// A seccomp allow-list with only the calls that a Python job needs to throw, print and exit.
#include <cstdio>
#include <initializer_list>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdexcept>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <vector>

static std::vector<int> allowed = {SYS_read, SYS_write, SYS_brk, SYS_mmap, SYS_munmap, SYS_rt_sigaction, SYS_exit_group};
static sem_t started, may_throw, has_thrown;

extern "C" {
void allow_to_fork() { allowed.insert(allowed.end(), {SYS_clone, SYS_set_robust_list, SYS_wait4, SYS_kill, SYS_gettid}); }
void allow_to_abort() { allowed.insert(allowed.end(), {SYS_rt_sigprocmask, SYS_getpid, SYS_gettid, SYS_tgkill}); }
void allow_handlers() { allowed.push_back(SYS_rt_sigreturn); }
void allow_futex() { allowed.push_back(SYS_futex); }
int allowed_call(unsigned index) { return index < allowed.size() ? allowed[index] : -1; }

void forbid_new_privileges() { prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); }
void forbid_new_privileges_unseen() { syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); }

int install() {
  std::vector<sock_filter> rules = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
  for (unsigned number : allowed) {
    rules.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  rules.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));
  sock_fprog program = {static_cast<unsigned short>(rules.size()), rules.data()};
  return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program);
}

void say(const char* text) { fprintf(stderr, "%s\n", text); }

void throw_and_catch() {
  try { throw std::runtime_error("caught"); } catch (const std::exception& error) { say(error.what()); }
}

// The thread never ends, since that would take further calls.
void start_thread() {
  for (sem_t* each : {&started, &may_throw, &has_thrown}) sem_init(each, 0, 0);
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void*) -> void* {
    std::vector<char> makes_its_arena(4096);
    for (sem_post(&started);; sem_post(&has_thrown)) sem_wait(&may_throw), throw_and_catch();
  }, nullptr);
  sem_wait(&started);
}

void wait_for_a_day() {
  timespec day = {86400, 0};
  int never_woken = 0;
  say("waiting");
  syscall(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &day);
}

void throw_on_thread() { sem_post(&may_throw), sem_wait(&has_thrown); }
}
