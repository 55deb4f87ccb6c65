// The C++ half of mix.py. It keeps to the stable ABI, so that one build serves every Python.
#define Py_LIMITED_API 0x03080000
#include <Python.h>
#include <signal.h>
#include <unistd.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace steps {

PyObject *call_back(PyObject *, PyObject *callable) { return PyObject_CallObject(callable, nullptr); }

thread_local PyObject *pending, *result;

void handler(int) { result = PyObject_CallObject(pending, nullptr); }

PyObject *signal_self(PyObject *callable, int flags) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_NODEFER | flags;
  sigaction(SIGUSR2, &action, nullptr);
  pending = callable;
  raise(SIGUSR2);
  return result;
}

PyObject *in_handler(PyObject *, PyObject *callable) { return signal_self(callable, 0); }

PyObject *on_other_stack(PyObject *, PyObject *callable) {
  thread_local std::vector<char> memory(4 << 20);
  stack_t stack = {memory.data(), 0, memory.size()};
  sigaltstack(&stack, nullptr);
  return signal_self(callable, SA_ONSTACK);
}

PyObject *park(PyObject *, PyObject *descriptor) {
  int ready = PyLong_AsLong(descriptor);
  PyEval_SaveThread();
  write(ready, "", 1);
  for (;;) pause();
}

PyObject *crash(PyObject *, PyObject *) { return *static_cast<PyObject *volatile *>(nullptr); }

PyObject *call_null(PyObject *, PyObject *) {
  void (*volatile nothing)() = nullptr;
  nothing();
  Py_RETURN_NONE;
}

// dbgrun keeps a few throws for each site, so each mix has a site of its own.
template <int site = 0>
void fail(int number) {
  if (number % 12 == site) throw std::runtime_error("mix " + std::to_string(number) + " failed");
  if constexpr (site < 11) fail<site + 1>(number);
}

PyObject *throw_error(PyObject *, PyObject *number) {
  try {
    fail(PyLong_AsLong(number));
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

#define METHOD(name) {#name, name, METH_O}
PyMethodDef methods[] = {METHOD(call_back), METHOD(in_handler), METHOD(on_other_stack), METHOD(park),
                         METHOD(crash),     METHOD(call_null),  METHOD(throw_error),    {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "steps", nullptr, -1, methods};

}  // namespace steps

PyMODINIT_FUNC PyInit_steps() { return PyModule_Create(&steps::module); }
