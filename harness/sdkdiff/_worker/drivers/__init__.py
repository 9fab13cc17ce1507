"""One module per SDK, each with `run(job)` and, if the SDK can say which release it is, `version(settings)`."""
