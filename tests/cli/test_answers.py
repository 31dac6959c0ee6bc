"""What a typed line answers."""

import pytest

from remoor import RemoorError
from remoor._cli.answers import parse_answer, question_text

CALL = {"type": "tool_call", "id": "1", "name": "pay", "input": {"cents": 5}}
APPROVALS = [{"value": "Pay?", "choices": [True, False]}, {"value": CALL}]


@pytest.mark.parametrize("question", APPROVALS)
def test_only_a_yes_approves(question):
    for line in ("no", "No", " NO ", "n", "false", "False"):
        assert parse_answer(line, question) is False
    for line in ("yes", "Y", "true"):
        assert parse_answer(line, question) is True
    for line in ("nope", "yes but", "1", '"no"', "null"):
        with pytest.raises(RemoorError, match="not one of the choices: yes / no"):
            parse_answer(line, question)


@pytest.mark.parametrize(
    ("line", "answer"), [("a", "a"), ("A", "A"), ("RED", "red"), ("1", 1), ('{"n":2}', {"n": 2})]
)
def test_the_choice_that_is_spelled_exactly_so_wins(line, answer):
    assert parse_answer(line, {"value": "?", "choices": ["a", "A", "red", 1, {"n": 2}]}) == answer


def test_a_bare_no_is_not_sent_as_text_that_might_count_as_a_yes():
    question = {"value": "Pay?"}
    for line in ("no", "N", "False"):
        with pytest.raises(RemoorError, match="give false"):
            parse_answer(line, question)
    assert [parse_answer(line, question) for line in ("false", '"no"')] == [False, "no"]
    assert parse_answer("no", question, scripted=True) == "no"
    assert parse_answer("no", {"value": {"toolCall": {}, "options": []}}) == "no"


def test_an_approval_names_its_tool_and_its_input():
    assert question_text({"value": CALL}) == 'question: allow pay({"cents": 5})? [yes / no]'
