cdef extern from "table.h":
    int cpp_lookup "table::lookup"(int) except +
    int cpp_lookup_on_thread "table::lookup_on_thread"(int) except +


def lookup(width):
    return cpp_lookup(width)


def lookup_on_thread(width):
    return cpp_lookup_on_thread(width)


def call_back(callable):
    callable()
