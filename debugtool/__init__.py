"""dbgrun: merged Python and C++ backtraces for distributed jobs."""
