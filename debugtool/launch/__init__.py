"""Starting a job and watching it until it ends."""
