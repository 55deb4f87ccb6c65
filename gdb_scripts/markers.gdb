# dbgrun loads this after trace.gdb. It reads the job's libraries itself, and tells gdb only where to stop.

# A gdb that finds the loader reads the whole list of libraries again, a word at a time, twice for each load.
set sysroot /nonexistent
delete $dbgrun_throw $dbgrun_rethrow

# dbgrun gives these names to addresses: in each C++ runtime, the loader, _exit, and where a spinning call would return.
break dbgrun_throw
set $dbgrun_throw = $bpnum
break dbgrun_rethrow
set $dbgrun_rethrow = $bpnum
break dbgrun_load
set $dbgrun_load = $bpnum
break dbgrun_exit
set $dbgrun_exit = $bpnum
break dbgrun_return
set $dbgrun_return = $bpnum
