"""`Grant`: what a connection may do."""

from dataclasses import dataclass

from remoor.protocol.values import check_text


@dataclass(frozen=True, slots=True)
class Grant:
    """Access to one tenant. `readonly` allows only viewing; `configure` allows setting a config."""

    tenant: str
    readonly: bool = False
    configure: bool = True

    def __post_init__(self) -> None:
        check_text("a tenant", self.tenant)
