"""Tables of reviews in which a few planted words decide the targets."""

import numpy as np

_FILLER = (
    "the parcel came on monday with a lamp and two chairs for our kitchen so we put it near some "
    "window then my sister asked about its colour size cable shelf box paper manual driver street"
)
_HAN_FILLER = "我们 昨天 收到 包裹 里面 有 台灯 椅子 厨房 窗户 颜色 尺寸 司机 说明 姐姐 然后"


def review(*planted, seed=0, unspaced=False):
    random = np.random.default_rng(seed)
    filler = (_HAN_FILLER if unspaced else _FILLER).split()
    words = random.choice(filler, random.integers(6, 14)).tolist()
    for word in planted:
        words.insert(random.integers(len(words)), word)
    return ("" if unspaced else " ").join(words)


def reviews(size=400, bad="broken", good="lovely", *, unspaced=False):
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
