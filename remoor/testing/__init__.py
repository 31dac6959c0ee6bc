"""Tools for testing your agents and your policy without waiting for real timeouts.

`Supervisor`, in `_supervisor`, is the real supervisor with two additions: its policy runs on a
clock that the test advances, and it can drop connections and crash agents on demand. `_clock` has
that clock. The pytest fixture `remoor_supervisor` is in `remoor._pytest_plugin`, apart from this
package, because pytest loads it in every project where remoor is installed. See docs/testing.md.
"""

from remoor.testing._supervisor import Supervisor

__all__ = ["Supervisor"]
