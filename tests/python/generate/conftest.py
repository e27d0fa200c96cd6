import pytest
import torch


@pytest.fixture
def any_vocabulary(inductor_device, monkeypatch):
    """For greedy search. The emulator has sample for one vocabulary, so without a GPU PyTorch's argmax stands in."""
    if inductor_device == "cpu":
        monkeypatch.setattr("fusejit._functions.sample", lambda x, _, y, temperature: torch.argmax(x, -1, out=y))
