"""Which release, operators and optimiser passes made a model dearer."""
