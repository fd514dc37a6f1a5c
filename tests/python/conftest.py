import attnkit
import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def attention_calls(monkeypatch):
    """The arguments of every call that reaches the native attention."""
    calls, attention = [], attnkit._native.attention_like_q

    def recording(q, k, v, **options):
        calls.append((q, k, v, options))
        return attention(q, k, v, **options)

    monkeypatch.setattr(attnkit._native, "attention_like_q", recording)
    return calls
