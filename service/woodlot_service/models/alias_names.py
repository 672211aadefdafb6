"""The rule for alias names. It stands alone so that the command line can import it quickly."""

import re

ALIAS_NAME = re.compile(r"(?![0-9a-f]{32}$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
ALIAS_RULE = (
    "an alias has up to 100 letters, digits, dots, dashes and underscores, starts with a letter "
    "or a digit, and does not look like a model's id"
)
