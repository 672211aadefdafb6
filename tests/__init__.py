"""This is a regular package, so that no installed package named `tests` can shadow it."""
