"""A hosted program's own session: creating it, and having each new process take it up again."""

import asyncio
import contextlib
import os
from typing import Any

from acp import RequestError

from remoor.acp._content import field
from remoor.acp._lines import Json
from remoor.acp._program import AUTH_REQUIRED, NotFound, Program

RETRY_SECONDS = (0.2, 1.0)
"""The pauses between one process's attempts to load the conversation."""

LASTING_FAILURES = 3
"""The turn that is the last of this many in a row to fail to load it starts a new conversation."""

OPTIONAL_PARAMS = ("additionalDirectories", "systemPrompt")
"""A client may send these only to a program that has the session capability of the same name."""


class LoadFailed(Exception):
    """The program could not load its conversation, for a reason that may pass."""


class Conversation:
    """`session.state` has the program's id for the conversation as `acp_session`, the key of the
    session that began it as `acp_key`, and the count of failures as `acp_failed_loads`."""

    def __init__(self, session: Any) -> None:
        self.id = ""
        self.loading = False
        self.confirmed = True
        """False after an empty reply to a load, which some programs give for an unknown session."""
        self._session = session
        self._notices: list[str] = []

    def claim(self, has_run_here: bool) -> None:
        """Name this session as the owner of a conversation that was stored without one. A fork
        has the state of its original but not the report, and must leave that conversation alone."""
        if "acp_session" in self._session.state:
            self._session.state.setdefault("acp_key", self._session.key if has_run_here else None)

    @property
    def _stored_id(self) -> str | None:
        state = self._session.state
        return state.get("acp_session") if state.get("acp_key") == self._session.key else None

    async def open(self, program: Program, capabilities: Any, anew: bool) -> Json:
        """Load the conversation or else begin one, and return the program's reply."""
        params, self.confirmed = self._params(capabilities), True
        if self._stored_id and not anew:
            self.id = self._stored_id
            self.loading = True
            try:
                reply = await self._load(program, capabilities, {**params, "sessionId": self.id})
            finally:
                self.loading = False
            if reply is not None:
                self.confirmed = bool(reply)
                self._session.state.pop("acp_failed_loads", None)
                return reply
        reply = await self._request(program, "session/new", params)
        self.id = field(reply, "sessionId")
        if not isinstance(self.id, str):
            raise ChildProcessError("the agent gave no sessionId for session/new")
        return reply

    def raise_unless_lasting(self, failure: LoadFailed) -> None:
        state = self._session.state
        count = state["acp_failed_loads"] = state.get("acp_failed_loads", 0) + 1
        if count < LASTING_FAILURES:
            raise LoadFailed(
                f"{failure}; try again. Failure {LASTING_FAILURES} in a row starts a new"
                f" conversation, and this is failure {count}"
            ) from None

    async def begin_prompt(self) -> list[str]:
        """Save a new conversation's id, in case the turn crashes, and return what the user should
        be told. Saving it sooner would be useless, because programs do not keep empty sessions."""
        state, notices, self._notices = self._session.state, self._notices, []
        if self._stored_id != self.id:
            if "acp_session" in state:
                notices.append("the agent could not load its session, and starts anew")
            state.update(acp_session=self.id, acp_key=self._session.key)
            state.pop("acp_failed_loads", None)
            await self._session.save()
        return notices

    async def delete(self, program: Program, capabilities: Any) -> Json:
        """Have the program erase its own copy, if it can, and stop it."""
        can_delete = field(capabilities, "sessionCapabilities", "delete") is not None
        try:
            if self._stored_id and can_delete:
                with contextlib.suppress(NotFound):
                    await self._request(program, "session/delete", {"sessionId": self._stored_id})
        finally:
            await program.stop()
        return {}

    def _params(self, capabilities: Any) -> Json:
        """Return the config's parameters for `session/new`, as far as the program takes them."""
        config, left_out = self._session.config, []
        params: Json = {"cwd": field(config, "cwd") or os.getcwd(), "mcpServers": []}
        for server in field(config, "mcpServers") or []:
            kind = field(server, "type") or "stdio"
            if kind == "stdio" or field(capabilities, "mcpCapabilities", kind):
                params["mcpServers"].append(server)
            else:
                left_out.append(f"the {kind} MCP server {field(server, 'name')!r}")
        for name in filter(lambda name: field(config, name), OPTIONAL_PARAMS):
            if field(capabilities, "sessionCapabilities", name) is not None:
                params[name] = config[name]
            else:
                left_out.append(name)
        if field(config, "_meta"):
            params["_meta"] = config["_meta"]
        self._notices = [f"the agent cannot use {name}" for name in left_out]
        return params

    async def _load(self, program: Program, capabilities: Any, params: Json) -> Json | None:
        """Return None if the program cannot load conversations, or says that it lacks this one."""
        can_resume = field(capabilities, "sessionCapabilities", "resume") is not None
        methods = ["session/resume"] if can_resume else []
        methods += ["session/load"] if field(capabilities, "loadSession") else []
        for pause in (0, *RETRY_SECONDS):
            await asyncio.sleep(pause)
            for method in list(methods):
                try:
                    return await self._request(program, method, params)
                except NotFound:
                    methods.remove(method)
                except RequestError as exc:
                    if exc.code == AUTH_REQUIRED:
                        raise
                    cause = str(exc)
                except ChildProcessError as exc:
                    raise LoadFailed(str(exc)) from None
            if not methods:
                return None
        raise LoadFailed(cause)

    async def _request(self, program: Program, method: str, params: Json) -> Json:
        """Some programs need a login in each process. Repeat the one that the user last chose."""
        login = field(self._session.config, "authMethod")
        try:
            return await program.request(method, params)
        except RequestError as exc:
            if exc.code != AUTH_REQUIRED or not login:
                raise
        await program.request("authenticate", {"methodId": login})
        return await program.request(method, params)
