"""One module per command, which holds a function, or a group of commands, of its own name."""
