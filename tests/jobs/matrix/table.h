// What each of the with_*.cpp extensions wraps.
#include <future>
#include <stdexcept>

namespace table {

__attribute__((noinline)) inline int lookup(int width) {
  if (width > 64) throw std::out_of_range("the width is out of range");
  return width == 13 ? *static_cast<volatile int *>(nullptr) : width;
}

__attribute__((noinline)) inline int lookup_on_thread(int width) {
  return std::async(std::launch::async, lookup, width).get();
}

}  // namespace table
