// Calls back into Python under a handler, as a binding library does.
extern "C" void call_and_swallow(void (*callback)()) {
    try {
        callback();
    } catch (...) {
    }
}
