"""Rules that rewrite an API message for the readers of the pages.

A message quotes the user's columns and cells in the same way as the API's field names. So a quoted
name counts as a field only next to words such as "set". Any other quoted text is never changed.

In the result, a field is written `name` and a link [text](/ui/address), as in Markdown.
The rules match the messages' wording. A test fails if a rule's phrase is no longer in the source.
"""

import re
from collections.abc import Callable

from woodlot.evaluation import METRICS
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS
from woodlot_service import vocabulary

QUOTED = r"""(?<![\w\\])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
"""A string literal as `repr` or JSON writes it. An apostrophe after a letter does not open one."""
ID = r"[0-9a-f]{32}"

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_NAME = r"[a-z][a-z0-9_.]*"
_LIMIT = r"WOODLOT_(?:MAX_[A-Z_]+|[A-Z_]+_(?:MB|TIMEOUT|ATTEMPTS))"
_CLAUSE_START = r"(?:^|(?<=; ))"

# The pages have a checkbox for each column, where the API has the lists `features` and `ignore`.
_COLUMN_CHOICES: list[_Rule] = [
    (r"name it in `features` or set `types` to use it", "set `types` to category to use it"),
    (
        r"and was left out; name it in 'features'",
        "and was left out; set `types` to category",
    ),
    (r"name it in 'features' to use it", "tick `features` to use it"),
    (
        rf"(identifiers, such as {QUOTED}), must be named in 'features'",
        r"to use \1, set `types` to category",
    ),
    (rf"(a key, such as {QUOTED}), must be named in 'features'", r"to use \1, tick `features`"),
    (r", so (?:leave it out of 'features'|list it in 'ignore')", "; untick it under `ignore`"),
    (r"add a column, or ignore fewer", "add a column, or tick more under `ignore`"),
    (r", unless `features` names it", ""),
    (r"^(candidates\[[1-9]\d*\]: .* constrained with 'monotone'); .*", r"\1; untick it"),
    (r"or take it out of 'ignore'", "or tick it under `ignore`"),
    (r"leave it out, or name it in 'features'", "leave it out, or tick `features`"),
    (rf"is in both '({_NAME})' and '({_NAME})'", r"is chosen under both `\1` and `\2`"),
]

# Advice that describes a field without naming it. Once named, the field is linked and marked.
_UNNAMED_FIELDS: list[_Rule] = [
    (rf"{_CLAUSE_START}(?:the )?target (?={QUOTED})", "column "),
    (r"use the task (?='\w+')", "set `task` to "),
    (r"choose another task", "choose another `task`"),
    (r"so the task is (\w+)", lambda found: f"so `task` is {_choice(found[1], 'task')}"),
    (
        r"only classifies, but the task is regression",
        f"only classifies, but the answer is “{vocabulary.TASKS['regression']}”",
    ),
    (
        r"(but its type is) (\w+)(?=;|$)",
        lambda found: f"{found[1]} {_choice(found[2], 'types')}",
    ),
    # Two periods are the minimum. With more than two, suggest fewer folds before another column.
    (
        r"(into (?!2 )\d+ periods[^;]*); (name a finer column), or (ask for fewer '[\w.]+')",
        r"\1; \3, or \2",
    ),
    (r"(?:objective: )?the level of objective 'quantile'", "`objective.params.level`"),
    (r"(?:objective: )?the power of objective 'tweedie'", "`objective.params.power`"),
    (r"set 'algorithm' to ('\w+'(?: or '\w+')*)", lambda m: f"set `algorithm` to {_choices(m[1])}"),
    (
        r"\w+ (minimises only squared error; for) objective '\w+', use the algorithm ([\w', ]+)",
        lambda m: f"this learner {m[1]} that `objective`, set `algorithm` to {_choices(m[2])}",
    ),
    (r"choose another 'objective'", "choose another `objective`"),
    (r"name (another|a finer) column", r"choose \1 `validation.column`"),
]

_REQUESTS: list[_Rule] = [
    (r"send the request again", "try again"),
    (r"the file's `rows`", "the file's “rows”"),
    (rf"^job {ID}", r"the \g<0>"),
    (r" or \{'name': \.\.\., 'params': \.\.\.\}", ""),
    (r"the body is larger", "the file is larger"),
    (r"with null or an empty cell", "with an empty cell"),
    (r", and not with curl's -d, which drops line ends", ""),
    (r"; in pandas, save with orient=\S+", ""),
    (r"a key with the scope 'read' may only GET", "your key can only read"),
    (r"a key with the scope 'predict' may .*", "your key can only predict"),
    (r"send one of the service's API keys .*", "sign in with one of the service's keys"),
    (r"takes no 'params'; .*", "takes no others; choose another under `algorithm`"),
    (r"'candidates' or a 'search'", "rival models"),
    (r"\('per_fold' shows each choice\)", "(each fold chose for itself)"),
    (
        r"(needs one of the) algorithms ([a-z_, ]+), not '\w+'",
        lambda found: f"{found[1]} learners {', '.join(map(_choice, found[2].split(', ')))}",
    ),
    (r"; use DELETE /models/\w+", "; delete the model instead"),
    (
        rf"model ({ID}) was imported, .* POST /evaluations",
        r"this model was imported, so it has no report; [test it](/ui/models/\1/test) on a table",
    ),
    (
        r"measure it on a (labelled )?dataset with POST /evaluations",
        "test it on a table in which the answers are known",
    ),
    (rf"wait for it with GET /jobs/({ID})\S*", r"[follow its progress](/ui/jobs/\1)"),
    (
        rf"the model before, {ID}, was deleted; .*",
        "the model before was deleted; promote another model instead",
    ),
    (
        rf"the alias ({QUOTED}) points at this model; .*",
        r"this model is promoted as \1; first promote another one, or remove that name under "
        r"[Models](/ui/models)",
    ),
    (rf"there is no (model|dataset|job|report) {QUOTED}", r"there is no such \1"),
    (rf"the files of dataset {QUOTED} are not under \w+", "this table's files are missing"),
    (rf"(?<=than |with ){ID}(?=: )|(?<=switched to ){ID}", r"the model \g<0>"),
    (
        rf"(: its|: the difference in) ({'|'.join(METRICS)})(?= is | has no )",
        lambda found: f"{found[1]} {METRICS[found[2]].label}",
    ),
    (r"send outcomes to POST \S+ first", "send outcomes first"),
    (r"store the log with POST .*", "store the log as a table, and train on that"),
    (r"; train with POST /train", "; train on a table instead"),
    (r"\bdataset(s?)\b", r"table\1"),
]

# The names of settings mean nothing to a page's reader, who cannot change them.
_LIMITS: list[_Rule] = [
    (rf" \((?:this request's part of )?{_LIMIT}\)", ""),
    (rf"the limit set by {_LIMIT}", "which is the service's limit"),
    (rf"raise (?:{_LIMIT}|the setting)", "ask whoever runs the service to raise the limit"),
    (rf"{_LIMIT} \(([\d,]+)\) jobs", r"its limit of \1 jobs"),
    (rf"{_LIMIT}(?<=_MB) is ([\d,.]*\d)", r"the service's limit is \1 MB"),
    (_LIMIT, "the service's limit"),
]

_FIELDS: list[_Rule] = [
    (rf"{_CLAUSE_START}(?:the field|parameter) '({_NAME})'", r"`\1`"),
    (rf"{_CLAUSE_START}({_NAME}): (?:Input|String|Value) (?=should)", r"`\1` "),
    (rf"^({_NAME})(?:\[\d+\])?: ", r"`\1`: "),
    (
        r"\b([Ss]et|leave|lower|raise|fewer(?: in)?|smaller|give|with|out of|row of|number as|so"
        rf"|name one in|name the time in) '({_NAME})'",
        r"\1 `\2`",
    ),
    (
        rf"(?<!column )'({_NAME})'(?= (?:applies|asks for|cannot be false|is the training"
        r"|must be (?:a|from)|or '\w+' must be|turns numeric|was not needed))",
        r"`\1`",
    ),
    (rf"(?<=` or )'({_NAME})'", r"`\1`"),
    (
        rf"`(types|task|validation\.method)` to '?({_NAME}(?<!\.))'?",
        lambda found: f"`{found[1]}` to {_choice(found[2], found[1])}",
    ),
    (
        r"\b(?:(use the) algorithm|(use|method|resampler)|algorithm) "
        r"(?!'auto', or)('[a-z_]+'(?: or '[a-z_]+')*)",
        lambda found: f"{found[1] or found[2] or 'the learner'} {_choices(found[3])}",
    ),
    (
        r"(?<![\w`./])[a-z]+(?:_[a-z]+\d?)+(?![\w`])",
        lambda found: _choice(found[0]) if found[0] in ALGORITHMS | RESAMPLERS else f"`{found[0]}`",
    ),
]

_RULES = [
    (re.compile(f"(?:{pattern})|(?P<quoted>{QUOTED})"), replacement)
    for pattern, replacement in (*_COLUMN_CHOICES, *_UNNAMED_FIELDS, *_REQUESTS, *_LIMITS, *_FIELDS)
]


def reworded(message: str) -> str:
    for pattern, replacement in _RULES:
        message = _replace_outside_quotes(pattern, replacement, message)
    return message


def _replace_outside_quotes(
    pattern: re.Pattern[str], replacement: str | Callable[[re.Match[str]], str], text: str
) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["quoted"]:
            return found[0]
        return found.expand(replacement) if isinstance(replacement, str) else replacement(found)

    return pattern.sub(replace, text)


def _choice(value: str, field: str = "") -> str:
    """A value under the label that its dropdown gives it."""
    titles = {"types": vocabulary.TYPES, "task": vocabulary.TASKS}.get(field, {})
    return f"“{titles.get(value) or vocabulary.title(value)}”"


def _choices(quoted: str) -> str:
    return " or ".join(map(_choice, re.findall(r"'(\w+)'", quoted)))
