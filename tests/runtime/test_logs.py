import json
import logging
import re
import sys

from qcluster.runtime.logs import JsonFormatter, LineFormatter


def line(text):
    return LineFormatter().format(logging.makeLogRecord({"levelname": "INFO", "msg": "queue %s", "args": (text,)}))


def test_a_line_has_the_time_the_level_and_the_text():
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} INFO +queue café", line("café"))


def test_a_name_cannot_forge_a_line_or_steer_the_terminal():
    assert line("a\nb\x1b[2J\u202e\udc80é").endswith(r"queue a\nb\x1b[2J\u202e\udc80é")


def test_json_is_one_ascii_line_in_which_a_name_stays_text():
    name = 'a"}\n{"level": "error\x1b[2J\u2028é%s'
    try:
        raise ValueError(name)
    except ValueError:
        fields = {"levelname": "INFO", "name": "q", "msg": "%s", "args": (name + "\udc80",), "created": 1.5}
        text = JsonFormatter().format(logging.makeLogRecord(fields | {"exc_info": sys.exc_info()}))
    assert text.isascii() and text.isprintable()
    entry = json.loads(text)
    assert entry.pop("exception").endswith(name)
    time = "1970-01-01T00:00:01.500+00:00"
    assert entry == {"time": time, "level": "info", "logger": "q", "message": name + r"\udc80"}
