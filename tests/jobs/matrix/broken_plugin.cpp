// Loading it brings in the C++ runtime, fails, and takes the runtime out again. MPICH's plugins do this.
void missing();

extern "C" void start() {
  missing();
  throw 1;
}
