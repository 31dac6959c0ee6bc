import pytest

from tests.examples.run import run_example

pytestmark = pytest.mark.long


def test_customers_stay_apart_and_a_manager_approves_from_the_inbox_after_a_restart(tmp_path):
    assert run_example("support_assistant.py", folder=tmp_path) == [
        "to ann: You paid 40. I am asking a manager.",
        "ann approves their own refund: forbidden",
        "to bob: You paid 4000. I am asking a manager.",
        "bob approves their own refund: forbidden",
        "bob's chats: ['bob/refunds']",
        "bob looks for ann's chat: not_found",
        "(the supervisor restarts)",
        "in the inbox: {'customer': 'ann', 'item': 'kettle', 'amount': 40}",
        "in the inbox: {'customer': 'bob', 'item': 'piano', 'amount': 4000}",
        "to ann: Your refund of 40 was approved by manager.",
        "to bob: Your refund was declined by manager.",
    ]
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.db*") if file.is_file())
    assert b"kettle" in stored and b"shop-token" not in stored
