"""One small table behind all the documentation's examples, so that they work together."""

ROWS = [
    {
        "months": months,
        "plan": "monthly" if months % 3 else "yearly",
        "left": "yes" if months % 3 and months < 12 else "no",
    }
    for months in range(1, 25)
]
CSV = "months,plan,left\n" + "".join("{months},{plan},{left}\n".format(**row) for row in ROWS)

DATASET_ID = "ID-FROM-POST-DATASETS"
MODEL_ID = "ID-FROM-POST-TRAIN"
