import logging
import re

from qcluster.runtime.logs import LineFormatter


def line(text):
    return LineFormatter().format(logging.makeLogRecord({"levelname": "INFO", "msg": "queue %s", "args": (text,)}))


def test_a_line_has_the_time_the_level_and_the_text():
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} INFO +queue café", line("café"))


def test_a_name_cannot_forge_a_line_or_steer_the_terminal():
    assert line("a\nb\x1b[2J\u202e\udc80é").endswith(r"queue a\nb\x1b[2J\u202e\udc80é")
