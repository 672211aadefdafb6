"""/train"""

from fastapi import APIRouter

from woodlot.training import Catalogue, describe_catalogue
from woodlot_service.http.openapi import EXAMPLE_DATASET_ID, EXAMPLE_ROWS, form_body, json_body
from woodlot_service.jobs.intake import Intake, job_route
from woodlot_service.jobs.schemas import Job
from woodlot_service.training.schemas import TrainBody, TrainForm
from woodlot_service.training.submit import TRAINING

router = APIRouter(tags=["training"])

_EXAMPLES = {
    "Rows inline": {"target": "left", "rows": EXAMPLE_ROWS},
    "A stored dataset, with choices": {
        "dataset_id": EXAMPLE_DATASET_ID,
        "target": "left",
        "algorithm": "random_forest",
        "params": {"n_estimators": 50},
        "resampler": {"name": "smote", "params": {"k_neighbors": 3}},
        "validation": {"method": "kfold", "folds": 4},
    },
}
_BODIES = json_body(TrainBody, _EXAMPLES) | form_body(TrainForm, {"target": "left"})


@router.post("/train", **job_route(_BODIES))
async def train(intake: Intake) -> Job:
    """Queue a training job. Its id also names the model and the report that it produces."""
    return await intake.queue(TRAINING)


@router.get("/algorithms")
def list_algorithms() -> Catalogue:
    """The learners and resamplers, with each parameter's type, range and default."""
    return describe_catalogue()
