import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remoor._link.curve import check_key, keygen, public_key
from remoor.protocol.address import Address, parse
from remoor.protocol.errors import RemoorError


@pytest.mark.parametrize(
    ("text", "address", "loopback"),
    [
        ("ipc:///run/a b/é", Address("ipc", path="/run/a b/é"), True),
        ("tcp://127.0.0.2:0", Address("tcp", "127.0.0.2", 0), True),
        ("tcp://localhost:1", Address("tcp", "localhost", 1), True),
        ("tcp://[::1]:65535", Address("tcp", "::1", 65535), True),
        ("tcp://0.0.0.0:1", Address("tcp", "0.0.0.0", 1), False),
        ("http://localhost.example:80", Address("http", "localhost.example", 80), False),
        ("ws://127.0.0.1.example:80", Address("ws", "127.0.0.1.example", 80), False),
        ("wss://a.example:8/v1/ws", Address("wss", "a.example", 8, "/v1/ws"), False),
    ],
)
def test_an_address_is_taken_apart_and_given_back(text, address, loopback):
    assert parse(text) == address
    assert (str(address), address.loopback) == (text, loopback)


def test_web_addresses_have_default_ports():
    assert [parse(f"{scheme}://h/").port for scheme in ("http", "ws", "wss")] == [80, 80, 443]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/run/socket", "must start with"),
        ("udp://host:1", "must start with"),
        ("ipc://", "absolute"),
        ("ipc://@abstract", "absolute"),
        ("ipc:///run/", "not a folder"),
        ("ipc:///" + "é" * 54, "this has 109"),
        ("ipc:///a\0b", "cannot be printed"),
        ("tcp://host", "needs a port"),
        ("tcp://:1", "no host"),
        ("tcp://*:1", "0.0.0.0"),
        ("tcp://a;b:1", "neither a name"),
        ("tcp://a..b:1", "neither a name"),
        ("tcp://host:65536", "0 to 65535"),
        ("tcp://host:http", "0 to 65535"),
        ("tcp://host:1/path", "no path"),
        ("tcp://[::1:1", "IPv6"),
        ("ws://me:hunter2@host", "a user"),
        ("ws://host/?token=hunter2", "a query"),
        (7400, "not int"),
    ],
)
def test_a_bad_address_names_its_fault_and_shows_no_secret(text, cause):
    with pytest.raises(RemoorError, match=cause) as caught:
        parse(text)
    assert caught.value.code == "invalid"
    assert "hunter2" not in str(caught.value)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["ipc://", "tcp://", "ws://"]), st.text("ab1.:/[]%-é\n\ud800", max_size=12))
def test_any_text_is_refused_or_survives_a_round_trip(scheme, rest):
    try:
        address = parse(scheme + rest)
    except RemoorError as exc:
        assert exc.code == "invalid" and exc.message.isprintable()
    else:
        assert parse(str(address)) == address


def test_keygen_gives_a_fresh_pair_with_the_public_key_first():
    public, secret = keygen()
    assert public_key(secret) == public
    assert keygen()[1] != secret


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("a" * 39, "39 characters"),
        ("~" * 40, "not Z85"),
        ("é" * 40, "not Z85"),
        ("#" * 40, "not Z85"),
        (b"a" * 40, "bytes"),
    ],
)
def test_a_bad_key_is_refused_without_being_shown(key, cause):
    with pytest.raises(RemoorError, match=f"invalid: secret_key .*{cause}") as caught:
        check_key(key, "secret_key")
    assert str(key[:10]) not in str(caught.value)
