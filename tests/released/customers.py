"""The table that a release's frozen files are made from."""

import numpy as np

from tests.api import as_csv, ok
from tests.reviews import BLAME, PRAISE, noise

FEATURES = ["bill", "share", "plan", "paperless", "joined", "calls at"]
HOLDOUT = {"features": FEATURES, "validation": {"method": "holdout"}}
TREE = {"algorithm": "decision_tree", "params": {"max_depth": 3}}


def _customers(count):
    """A column of each type, as a spreadsheet in Germany saves them."""
    random = np.random.default_rng(0)
    for row, words in enumerate(noise(count, n_words=3)):
        bill, plan = random.uniform(200, 1800), str(random.choice(["Basic", "Plus", "Grün"]))
        risk = bill / 400 + 2 * (plan == "Basic") + random.normal()
        yield {
            "customer": f"C-{row:04}",
            "bill": "" if row % 9 == 0 else f"{bill:_.2f} €".replace(".", ",").replace("_", "."),
            "share": f"{random.integers(100)}%",
            "plan": plan,
            "paperless": str(random.choice(["yes", "no"])),
            "joined": f"{random.integers(1, 29):02}.{random.integers(1, 13):02}.2024",
            "calls at": f"{random.integers(24):02}:{random.integers(60):02}",
            "remark": f"{words} {random.choice(BLAME if risk > 3.8 else PRAISE)}",
            "worth": 1 + row % 3,
            "left": "Yes" if risk > 3.8 else "No",
            "mood": 1 + int(np.digitize(risk, [2.5, 3.8])),
            "spend": f"{risk * 10:.2f}".replace(".", ","),
            "complaints": int(random.poisson((1 + row % 3) * np.exp(risk / 4))),
        }


_ALL_ROWS = list(_customers(180))
ROWS, LATER_ROWS = _ALL_ROWS[:120], _ALL_ROWS[120:]
# An exposure is the only cell that may not be missing.
TRIED_ROWS = [*ROWS[:5], dict.fromkeys(ROWS[0]) | {"worth": 1}]


def upload(api, rows=ROWS):
    file = {"file": ("customers.csv", as_csv(rows, delimiter=";"))}
    return ok(api.post("/datasets", files=file, data={"day_first": "true"}), 201)["id"]
