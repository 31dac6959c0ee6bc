import dataclasses
import re

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from remoor import Policy, _home
from remoor._cli import config, units
from tests.cli.running import ROOT

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
NUMBERISH = st.text("0123456789.-+e smhdKMiBnver_٣²", max_size=12) | st.text(max_size=12)


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    file = tmp_path_factory.mktemp("config") / "remoor.toml"

    def resolve(toml=b"", variables=(), **flags):
        file.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return config.resolve(str(file), dict(variables), flags)

    resolve.folder = file.parent
    return resolve


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("20", 20), ("20s", 20), ("6h", 21600), ("1.5m", 90), ("300ms", 0.3), ("Never", None)],
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1e3", "1h30", "1,5", "1.2.3", "5 years"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="such as"):
        units.parse_duration(text)


def test_sizes():
    sizes = [units.parse_size(text) for text in ("4096", "4MiB", "4 MB", "4m", "1.5kib", "never")]
    assert sizes == [4096, 4 * 2**20, 4_000_000, 4 * 2**20, 1536, None]


@quick
@given(st.integers(0, 999), st.integers(0, 99), st.integers(0, 99), st.integers(0, 99))
def test_the_parts_of_a_duration_add_up(days, hours, minutes, seconds):
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    assert units.parse_duration(f"{days}d{hours}h {minutes}m{seconds}s") == total
    assert total * 0.95 <= units.parse_duration(units.show_duration(total)) <= total


@quick
@given(st.integers(0, 2**50) | st.integers(0, 50).map(lambda power: 2**power))
def test_a_shown_size_reads_back(size):
    assert units.parse_size(units.show_size(size)) == size


@quick
@given(st.sampled_from(config.LIMITS), NUMBERISH)
def test_any_flag_value_gives_a_policy_or_names_the_setting(limit, text):
    try:
        policy = config.policy(config.resolve(None, {}, {limit.name: text}))
    except click.UsageError as error:
        assert limit.flag in error.message or limit.name in error.message
    else:
        value = getattr(policy, limit.name)
        assert value is None or 0 <= value < 2**63


@quick
@given(
    st.binary(max_size=40)
    | st.builds(
        "{} = {}".format,
        st.sampled_from([setting.name for setting in config.SETTINGS]),
        NUMBERISH | st.sampled_from(["[]", "[[1]]", "{a=1}", "nan", "true", "1979-05-27", '""']),
    )
)
def test_any_file_is_read_or_refused_by_name(resolve, content):
    try:
        values = resolve(content)
    except click.UsageError as error:
        assert "remoor.toml" in error.message
    else:
        assert values.keys() == {setting.name for setting in config.SETTINGS}


@quick
@given(
    st.sampled_from([limit for limit in config.LIMITS if limit.metavar != "SWITCH"]),
    st.lists(st.none() | st.integers(1, 10**9), min_size=3, max_size=3),
)
def test_flags_override_variables_which_override_the_file(resolve, limit, levels):
    in_file, in_variable, in_flag = levels
    values = resolve(
        f"{limit.name} = {in_file}" if in_file else "",
        {limit.variable: str(in_variable or "")},
        **{limit.name: in_flag and str(in_flag)},
    )
    expected = in_flag or in_variable or in_file or getattr(Policy(), limit.name)
    assert getattr(config.policy(values), limit.name) == expected


def test_never_overrides_a_lower_level_too(resolve):
    assert resolve("grace = 5", grace="never")["grace"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_works(resolve, encoding):
    text = '# café\r\ngrace = "1m"\r\nkill-after = 0.00001\r\nfsync = true\r\n'
    policy = config.policy(resolve(text.encode(encoding)))
    assert policy == Policy(grace=60, kill_after=0.00001, fsync=True)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("grase = 5", "unknown key 'grase'; did you mean 'grace'"),
        ("[policy]\ngrace = 5", "top level"),
        ("grace = 20s", "not valid TOML.*line 1"),
        ("grace = true", "grace must be a duration"),
        ("max_queue = 1.5", "max_queue must be a whole number"),
        ("max_queue = 1\nmax-queue = 2", "set twice"),
        ("agent = 'a:b'\nacp = 'c'", "acp or agent, not both"),
        ("[agents]\nchat = 'a:b'", "unknown key 'agents'; did you mean 'agent'"),
        ("[agent]\nchat = ['a:b']", "agent.chat must be a single value"),
        ("[agent]", "agent is empty"),
        ("token = [['hunter2']]", "token must be a single value$"),
    ],
)
def test_a_mistake_in_the_file_is_explained(resolve, toml, message):
    with pytest.raises(click.UsageError, match=message):
        resolve(toml)


def test_paths_in_the_file_start_from_the_file(resolve):
    values = resolve("store = 'a.db'\ntoken_file = 'tokens'")
    assert values["store"] == str(resolve.folder / "a.db")
    assert values["token_file"] == str(resolve.folder / "tokens")
    for store in ("none", "postgresql://db/remoor"):
        assert resolve(f"store = '{store}'")["store"] == store


def test_a_higher_level_replaces_a_list_and_an_alternative(resolve):
    values = resolve("listen = ['a', 'b']\nagent = 'a:b'", {"REMOOR_LISTEN": "c d"}, acp="x")
    assert (values["listen"], values["agent"], values["acp"]) == (("c", "d"), (), "x")


def test_agents_are_named_in_a_table_a_variable_or_the_arguments(resolve):
    for values in (
        resolve("[agent]\nzoo = 'a:b'\nchat = 'c:d'"),
        resolve("agent = 'x:y'", {"REMOOR_AGENT": "zoo=a:b chat=c:d"}),
        resolve(agent=("zoo=a:b", "chat=c:d")),
    ):
        assert list(config.agents(values).items()) == [("zoo", "a:b"), ("chat", "c:d")]
    assert config.agents(resolve("agent = 'a:b'")) == {"default": "a:b"}
    for entries in (("a:b", "chat=c:d"), ("=a:b",), ("chat=",)):
        with pytest.raises(click.UsageError, match="give each agent a name"):
            config.agents(resolve(agent=entries))
    with pytest.raises(click.UsageError, match="two agents are named 'chat'"):
        config.agents(resolve(agent=("chat=a:b", "chat=c:d")))


def test_a_misspelt_variable_is_noticed():
    variables = {"REMOOR_GRASE": "1", "REMOOR_HOME": "/", "REMOOR_UNRELATED": "1"}
    assert config.misspelt_variables(variables) == {"REMOOR_GRASE": "REMOOR_GRACE"}


def test_the_manual_has_every_setting_and_its_example_loads(resolve):
    manual = (ROOT / "docs/reference/cli.md").read_text()
    limits = {field.name for field in dataclasses.fields(Policy)}
    assert [
        s.name for s in config.SETTINGS if f"`{s.name}`" not in manual and s.name not in limits
    ] == []
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert config.policy(resolve(example)).grace == 60


@pytest.mark.parametrize(
    ("variables", "address", "store"),
    [
        ({}, "ipc:///h/.local/state/remoor/remoor.sock", "/h/.local/state/remoor/remoor.db"),
        (
            {"XDG_RUNTIME_DIR": "/run", "XDG_STATE_HOME": "relative"},
            "ipc:///run/remoor/remoor.sock",
            "/h/.local/state/remoor/remoor.db",
        ),
        ({"XDG_RUNTIME_DIR": "/run", "REMOOR_HOME": "/r"}, "ipc:///r/remoor.sock", "/r/remoor.db"),
        ({"REMOOR_ADDRESS": "ipc:///a", "XDG_STATE_HOME": "/s"}, "ipc:///a", "/s/remoor/remoor.db"),
    ],
)
def test_default_places(monkeypatch, variables, address, store):
    for name in ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "REMOOR_HOME", "REMOOR_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": "/h", **variables}.items():
        monkeypatch.setenv(name, value)
    assert (_home.default_address(), _home.default_store()) == (address, store)


def test_a_token_that_is_commented_out_is_not_read_but_a_key_may_start_with_a_hash(tmp_path):
    (file := tmp_path / "secrets").write_text("# note\n#acme:old\n  #older\nacme:new#1\n")
    assert config.read_secrets(file) == ["acme:new#1"]
    assert config.read_secrets(file, keys=True)[0] == "#acme:old"
