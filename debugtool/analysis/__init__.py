"""Pure functions over the model: nothing here starts a process or reads /proc."""
