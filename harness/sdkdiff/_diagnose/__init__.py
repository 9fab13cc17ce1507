"""Diagnosis: which nodes, which release and which option. It only ever runs cases and judges them."""
