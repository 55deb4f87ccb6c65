#include <unistd.h>

#ifndef NAME
#define NAME write_through
#endif

namespace shard {
void NAME(int* slot, int value) { *slot = value; }
int descend(int depth) { return descend(depth + 1) + 1; }
}

extern "C" void call_back(void (*callback)()) { callback(); }
extern "C" void crash() { shard::NAME(nullptr, 7); }
extern "C" void overflow() { shard::descend(0); }
extern "C" void stand_still() {
  write(1, "ready\n", 6);
  for (;;) pause();
}
