import hashlib
import io
import itertools
import json
import string
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.reviews import made_up_words, noise
from tests.schema.tables import codes, column_of
from woodlot.base.warnings import warn
from woodlot.io import StoredTable, write_parquet
from woodlot.schema import Column, Schema, Table
from woodlot.schema.content import with_content_of
from woodlot.schema.counters import without_counter

N = 400
RNG = np.random.default_rng(0)
WORDS = made_up_words(N)
STATES = [
    "Alabama", "Alaska", "Arizona", "Arkansas", "California", "Colorado", "Delaware", "Florida",
    "Georgia", "Hawaii", "Idaho", "Illinois", "Indiana", "Iowa", "Kansas", "Kentucky", "Maine",
    "Maryland", "Michigan", "Montana", "Nebraska", "Nevada", "Ohio", "New Jersey", "New Mexico",
    "New York", "North Carolina", "North Dakota", "South Carolina", "South Dakota", "Texas",
    "Utah", "Vermont", "Virginia", "West Virginia",
]  # fmt: skip
TITLES = [
    f"{level} {role}"
    for level in ("Junior", "Senior", "Lead", "Deputy", "Chief", "Trainee")
    for role in ("Analyst", "Engineer", "Nurse", "Driver", "Cook", "Accountant", "Designer")
]
TYPOS = [name[:at] + name[at + 1 :] for name in STATES[:6] for at in range(7)]


def drawn(letters, low, high):
    return ["".join(RNG.choice(list(letters), RNG.integers(low, high + 1))) for _ in range(N)]


def script(first, count):
    return map(chr, range(first, first + count))


FREE_TEXT = {
    "reviews": noise(N),
    "a few reviews": noise(25),
    "notes with an address": [
        f"{t} mail {w}@example.com" for t, w in zip(noise(N), WORDS, strict=True)
    ],
    "companies": [f"{word.title()} Ltd." for word in WORDS],
    "products": [f"{word} X{n % 7}00 {n % 5}GB" for n, word in enumerate(WORDS)],
    "slugs": [f"{a}-{b}-12" for a, b in itertools.pairwise(WORDS)],
    "single words": WORDS,
    "capitals": [word.upper() for word in WORDS],
    "Chinese": drawn([*script(0x4E00, 200)], 8, 20),
    "Chinese names": drawn([*script(0x4E00, 200)], 3, 3),
    "Japanese with a number": [f"{t}3個" for t in drawn([*script(0x3041, 80)], 8, 20)],
    "Thai": drawn([*script(0x0E01, 56)], 10, 30),
    "Hindi": drawn([*script(0x0915, 30), *script(0x093E, 8)], 4, 9),
    "Russian": drawn([*script(0x0430, 32)], 4, 12),
}
IDENTIFIERS = {
    "digits and letters": [
        f"{n:04}-{t}" for n, t in enumerate(drawn(string.ascii_uppercase, 5, 5))
    ],
    "UUIDs": [str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(N)],
    "hashes": [hashlib.sha256(bytes(n)).hexdigest() for n in range(N)],
    "tokens": drawn(string.ascii_letters + string.digits + "-_", 22, 22),
    "random letters": drawn(string.ascii_lowercase, 8, 8),
    "a counter in letters": [
        "AA" + "".join(p) for p in itertools.product(string.ascii_uppercase, repeat=2)
    ],
    "a word and letters": [f"Booking {t}" for t in drawn(string.ascii_uppercase, 6, 6)],
    "orders": [f"ORD-{n:06}" for n in range(N)],
    "customers": [f"Customer {n}" for n in range(N)],
    "cases and controls": [f"{'case' if n < N / 2 else 'control'} {n}" for n in range(N)],
    "a sentence around a key": [f"Order number {n} of the shop" for n in range(N)],
    "users": [f"user_{n}" for n in range(N)],
    "Chinese customers": [f"客户{n}号" for n in range(N)],
    "e-mail": [f"{a}.{b}@example.com" for a, b in itertools.pairwise(WORDS)],
    "phones": [f"+1 (555) 01{n % 10}-{n:04} ext. 2" for n in range(N)],
    "URLs": [f"https://example.com/{word}/about-us" for word in WORDS],
    "postcodes": [f"SW{n % 20} {n // 20}AB" for n in range(N)],
    "JSON": [json.dumps({"note": text}) for text in noise(N)],
    "a row for each state": STATES,
}
NAMES = {"job titles": TITLES * 9, "misspellings": TYPOS * 9, "a long list": WORDS * 3}
CATEGORIES = {
    "colours": ["red", "dark red", "blue", "dark blue"] * 50,
    "states": STATES * 9,
    "codes": IDENTIFIERS["orders"] * 3,
    "stores": [f"Store {n % 80}" for n in range(N)],
}
KINDS = {
    "free_text": FREE_TEXT,
    "identifiers": IDENTIFIERS,
    "names": NAMES,
    "categories": CATEGORIES,
}
CASES = [pytest.param(c, kind, id=name) for kind, each in KINDS.items() for name, c in each.items()]


@pytest.mark.parametrize(("cells", "content"), CASES)
def test_files_and_data_frames_agree_on_what_strings_hold(cells, content):
    table = column_of(cells)
    column = table.column("x")

    assert column.content == content
    assert column.type == ("text" if content in ("free_text", "identifiers") else "category")
    assert ("identifier" in codes(table.select(["x"]).warnings)) == (content == "identifiers")
    for schema in (Schema.of_table(table, ["x"]), Schema.of_frame(pd.DataFrame({"x": cells}))):
        (model,) = schema.columns
        assert model.type == ("text" if content in ("free_text", "names") else "category")
        assert bool(model.categories) == (content != "free_text")


def test_a_declared_category_is_plain_and_declared_text_follows_its_content():
    def content(cells, kind):
        return column_of(cells, types={"x": kind}).column("x").content

    assert content(noise(N), "category") == content(TITLES * 9, "category") == "categories"
    assert (
        Schema.of_frame(pd.DataFrame({"x": pd.Categorical(noise(N))})).columns[0].type == "category"
    )
    for kind, each in KINDS.items():
        assert content(next(iter(each.values())), "text") == kind


def test_the_order_of_rows_and_chunks_changes_nothing():
    keys = [f"ORD-{n:06}" for n in range(20_000)]
    texts = [f"{a} {b}" for a, b in itertools.product(WORDS, WORDS[:150])]
    for cells, content in ((keys + texts, "free_text"), (keys + texts[:5000], "identifiers")):
        for ordered in (cells, cells[::-1]):
            chunks = [
                pa.chunked_array([ordered[at : at + 9000]]) for at in range(0, len(cells), 9000)
            ]
            assert with_content_of(Column(name="x", type="text"), chunks).content == content


def test_a_dataset_of_the_first_release_gets_its_content_when_it_is_trained_on():
    cells = {"note": noise(N), "key": IDENTIFIERS["orders"], "job": (TITLES * 10)[:N]}
    columns = [Column(name=name, type="category" if name == "job" else "text") for name in cells]
    warnings = [warn("identifier", "it is left out", name) for name in ("note", "key")]
    write_parquet([Table(pa.table(cells), columns, warnings)], file := io.BytesIO())

    header = StoredTable(file).with_content().header

    assert [column.content for column in header.columns] == ["free_text", "identifiers", "names"]
    assert header.warnings == warnings[1:]


@pytest.mark.parametrize(
    ("template", "seen"),
    [
        ("Ticket {n}: {text}, 3 stars", "Ticket #: hello, 3 stars"),
        ("3 stars, {text} (ref {n})", "3 stars, hello (ref #)"),
        ("{text}, 3 stars", "hello, 3 stars"),
        ("Ticket {n:x}0: {text}, error E503", "Ticket #: hello, error E503"),
        ("Ticket 7,{n:03}: {text}", "Ticket #: hello"),
        ("2024-01-05 07:30:00.{n} {text}", "# hello"),
        ("Order {n} of customer C{n}: {text}", "Order # of customer #: hello"),
        ("1 or 2 or 3 days, ref 9{n}, {text}, 3 stars", "1 or 2 or 3 days, ref #, hello, 3 stars"),
    ],
)
def test_only_a_number_that_differs_in_every_row_is_hidden(template, seen):
    cells = [template.format(n=n, text=text) for n, text in enumerate(noise(N))]
    place = column_of(cells).column("x").counter
    assert without_counter(template.format(n=1042, text="hello"), place) == seen


def test_a_key_is_hidden_if_only_some_rows_have_it_and_in_any_digits():
    arabic = str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")
    cells = [f"Ticket {n}: {text}" if n % 3 else text for n, text in enumerate(noise(N))]
    places = column_of([cell.translate(arabic) for cell in cells]).column("x").counter
    assert without_counter("Ticket 1042: hello".translate(arabic), places) == "Ticket #: hello"
