"""One module for each command that reads points: ``compute(clouds, options)`` gives outcomes."""
