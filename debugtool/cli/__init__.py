"""The command line."""

SUBCOMMANDS = ("run", "attach", "top", "ps", "report", "doctor", "shell", "mixed-bt", "completion")
