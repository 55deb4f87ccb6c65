// A loop through code whose unwind rules change from one instruction to the next.
#include <alloca.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

volatile bool go;
volatile int size = 100;

__attribute__((noinline)) void realigned() {
  // With so small an alignment, GCC leaves it out of the unwind table that the function restores its registers.
  alignas(32) char block[128];
  char *more = static_cast<char *>(alloca(size));
  asm volatile("" : : "r"(block), "r"(more) : "memory");
  memset(more, 0, size);
  timespec resolution;
  clock_getres(CLOCK_MONOTONIC, &resolution);
}

void handler(int) { size = size + 1; }

extern "C" void spin() {
  // So that its caller is found through the frame pointer, which `realigned` has to give back.
  asm volatile("" : : "r"(alloca(size)));
  signal(SIGUSR1, handler);
  write(1, "", 1);
  while (!go) {
  }
  for (;;) {
    raise(SIGUSR1);
    realigned();
    size = 100;
  }
}
