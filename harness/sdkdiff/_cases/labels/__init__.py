"""True labels for a case's inputs, in the forms that people have them."""
