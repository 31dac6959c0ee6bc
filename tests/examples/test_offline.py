from tests.examples.run import run_example


def test_the_pydantic_ai_agent_asks_before_its_tool_and_keeps_its_history(tmp_path):
    assert run_example("pydantic_ai_agent.py", folder=tmp_path) == [
        "> Book me a table.",
        "Book a table for tonight? yes",
        '{"book_table":"booked"}',
        "(4 messages so far)",
        "> What did you do?",
        '{"book_table":"booked"}',
        "(6 messages so far)",
    ]


def test_the_threaded_runtime_streams_is_cancelled_and_asks(tmp_path):
    assert run_example("threaded_runtime.py", folder=tmp_path) == [
        "watch: step 1",
        "watch: cancelled",
        "report: step 1",
        "report: step 2",
        "report: step 3",
        "Publish the report? yes",
        "report: published",
    ]
