"""Turns strings into a few numbers that trees can split on.

`ngrams` hashes a string's words and character n-grams, and `corpus` does so once for each distinct
string of a column. `fitting` learns a `TextModel` from them with the solver in `ridge`. That
`model` is what an archive stores. `words` divides a string's features among its words.
"""
