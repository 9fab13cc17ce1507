"""One module per vendor: its quantisation scheme, and how its options become a `CompileTarget`."""
