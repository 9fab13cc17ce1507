"""The code that runs beside an SDK. It needs only numpy and that SDK, and runs on Python 3.6.

It is imported as a top-level package in foreign interpreters, so its imports are relative and stay inside it.
"""
