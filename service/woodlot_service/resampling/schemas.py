"""The body of `POST /resample`."""

from pydantic import Field

from woodlot.training.resample import ResamplingRequest
from woodlot_service.http.fields import Name


class ResampleBody(ResamplingRequest):
    dataset_id: str = Field(description="A table stored by `POST /datasets`.")
    name: Name = None
