"""Numba freezes constants into a kernel, and does not notice when another file's change."""

import numba

from woodlot.runtime import jit


def test_a_changed_constant_beside_a_kernel_gets_a_new_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    folders = []
    for group in (4, 8, 4):
        (tmp_path / "state.py").write_text(f"GROUP = {group}\n")
        folders.append(jit._cache_folder.__wrapped__(tmp_path))
    assert folders[0] == folders[2] != folders[1]
    assert folders[0].parent == tmp_path / "cache"
