"""The web pages. They are rendered on the server, and their scripts write through the public API.

`routes` collects the handlers in `pages` and `report_pages`. A handler reads through `lookups`, and
`rendering` fills one of the templates. The other modules prepare what the templates show.
"""

PREFIX = "/ui/"
SIGN_IN = f"{PREFIX}sign-in"
SIGN_OUT = f"{PREFIX}sign-out"
STATIC = f"{PREFIX}static/"
