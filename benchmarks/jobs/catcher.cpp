#include <stdexcept>

extern "C" void throw_and_catch(int times) {
  while (times--) try { throw std::out_of_range("map::at"); } catch (const std::exception&) {}
}
