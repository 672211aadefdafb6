"""Writes what this release stores, and what it answers from that, into a folder for its version.

    python -m tests.released.freeze

Such a folder stands for the files that users hold, so it is never written again.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import woodlot
from tests.released.freeze_archives import write_archives
from tests.released.freeze_service import write_service
from tests.servers import Server


def write_library_archive(folder):
    X = np.random.default_rng(0).normal(size=(60, 2)).round(3)
    forest = woodlot.RandomForestClassifier(n_estimators=3, max_depth=3, random_state=0)
    woodlot.save(forest.fit(X, X.sum(axis=1) > 0), folder / "estimator.woodlot")
    return {"rows": X[:6].tolist(), "probabilities": forest.predict_proba(X[:6]).tolist()}


def _write_json(path, entries):
    lines = (f"{json.dumps(str(name))}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    folder = Path(__file__).with_name(woodlot.__version__)
    if folder.exists():
        sys.exit(f"{folder.name} is frozen already; raise the version in pyproject.toml")
    folder.mkdir()
    _write_json(folder / "estimator.json", write_library_archive(folder))
    with tempfile.TemporaryDirectory() as scratch:
        with Server(Path(scratch, "archives")) as server:
            answers = write_archives(server.client, folder / "archives")
        _write_json(folder / "archives/predictions.json", answers)
        exchanges = write_service(Path(scratch, "service"), folder)
        _write_json(folder / "replies.json", dict(enumerate(exchanges)))


if __name__ == "__main__":
    main()
