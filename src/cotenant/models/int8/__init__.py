"""INT8: calibrating a model, choosing its layers, and starting what comes of it."""
