import re

import pika
import pytest
from playwright.sync_api import expect

from tests.console.driver import MARKS

pytestmark = MARKS


def test_a_queue_is_declared_bound_filled_read_purged_and_deleted(console, api, vhost):
    console.visit("queues", "Queues", vhost=vhost)
    console.do("Declare a queue", {"Name": "jobs", "Type": "quorum", "Arguments": '{"x-max-length": 9}'})
    assert api.get("queues", vhost, "jobs")["arguments"] == {"x-queue-type": "quorum", "x-max-length": 9}

    console.visit("exchanges", "Exchanges", vhost=vhost)
    console.do("Declare an exchange", {"Name": "events", "Type": "topic"})
    console.main.get_by_role("link", name="events").click()
    console.do("Bind a destination", {"Destination": "jobs", "Routing key": "eu/1.#"})
    console.button("Publish").click()
    console.submit({"Routing key": "us", "Body": "first", "Headers": '{"id": 9007199254740993}'})
    expect(console.dialog).to_contain_text("No queue took the message")
    console.submit({"Routing key": "eu/1.new"})
    expect(console.dialog).to_contain_text("Published.")
    console.close_dialog()

    console.card("Routes to").get_by_role("link", name="jobs").click()
    console.button("Peek").click()
    expect(console.dialog.locator("pre")).to_have_text(["first"])
    expect(console.dialog).to_contain_text("id: 9007199254740993")
    console.close_dialog()
    assert api.get("queues", vhost, "jobs")["messages"] == 1

    console.do("Unbind")
    assert api.get("exchanges", vhost, "events", "bindings", "source") == []
    console.button("Delete").click()
    console.submit({"Only if it is empty": True})
    reason = api.call("DELETE", "queues", vhost, "jobs", params={"if-empty": "true"}).json()["reason"]
    expect(console.dialog.get_by_role("alert")).to_have_text(reason)
    console.close_dialog()
    console.do("Purge")
    assert api.get("queues", vhost, "jobs")["messages"] == 0
    console.do("Delete")
    console.await_title("Queues")
    assert api.get("queues", vhost) == []


def test_a_queue_shows_its_depth_by_member_and_a_consumer_whose_connection_can_be_closed(console, cluster, queue):
    for member, depth in ((0, 3), (2, 1)):
        channel = cluster.channel(member)
        for _ in range(depth):
            channel.basic_publish("", queue, b"")
    console.visit("queue", queue, vhost="/", name=queue)
    expect(console.rows("Depth by member")).to_have_text([re.compile(rf"^{row}$") for row in ("a 3", "b 0", "c 1")])
    expect(console.card("Queued messages")).to_contain_text("Ready 4")

    channel.basic_consume(queue, lambda *delivery: None, consumer_tag="worker")
    expect(console.card("Queued messages")).to_contain_text("Unacked 4")
    expect(console.card("Queued messages").locator(".line").first).to_have_attribute(
        "d", re.compile(r"100\.00h0.*L100")
    )
    console.rows("Consumers").filter(has_text="worker").get_by_role("link").click()
    console.do("Close", {"Reason": "café closed"})
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="café closed"):
        channel.start_consuming()


def test_a_long_list_is_paged_and_filtered_and_a_refresh_keeps_typing_and_focus(console, api, vhost):
    api.ok("POST", "definitions", vhost, json={"queues": [{"name": f"q{n:02}", "durable": True} for n in range(60)]})
    console.visit("queues", "Queues", vhost=vhost)
    links = console.rows().get_by_role("link")
    expect(links).to_have_count(50)
    console.button("Next").click()
    expect(links).to_have_text([f"q{n}" for n in range(50, 60)])
    console.button("Name").click()
    expect(links.first).to_have_text("q00")
    console.button("Name").click()
    expect(links.first).to_have_text("q59")

    box = console.main.get_by_role("searchbox")
    box.press_sequentially("q1")
    expect(links).to_have_count(10)
    console.page.keyboard.type("7")
    expect(links).to_have_text(["q17"])
    expect(box).to_be_focused()

    console.button("Declare a queue").click()
    console.page.keyboard.type("half")
    api.put("queues", vhost, "q17b", durable=True)
    expect(console.page.locator("tbody a")).to_have_text(["q17b", "q17"])
    console.page.keyboard.type("way")
    expect(console.field("Name")).to_have_value("halfway")
    console.close_dialog()
    expect(console.button("Declare a queue")).to_be_focused()

    console.visit("queues", "Queues", vhost=vhost, page=7)
    expect(console.main).to_contain_text(re.compile(r"51.61 of 61"))
