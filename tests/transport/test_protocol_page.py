import re
from pathlib import Path

from remoor.protocol import client, link, peer

PAGE = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
ABSTRACT = (link.Message, client.Part, client.Request, client.HandleRequest, client.Reply)


def test_the_page_gives_every_message_with_its_fields_in_order():
    rows = re.findall(r"^\| `([a-z]+)` \| (?:`(.*?)` )?\|", PAGE, re.MULTILINE)
    documented = {tag: re.findall(r"(?:^|, )(\w+)", fields) for tag, fields in rows}
    actual = {}
    for kind in (*vars(link).values(), *vars(client).values(), *vars(peer).values()):
        if isinstance(kind, type) and issubclass(kind, ABSTRACT) and kind not in ABSTRACT:
            shared = 2 * issubclass(kind, client.Request) + issubclass(kind, client.HandleRequest)
            actual[kind.__name__.lower()] = list(kind.__struct_fields__[shared:])
    assert documented == actual


def test_the_page_gives_every_feature():
    table = PAGE.split("| feature | requests and fields |")[1].split("\n\n")[0]
    assert sorted(re.findall(r'^\| `"(\w+)"` \|', table, re.MULTILINE)) == list(client.FEATURES)
