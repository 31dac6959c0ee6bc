"""systemd's readiness protocol: one datagram a message. See sd_notify(3)."""

import os
import socket

SEND_SECONDS = 5


class Notifier:
    """Tells systemd how the supervisor is doing. Outside systemd it does nothing.

    It removes systemd's variables from the environment. Otherwise an agent's subprocess could
    inherit them, and report its own state as the service's.
    """

    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._predecessor = os.environ.pop("MAINPID", "")
        self._is_main = False

    def taking_over(self) -> None:
        """Become the main process, at the last moment before the old one may exit.

        Any later, systemd would stop the service at that exit. Any earlier, it would do so if this
        process died while it started, although the old one is still serving.
        """
        self._is_main = True
        self._send(f"MAINPID={os.getpid()}")

    def could_not_take_over(self) -> None:
        if self._is_main and self._predecessor:
            self._send(f"MAINPID={self._predecessor}")

    def ready(self) -> None:
        self._send(f"READY=1\nMAINPID={os.getpid()}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def _send(self, message: str) -> None:
        if not self._address:
            return
        address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(SEND_SECONDS)
                sender.sendto(message.encode(), address)
        except OSError as error:
            from remoor._log import log

            log.warning("could not notify systemd", error=str(error))
