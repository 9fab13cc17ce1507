"""Twins: copies of a model with ideal rounding inserted. All of it runs in a worker, behind `driver.py`."""
