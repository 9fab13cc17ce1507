"""Task metrics: whether a run gives the same answers as the reference, as the model's user would count them."""
