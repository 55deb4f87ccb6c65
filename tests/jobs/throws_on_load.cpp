// Throws before dlopen returns, in what may be the first C++ code of its process.
#include <stdexcept>

void read_settings() { throw std::runtime_error("no settings"); }

static const bool loaded = (read_settings(), true);
