# Watches a running Python process for C++ throws and fatal signals, without loading its symbols.
# dbgrun loads this file into the gdb on each rank, and then markers.gdb. By hand:
#
#   gdb -ix trace.gdb -p PID
#   (gdb) dbgrun-watch-loads
#   (gdb) dbgrun-load-runtime
#   (gdb) continue -a
#
# Run dbgrun-load-runtime again if the process loads the C++ runtime later.

# One thread stops while the others run on.
set non-stop on
set confirm off
set pagination off
set width 0
set breakpoint pending on
set print thread-events off
set print inferior-events off

# Stock gdb reads every library's symbols, which triples the time of `import torch`.
set auto-solib-add off
set auto-load off
set debug-file-directory /nonexistent
set libthread-db-search-path /nonexistent
set demangle-style none

handle all nostop noprint pass
handle SIGSEGV SIGBUS SIGABRT SIGILL SIGFPE SIGSYS stop print pass
# A launcher ends the survivors with these, so they are the last chance to see them.
handle SIGTERM SIGINT stop print pass
# gdb would resume a process that these have stopped; dbgrun detaches until SIGCONT.
handle SIGSTOP SIGTSTP SIGTTIN SIGTTOU stop print pass

catch exec
# Not `catch throw`: that uses the runtime's probe, and gdb 13 crashes if the library is then unloaded.
break __cxa_throw
set $dbgrun_throw = $bpnum
# `catch rethrow` does not see std::rethrow_exception, which is how futures hand errors to their waiter.
break _ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE
set $dbgrun_rethrow = $bpnum

define dbgrun-watch-loads
  catch load
  catch unload
end
document dbgrun-watch-loads
Stop whenever the current process loads or unloads a library. Unlike the breakpoints, this covers one process only.
end

define dbgrun-load-runtime
  sharedlibrary /libstdc[+][+][^/]*$
end
document dbgrun-load-runtime
Load the symbols of the C++ runtime alone, for the breakpoints on its functions.
end
