"""Cases: what they hold, and how they are found, read and written."""
