"""The API's warm-up of the prediction kernels."""

import gc
from types import SimpleNamespace

from woodlot_service import app


def test_a_failed_warm_up_is_logged_and_enables_garbage_collection(monkeypatch, caplog):
    def fail():
        raise RuntimeError("the cache is damaged")

    monkeypatch.setattr(app, "warm_up_prediction", fail)
    service = SimpleNamespace(warm=False)
    gc.disable()
    try:
        app._warm_up(service, loop=None)
        assert gc.isenabled()
    finally:
        gc.enable()
    assert not service.warm
    assert "the cache is damaged" in caplog.text
