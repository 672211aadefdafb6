"""Made-up words, and tables of reviews in which a few of them give away the target."""

import numpy as np

PRAISE = ["superb", "lovely", "sturdy", "reliable"]
BLAME = ["broken", "flimsy", "refund", "useless"]


def made_up_words(count, seed=0):
    rng = np.random.default_rng(seed)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    return ["".join(rng.choice(syllables, rng.integers(2, 6))) for _ in range(count)]


def noise(size, seed=0, n_words=8):
    """Sentences that all differ, and mean nothing."""
    words = np.random.default_rng(seed).choice(made_up_words(300), (size, n_words))
    return [" ".join(each) for each in words]


def reviews(size=300, seed=0):
    """The verdict is in the review, and wrong in one row of ten. The price says nothing."""
    rng = np.random.default_rng(seed)
    is_praise = rng.random(size) < 0.7
    verdicts = np.where(is_praise, rng.choice(PRAISE, size), rng.choice(BLAME, size))
    liked = is_praise ^ (rng.random(size) < 0.1)
    return {
        "review": [f"{text} {v}" for text, v in zip(noise(size, seed), verdicts, strict=True)],
        "price": rng.normal(size=size).round(3),
        "liked": np.where(liked, "yes", "no"),
    }
