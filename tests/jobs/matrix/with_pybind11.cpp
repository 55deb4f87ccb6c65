#include <pybind11/pybind11.h>

#include "table.h"

PYBIND11_MODULE(with_pybind11, module) {
  module.def("lookup", table::lookup);
  module.def("lookup_on_thread", table::lookup_on_thread);
  module.def("call_back", [](pybind11::function callable) { callable(); });
}
