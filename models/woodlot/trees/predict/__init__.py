"""Sends rows down trees. Which way a row goes is unpredictable, so nothing branches on it."""

from woodlot.trees.predict.traverser import Traverser

__all__ = ["Traverser"]
