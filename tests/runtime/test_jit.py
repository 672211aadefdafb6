"""The kernel cache, and Numba's debugging modes.

Numba freezes helpers and constants into a kernel, and does not notice when another file changes
them. A stale kernel would give wrong results silently.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import woodlot
from tests.tables import mixed_table
from woodlot.runtime import jit
from woodlot.trees.simd import add_pair

PACKAGE = Path(woodlot.__file__).parent


def test_a_changed_constant_beside_a_kernel_gets_a_new_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    folders = []
    for group in (4, 8, 4):
        (tmp_path / "state.py").write_text(f"GROUP = {group}\n")
        folders.append(jit._cache_folder.__wrapped__(tmp_path))
    assert folders[0] == folders[2] != folders[1]
    assert folders[0].parent == tmp_path / "cache"


def test_bounds_checked_kernels_get_their_own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    folders = set()
    for checks in (0, 1):
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", checks)
        folders.add(jit._cache_folder.__wrapped__(tmp_path))
    assert len(folders) == 2


def files_that_kernels_use(path):
    """The files that define the imported names in a module's compiled functions."""
    nodes, origins = list(ast.walk(ast.parse(path.read_text()))), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("woodlot"):
            module = PACKAGE.parent.joinpath(*node.module.split("."))
            for name in node.names:
                files = (
                    module.with_suffix(".py"),
                    module / f"{name.name}.py",
                    module / "__init__.py",
                )
                origins[name.asname or name.name] = next(file for file in files if file.is_file())
    for node in nodes:
        decorators = [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])]
        if any(decorator.startswith(("kernel", "inline")) for decorator in decorators):
            names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
            yield from (origins[name] for name in names & origins.keys())


def test_a_cache_is_named_after_every_file_that_its_kernels_use():
    used = {path: set(files_that_kernels_use(path)) for path in PACKAGE.rglob("*.py")}
    assert PACKAGE / "trees/simd.py" in used[PACKAGE / "trees/cart/criteria.py"]
    for path, files in used.items():
        files.discard(PACKAGE / "base/arrays.py")  # Kernels take only annotations from it.
        assert not files or files <= jit._kernel_sources(path.parent), path


def run_in_new_process(function, **environment):
    program = f"from tests.runtime.test_jit import *; {function.__name__}()"
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def run_smote():
    X = np.random.default_rng(0).normal(size=(30, 2))
    assert len(woodlot.SMOTE().fit_resample(X, np.arange(30) < 10)[0]) == 40


def test_the_library_loads_and_runs_plain_kernels_without_the_jit():
    run_in_new_process(run_smote, NUMBA_DISABLE_JIT="1")


def run_kernels_with_bounds_checks():
    for function in (lambda array: array[2], lambda array: add_pair(array, 1, 0.0, 0.0)):
        with pytest.raises(IndexError):
            numba.njit(**jit._OPTIONS)(function)(np.zeros(2))

    for task, kind in [("regression", "Regressor"), ("multiclass", "Classifier")]:
        frame, y = mixed_table(task, 1100, n_shops=300)
        for name, params in [
            ("RandomForest", {"max_features": None, "max_bins": None}),
            ("RandomForest", {"max_leaf_nodes": 20, "min_samples_leaf": 3, "ccp_alpha": 1e-4}),
            ("ExtraTrees", {}),
            ("ExtremeBoosting", {"subsample": 0.95, "gamma": 0.1}),
        ]:
            learner = getattr(woodlot, name + kind)(n_estimators=2, random_state=0, **params)
            learner.fit(frame, y).predict(frame)
            learner.predict(frame[:3])
    woodlot.SMOTEENN().fit_resample(frame, y)

    # Two classes have packed counts, and from 10,000 rows packed gradients.
    frame, y = mixed_table("binary", 1100, n_shops=300)
    for learner in (woodlot.RandomForestClassifier, woodlot.ExtraTreesClassifier):
        learner(2, random_state=0).fit(frame, y)
    X = np.random.default_rng(0).normal(size=(17_000, 27))
    woodlot.ExtremeBoostingClassifier(n_estimators=1, max_depth=3, n_jobs=1).fit(X, X[:, 0] > 0)


@pytest.mark.slow
def test_kernels_stay_within_their_arrays(tmp_path):
    # Without optimisation the kernels compile faster, so they get a throwaway cache.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    run_in_new_process(run_kernels_with_bounds_checks, **settings)
