"""Task metrics: a run's answers as the model's user would count them, against the reference's or true labels."""
