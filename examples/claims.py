"""Prints synthetic motor policies as CSV: python3 examples/claims.py > examples/claims.csv

Young drivers and poor grades claim more often. Policies were insured for different lengths of time,
so the number of claims is a rate times `years`.
"""

import csv
import math
import random
import sys

N_POLICIES = 2000
GRADE_FACTORS = {"good": 0.6, "fair": 1.0, "poor": 1.8}


def policy(rng: random.Random) -> dict[str, object]:
    age, grade = rng.randint(18, 80), rng.choice(list(GRADE_FACTORS))
    area, years = rng.choice(["town", "suburb", "country"]), round(rng.uniform(0.1, 4), 2)
    rate = (0.3 + math.exp((18 - age) / 12)) * GRADE_FACTORS[grade] * (1.4 if area == "town" else 1)
    n_claims, elapsed = 0, rng.expovariate(rate)
    while elapsed < years:
        n_claims, elapsed = n_claims + 1, elapsed + rng.expovariate(rate)
    return {"age": age, "grade": grade, "area": area, "years": years, "claims": n_claims}


def main() -> None:
    rng = random.Random(0)
    rows = [policy(rng) for _ in range(N_POLICIES)]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
