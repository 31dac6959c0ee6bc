import os

import pytest

from tests.examples.run import run_example


@pytest.mark.skipif(
    not os.environ.get("TEST_SMALL_MODEL"),
    reason="needs torch, transformers and a download: set TEST_SMALL_MODEL=1",
)
@pytest.mark.timeout(900)
def test_the_small_model_answers_and_remembers_the_conversation(tmp_path):
    first, second = "What is the capital of France?", "And of Italy?"
    lines = run_example("small_model.py", first, second, folder=tmp_path, timeout=840)
    answer, _, follow_up = "\n".join(lines[1:]).partition(f"> {second}")
    assert "Paris" in answer
    assert "Rome" in follow_up  # Without the history, the model only repeats the question.
