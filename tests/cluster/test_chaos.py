from tests.cluster import chaos


async def test_the_promises_hold_on_three_nodes_under_each_fault(server):
    history, (violations, coverage), logs = await chaos.run(server, 1, chaos.FAULTS, steps=8)
    print(history, *logs, sep="\n\n")
    assert not violations, "\n".join(map(str, violations))
    assert not coverage.shortfall(), coverage
    assert any(fact.kind == "ran" for fact in history.facts)
    assert "lease lost" in "".join(logs)
