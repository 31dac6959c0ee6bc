"""A hosted program's mode and options, which must be the same in each of its processes.

Most programs start every process in their default mode, and a mode decides what a program may do
without asking. So each change, whether the user chose it or the program reported it, is kept as
the request that would make it again. A new process gets those requests in their order, and gets no
prompt until it has accepted them.

The requests are in the session's report, as `acp_choices`, and not in its state: editing an earlier
turn takes the state back, and would bring back a permission that the user has since taken away.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError

from remoor import RemoorError
from remoor.acp._content import field
from remoor.acp._lines import Json
from remoor.acp._program import NotFound

Send = Callable[[Json], Awaitable[Json]]

_MODE = "session/set_mode "
_GRANT_NOTHING = ("model", "model_config", "speed", "thought_level")
"""The categories of options that a program may do without, such as a model that was retired."""


class Settings:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._current: Json = {}
        """The program's `modes` and `configOptions`, which the report has as `acp`."""
        self._choices: dict[str, Json] = {}
        self._unanswered: Json | None = None
        self._restored = False
        self._at_opening: dict[str, Json] = {}
        """The settings with which this process began, until any of them may have changed."""
        self._notices: list[str] = []

    def recall(self, report: Json) -> None:
        """Take up what the session's last agent reported."""
        self._current = report["acp"] if isinstance(report.get("acp"), dict) else {}
        if "acp_choices" in report:
            setters = report["acp_choices"]
        else:  # The release kept the user's choices in the state, and the program's only here.
            chosen = self._session.state.get("acp_choices", {}) if "acp" in report else {}
            setters = [*chosen.values(), *(_setters(self._current).values() if chosen else ())]
        for setter in setters:
            self._keep(setter)

    def process_started(self) -> None:
        self._restored = False

    async def opened(self, reply: Json) -> None:
        """Take the settings from the reply that opened the conversation. A load may have none."""
        given = {name: reply[name] for name in ("modes", "configOptions") if reply.get(name)}
        self._current = given if "sessionId" in reply else self._current | given
        self._at_opening = _setters(given)
        await self._publish()

    async def restore(self, send: Send) -> None:
        """Bring the program to the last settings. Raises `RequestError` if it refuses one."""
        if self._restored:
            return
        for name, setter in list(self._choices.items()):
            try:
                self._apply(setter, await send(setter))
            except RequestError as exc:
                if field(self._option(name), "category") in _GRANT_NOTHING:
                    del self._choices[name]
                    self._notices.append(str(exc))
                elif self._at_opening.get(name) != setter:
                    what = setter["params"].get("configId", "mode")
                    kind = NotFound if isinstance(exc, NotFound) else RequestError
                    raise kind(exc.code, f"{exc}; choose the {what} again to go on") from None
        self._restored = True
        await self._publish()

    async def choose(self, setter: Json, send: Send) -> Json:
        """Make a user's change. It is stored first, so that a crash or a cancel cannot lose it."""
        setter = self._unanswered = {"method": setter["method"], "params": setter["params"]}
        try:
            await self._publish()
            reply = await send(setter)
        except RequestError:
            raise
        except BaseException:
            self._keep(setter)
            self._restored = False
            raise
        else:
            self._keep(setter)
            self._keep_changes({"configOptions": reply.get("configOptions")}, also=_name(setter))
            self._apply(setter, reply)
            if not self._restored:  # A setting that is no longer offered cannot be chosen again.
                offered = {*_setters(self._current), _name(setter)}
                self._choices = {n: kept for n, kept in self._choices.items() if n in offered}
            return reply
        finally:
            self._unanswered = None
            await self._publish()

    async def observe(self, update: Json) -> None:
        """Note a change that the program reports. Until `restore` is done, it reports only its
        defaults or its history, and those must not replace the choices."""
        match update:
            case {"sessionUpdate": "current_mode_update", "currentModeId": str(mode)}:
                setter = {"method": "session/set_mode", "params": {"modeId": mode}}
                if self._restored:
                    self._keep(setter)
                self._apply(setter, {})
            case {"sessionUpdate": "config_option_update", "configOptions": list(options)}:
                if self._restored:
                    self._keep_changes(update)
                self._current["configOptions"] = options
            case _:
                return
        await self._publish()

    def update_for(self, setter: Json) -> Json:
        """Return the update that tells the session's readers of a change that has been made."""
        if _name(setter) == _MODE:
            mode = field(self._current, "modes", "currentModeId") or setter["params"].get("modeId")
            return {"sessionUpdate": "current_mode_update", "currentModeId": mode}
        options = self._current.get("configOptions", [])
        return {"sessionUpdate": "config_option_update", "configOptions": options}

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    def _keep(self, setter: Json) -> None:
        # The newest goes last, because one setting can change another.
        self._choices.pop(_name(setter), None)
        self._choices[_name(setter)] = setter

    def _keep_changes(self, new: Json, also: str = "") -> None:
        """Keep the options that differ. One that mirrors the mode may have changed unannounced, so
        it is always kept, unless the program has yet to get the user's own choice of mode."""
        before = _setters(self._current)
        for name, setter in _setters(new).items():
            is_mode = field(self._option(name), "category") == "mode"
            if name == also or (self._restored and (is_mode or before.get(name) != setter)):
                self._keep(setter)

    def _apply(self, setter: Json, reply: Json) -> None:
        if self._at_opening.get(_name(setter)) != setter:
            self._at_opening = {}
        if _name(setter) == _MODE and isinstance(self._current.get("modes"), dict):
            self._current["modes"]["currentModeId"] = setter["params"].get("modeId")
        if isinstance(reply.get("configOptions"), list):
            self._current["configOptions"] = reply["configOptions"]

    def _option(self, name: str) -> Json | None:
        return next((o for o in _options(self._current) if _name(_setter_of(o)) == name), None)

    async def _publish(self) -> None:
        choices = [*self._choices.values(), *filter(None, [self._unanswered])]
        try:
            await self._session.report(acp=self._current, acp_choices=choices)
        except RemoorError as exc:
            if exc.code != "too_large":
                raise
            await self._session.report(acp={}, acp_choices=choices)


def _name(setter: Json) -> str:
    return f"{setter['method']} {setter['params'].get('configId', '')}"


def _options(settings: Json) -> list[Json]:
    options = settings.get("configOptions")
    listed = options if isinstance(options, list) else []
    return [option for option in listed if isinstance(field(option, "currentValue"), str | bool)]


def _setter_of(option: Json) -> Json:
    params = {"configId": option.get("id"), "value": option["currentValue"]}
    kind = {"type": "boolean"} if isinstance(params["value"], bool) else {}
    return {"method": "session/set_config_option", "params": params | kind}


def _setters(settings: Json) -> dict[str, Json]:
    """Return the requests that would bring a program to these settings, by name."""
    setters = [_setter_of(option) for option in _options(settings)]
    if isinstance(mode := field(settings, "modes", "currentModeId"), str):
        setters.append({"method": "session/set_mode", "params": {"modeId": mode}})
    return {_name(setter): setter for setter in setters}
