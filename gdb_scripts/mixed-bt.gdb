# Adds `mixed-bt` to any gdb from version 9 on, with or without Python:
#
#   gdb -x mixed-bt.gdb -p PID
#   (gdb) mixed-bt
#   (gdb) thread apply all mixed-bt
#
# It runs `dbgrun` from PATH, or the program that the environment variable DBGRUN names.

define dbgrun-thread-state
  info proc
  thread
  frame apply level 0 -q info all-registers
end
document dbgrun-thread-state
Print what mixed-bt needs to know about the selected thread.
end

define mixed-bt
  pipe dbgrun-thread-state | "${DBGRUN:-dbgrun}" mixed-bt
end
document mixed-bt
Print the selected thread's Python and native frames in one backtrace.
end
