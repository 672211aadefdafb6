"""Words the messages that a page's script got from the API, as the templates word theirs."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, unquote

from fastapi import APIRouter, Header, Response
from fastapi.responses import JSONResponse

from woodlot_service.http.state import CurrentService
from woodlot_service.web import lookups
from woodlot_service.web.messages import Controls, column_at_fault, fields_at_fault, message_html
from woodlot_service.web.rewording import ID

router = APIRouter()

_Encoded = Annotated[str, Header(max_length=16_000)]


@router.get("/ui/message")
def word_message(
    service: CurrentService,
    woodlot_message: _Encoded = "",
    woodlot_labels: _Encoded = "",
    code: str = "",
) -> Response:
    """A message may quote the user's cells, so it comes in a header: addresses are logged.

    The labels are those of the fields on the page, written like a query.
    """
    message, controls = unquote(woodlot_message), Controls(dict(parse_qsl(woodlot_labels)))
    ids = re.findall(ID, message)
    content = {
        "html": message_html(message, controls, lookups.names_of(service, ids) if ids else {}),
        "fields": fields_at_fault(message, code, controls),
        "column": column_at_fault(message),
    }
    return JSONResponse(content, headers={"Cache-Control": "no-store"})
