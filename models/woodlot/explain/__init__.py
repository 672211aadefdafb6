"""Explains a model.

Each row     contributions.py computes Shapley values, and results.py gives them to users. words.py
             divides a text's among its words, as spellings.py finds them written.
Each column  importances.py, and effects.py for partial dependence, which asks usage.py.
Each tree    tree_view.py shows one as JSON or rules, and drawing.py as SVG.
"""
