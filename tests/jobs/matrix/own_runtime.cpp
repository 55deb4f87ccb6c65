// Built with the C++ runtime linked in. It uses so little of it that it can be unloaded.
extern "C" void throw_caught() {
  try {
    throw 1;
  } catch (int) {
  }
}
