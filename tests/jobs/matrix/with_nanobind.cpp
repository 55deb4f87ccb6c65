#include <nanobind/nanobind.h>

#include "table.h"

NB_MODULE(with_nanobind, module) {
  module.def("lookup", table::lookup);
  module.def("lookup_on_thread", table::lookup_on_thread);
  module.def("call_back", [](nanobind::callable callable) { callable(); });
}
