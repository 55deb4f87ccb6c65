"""`--inject`: dbgrun's side of it. The side that runs in the job is `launch/hook/_dbgrun_hook/injection`."""
