// Ways to fail, with a C interface for ctypes.
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include <future>
#include <stdexcept>

namespace shapes {

inline __attribute__((always_inline)) void check_width(int width) {
  if (width > 64) throw std::out_of_range("the width is out of range");
}

__attribute__((noinline)) int lookup(int width) {
  check_width(width);
  return width;
}

void (*volatile nothing)();

void wait_in_handler(int) {
  write(1, "", 1);
  for (;;) pause();
}

}  // namespace shapes

extern "C" {

void throw_uncaught(int width) { shapes::lookup(width); }

void throw_on_thread(int width) { std::async(std::launch::async, shapes::lookup, width).get(); }

int read_null(int *pointer) { return *pointer; }

void call_null() {
  shapes::nothing();
  write(1, "", 1);
}

void crash_in_vdso() {
  clock_gettime(CLOCK_MONOTONIC, reinterpret_cast<timespec *>(8));
  write(1, "", 1);
}

void throw_until_uncaught(int times) {
  for (int time = 0;; time++) {
    try {
      shapes::lookup(70);
    } catch (const std::exception &) {
      if (time == times) throw;
    }
  }
}

void exit_now(int status) { _exit(status); }

void catch_faults(int flags) {
  static char memory[1 << 16];
  stack_t stack = {memory, 0, sizeof memory};
  sigaltstack(&stack, nullptr);
  struct sigaction action = {};
  action.sa_handler = shapes::wait_in_handler;
  action.sa_flags = flags;
  sigaction(SIGSEGV, &action, nullptr);
}
}
