"""The checker finds exactly what is planted in a history."""

import math

import pytest

from fault.checker import Stall, check
from fault.run import failures, table


def verdict(*events):
    head = [
        {"event": "start", "version": 1, "members": ["m1", "m2"], "time": 0},
        {"event": "queue", "queue": "shared", "members": ["m1", "m2"]},
        {"event": "queue", "queue": "lone", "members": ["m2"]},
        {"event": "queue", "queue": "other", "members": ["m2"]},
    ]
    return check([*head, *events])


def sent(*numbers, reply="confirm", member="m1", channel=1):
    for number in numbers:
        fields = {"member": member, "publisher": f"p-{member}", "number": number}
        yield {"event": "publish", "channel": channel, **fields}
        if reply:
            yield {"event": reply, **fields}


def got(*numbers, queue="lone", redelivered=False, member="m1", time=0):
    for number in numbers:
        fields = {"publisher": f"p-{member}", "number": number, "queue": queue, "redelivered": redelivered}
        yield {"event": "deliver", "member": "m2", "time": time, **fields}


def at(time, event, *members):
    return {"event": event, "time": time, "members": list(members)}


def test_a_clean_history_passes():
    found = verdict(*sent(1, 2), *got(1, 2))
    assert (found.published, found.confirmed, found.lost, found.duplicated, found.reordered) == (2, 2, [], [], [])
    assert failures(found, math.inf) == []


def test_only_a_confirmed_message_can_be_lost():
    found = verdict(*sent(1, 2), *sent(3, reply="nack"), *sent(4, reply=None), *sent(2, member="m2"), *got(1, 2))
    assert (found.confirmed, found.nacked, found.lost) == (3, 1, [("p-m2", 2)])
    assert failures(found, math.inf) == ["confirmed messages were lost: 1"]
    assert "p-m2 2" in table(found)


def test_a_delivery_may_come_before_its_confirm():
    publish, confirm = sent(1)
    assert verdict(publish, *got(1), confirm).lost == []


def test_a_flagged_repeat_is_counted_but_passes_whichever_copy_is_read_first():
    found = verdict(*sent(1, 2), *got(1), *got(1, 1, 2, redelivered=True), *got(2))
    assert (found.duplicated, found.unflagged) == ([("p-m1", 1), ("p-m1", 2)], [])
    assert failures(found, math.inf) == []


def test_a_second_unflagged_delivery_fails_even_if_the_publish_was_never_confirmed():
    found = verdict(*sent(1, reply=None), *got(1), *got(1, redelivered=True), *got(1))
    assert (found.unflagged, found.reordered) == ([("p-m1", 1)], [])
    assert failures(found, math.inf) == ["messages were repeated without the redelivered flag: 1"]


def test_each_message_that_a_later_one_overtook_is_reordered():
    assert verdict(*sent(1, 2, 3, 4), *got(3, 1, 2, 4)).reordered == [("p-m1", 1), ("p-m1", 2)]


@pytest.mark.parametrize(
    "events",
    [
        [*sent(1, 2), *got(2, 1, queue="shared")],
        [*sent(1, 2), *got(2), *got(1, queue="other")],
        [*sent(1), *sent(2, channel=2), *got(2, 1)],
        [*sent(2), *sent(1, member="m2"), *got(2), *got(1, member="m2")],
        [*sent(1, 2), *got(2), *got(1, redelivered=True)],
    ],
    ids=["competing consumers", "two queues", "two channels", "two publishers", "a redelivery"],
)
def test_order_is_not_judged_where_none_is_promised(events):
    assert verdict(*events).reordered == []


def read(consumer, *places):
    for number, offset in places:
        yield next(got(number, queue="shared")) | {"consumer": consumer, "offset": offset}


def test_every_reader_of_a_stream_may_have_every_message():
    found = verdict(*sent(1, 2), *read("a", (1, 0), (2, 1)), *read("b", (1, 0), (2, 1)))
    assert (found.duplicated, failures(found, math.inf)) == ([], [])


@pytest.mark.parametrize(
    "events",
    [
        [*read("a", (1, 0), (2, 1), (2, 2))],
        [*read("a", (1, 0)), *read("b", (2, 0))],
        [*read("a", (1, 0), (2, 2))],
        [*read("a", (1, 0), (2, 1), (2, 1))],
    ],
    ids=["stored twice", "replicas differ", "a gap", "read twice"],
)
def test_a_message_of_a_stream_has_one_place(events):
    found = verdict(*sent(1, 2), *events)
    assert found.misplaced == [("p-m1", 2)]
    assert failures(found, math.inf) == ["messages of a stream were at the wrong offset: 1"]


def both_paths(time):
    return [*got(1, time=time), *got(1, time=time, member="m2")]


LOAD = [*sent(1), *sent(1, member="m2"), at(10, "load")]


def test_a_stall_is_the_longest_gap_on_one_path_whatever_the_others_carry():
    found = verdict(*LOAD, *both_paths(11), *got(1, time=13, member="m2"), *both_paths(15), at(16, "drain"))
    assert found.stall == Stall(4, ("m1", "m2"), 11)
    assert "the longest stall is over 3 s" in failures(found, 3)


def test_a_path_is_excused_only_while_a_fault_touches_one_of_its_ends():
    during = [event for time in range(11, 21) for event in got(1, time=time, member="m2")]
    events = [*LOAD, at(11, "fault", "m1"), *during, at(20, "recovered"), *got(1, time=21, member="m2")]
    assert verdict(*events, *both_paths(22), at(22, "drain")).stall == Stall(2, ("m1", "m2"), 20)


def test_a_path_that_never_resumes_stalls_until_the_drain():
    found = verdict(*LOAD, at(11, "fault", "m1"), at(20, "recovered"), at(25, "drain"), *both_paths(99))
    assert found.stall == Stall(15, ("m2", "m2"), 10)


@pytest.mark.parametrize("events", [[], [{"event": "start", "version": 2}], [{"event": "publish"}]])
def test_a_history_of_another_version_is_refused(events):
    with pytest.raises(ValueError, match="version 1"):
        check(events)
