"""generate() on every causal language model of transformers that builds from a tiny config, with --model-classes."""

import warnings

import pytest
import torch

import fusejit.torch

from support.model_classes import causal_class_names, parametrize_by_class, tiny_model

PROMPT, ANSWER = 6, 7


def pytest_generate_tests(metafunc):
    parametrize_by_class(metafunc, causal_class_names)


def test_a_model_gives_the_logits_of_transformers_loop(name, inductor_device, any_vocabulary):
    """A model that is left to that loop is reported as an expected failure, with the warning's reason."""
    if (found := tiny_model(name, inductor_device)) is None:
        pytest.skip("no tiny config was found for it")
    model, tokens = found[0], torch.randint(2, 30, (2, PROMPT), device=inductor_device)
    mask = torch.ones_like(tokens)
    mask[0, :2] = 0
    settings = {"attention_mask": mask, "do_sample": False, "min_new_tokens": ANSWER, "max_new_tokens": ANSWER}
    try:
        want = model.generate(tokens, **settings, return_dict_in_generate=True, output_logits=True)
    except Exception as error:
        pytest.skip(f"transformers raises {type(error).__name__}")
    with warnings.catch_warnings(record=True) as caught, fusejit.torch.fusion_report() as report:
        warnings.simplefilter("always")
        got = fusejit.torch.generate(model, tokens, **settings, return_dict_in_generate=True, output_logits=True)
        torch.testing.assert_close(got.logits, want.logits, atol=1e-3, rtol=1e-3)
        assert torch.equal(fusejit.torch.generate(model, tokens, **settings), want.sequences)
    print(report)
    reasons = [str(each.message) for each in caught if "fusejit" in str(each.message)]
    assert all(reason.startswith("fusejit.torch.generate") for reason in reasons), reasons
    if reasons:
        pytest.xfail(reasons[0].partition("since ")[2])
