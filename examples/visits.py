"""Prints synthetic clinic visits as CSV: python3 examples/visits.py > examples/visits.csv

Each patient has six visits. A patient's blood pressure depends mostly on something that the table
does not record, so a model can score well by recognising patients instead of learning anything.
"""

import csv
import random
import sys
from datetime import date, timedelta

N_PATIENTS = 300
VISITS_PER_PATIENT = 6
FIRST_DAY = date(2023, 1, 1)


def visits_of(patient: int, rng: random.Random) -> list[dict[str, object]]:
    age, height = rng.randint(25, 85), round(rng.gauss(170, 9), 1)
    is_smoker = rng.random() < 0.25
    usual_pressure = 100 + 0.4 * age + 6 * is_smoker + rng.gauss(0, 10)
    visits = []
    for _ in range(VISITS_PER_PATIENT):
        pulse = round(rng.gauss(72, 8))
        visits.append(
            {
                "patient": f"P-{patient:04}",
                "visited": FIRST_DAY + timedelta(rng.randrange(730)),
                "age": age,
                "height": height,
                "smoker": "yes" if is_smoker else "no",
                "pulse": pulse,
                "pressure": round(usual_pressure + 0.3 * (pulse - 72) + rng.gauss(0, 3), 1),
            }
        )
    return visits


def main() -> None:
    rng = random.Random(0)
    rows = [visit for patient in range(N_PATIENTS) for visit in visits_of(patient, rng)]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(sorted(rows, key=lambda row: str(row["visited"])))


if __name__ == "__main__":
    main()
