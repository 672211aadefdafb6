"""`python -m woodlot_service` is the `woodlot` command."""

from woodlot_service.cli import app

app(prog_name="woodlot")
