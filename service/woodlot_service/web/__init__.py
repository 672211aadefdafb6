"""The web pages. They are rendered on the server, and their scripts write through the public API.

`routes` collects the handlers in `pages`, `report_pages` and `monitor_pages`. A handler reads
through `lookups`, and `rendering` fills a template. The other modules prepare what templates show.
"""

PREFIX = "/ui/"
SIGN_IN = f"{PREFIX}sign-in"
SIGN_OUT = f"{PREFIX}sign-out"
STATIC = f"{PREFIX}static/"
