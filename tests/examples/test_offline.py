from tests.examples.run import run_example


def test_the_pydantic_ai_agents_tool_is_approved_after_a_restart(tmp_path):
    assert run_example("pydantic_ai_agent.py", folder=tmp_path) == [
        "> Book me a table.",
        "(the supervisor stops while book_table awaits approval)",
        "[calling book_table]",
        "[booked]",
        '{"book_table":"booked"}',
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
        "[('watch', 'cancelled'), ('report', 'completed')]",
    ]
