"""Stored models, and the cache that serves them."""


# MERGED from woodlot_service.aliases.__init__:
# Names for models, which can be moved to another model and back.
