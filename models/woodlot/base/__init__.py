"""Types that every other package of the core builds on."""
