"""Prints a synthetic table of subscribers as CSV: python3 examples/churn.py > examples/churn.csv

About one in six has left. The cells are as untidy as a billing export's: an identifier, dates,
prices with a currency sign and thousands separators, and missing values in two spellings.
"""

import csv
import math
import random
import sys
from datetime import date, timedelta

CUSTOMERS = 3000
EXPORTED_ON = date(2025, 1, 1)
# What each contract adds to the log-odds of leaving.
CONTRACT_RISK = {"Monthly": 1.2, "One year": -0.5, "Two years": -1.6}


def customer(number: int, rng: random.Random) -> dict[str, object]:
    days = min(int(rng.expovariate(1 / 700)), 3000)
    contract = rng.choices(list(CONTRACT_RISK), weights=[5, 3, 2])[0]
    bill = rng.uniform(20, 120)
    calls = int(rng.expovariate(1 / 1.8))
    satisfaction = min(5, max(1, round(rng.gauss(4.2 - 0.3 * calls, 1))))

    log_odds = -3.4 + CONTRACT_RISK[contract] + 0.3 * calls - 0.7 * (satisfaction - 4)
    if days < 365 and bill > 80:
        log_odds += 2
    has_left = rng.random() < 1 / (1 + math.exp(-log_odds))

    return {
        "customer": f"C-{number:05}",
        "joined": EXPORTED_ON - timedelta(days),
        "contract": contract,
        "bill": f"${bill:.2f}",
        "paid": f"${bill * (days // 30):,.2f}" if days >= 30 else "",
        "calls": calls,
        "satisfaction": satisfaction if rng.random() < 0.8 else "N/A",
        "churned": "Yes" if has_left else "No",
    }


def main() -> None:
    rng = random.Random(0)
    rows = [customer(number, rng) for number in range(1, CUSTOMERS + 1)]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


if __name__ == "__main__":
    main()
