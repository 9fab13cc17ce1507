"""One module per SDK, each with `version(settings)` and `run(job)`."""
