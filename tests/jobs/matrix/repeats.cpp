// Throws that look alike. KIND names the class of the last one.
#include <stdexcept>

#ifndef KIND
#define KIND Alpha
#endif

struct KIND : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// These two throw with the same stack pointer.
static void left() { throw std::out_of_range("left"); }
static void right() { throw std::out_of_range("right"); }

extern "C" int by_turns(int times) {
  int caught = 0;
  for (int turn = 0; turn < times; ++turn) {
    try {
      turn % 3 ? left() : right();
    } catch (const std::out_of_range& error) {
      caught += error.what()[0] == (turn % 3 ? 'l' : 'r');
    }
  }
  return caught;
}

extern "C" void throw_own_kind() {
  try {
    throw KIND("of this library");
  } catch (const KIND&) {
  }
}
