"""Tables of reviews, in which a few planted words give away the target.

`reviews` has a large made-up vocabulary and noisy labels, to test what a model learns from text.
`review_rows` has real words and a target for each task, to test how a text is explained and served.
"""

import numpy as np

PRAISE = ["superb", "lovely", "sturdy", "reliable"]
BLAME = ["broken", "flimsy", "refund", "useless"]
_FILLER = (
    "the parcel came on monday with a lamp and two chairs for our kitchen so we put it near some "
    "window then my sister asked about its colour size cable shelf box paper manual driver street"
)
_HAN_FILLER = "我们 昨天 收到 包裹 里面 有 台灯 椅子 厨房 窗户 颜色 尺寸 司机 说明 姐姐 然后"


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


def review(*planted, seed=0, unspaced=False):
    random = np.random.default_rng(seed)
    filler = (_HAN_FILLER if unspaced else _FILLER).split()
    words = random.choice(filler, random.integers(6, 14)).tolist()
    for word in planted:
        words.insert(random.integers(len(words)), word)
    return ("" if unspaced else " ").join(words)


def review_rows(size=400, bad="broken", good="lovely", *, unspaced=False):
    """`bad` makes a row returned, angry and cheap, and `good` makes it glad and dear."""
    random, rows = np.random.default_rng(0), []
    for seed in range(size):
        mood, price = int(random.integers(-1, 2)), round(random.normal(), 2)
        planted = {-1: [bad], 0: [], 1: [good]}[mood]
        rows.append(
            {
                "review": review(*planted, seed=seed + 100, unspaced=unspaced),
                "price": price,
                "returned": "Yes" if mood + 0.2 * price + random.normal(0, 0.2) < -0.4 else "No",
                "mood": ["angry", "calm", "glad"][mood + 1],
                "worth": round(10 + 3 * mood + price + random.normal(0, 0.3), 2),
            }
        )
    return rows
