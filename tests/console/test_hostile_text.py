import pika
from playwright.sync_api import expect

from tests.console.driver import MARKS
from tests.support.api import EVERYTHING

pytestmark = MARKS

HOSTILE = "<img src=x onerror=alert(1)>\"'</td><script>alert(2)</script>&amp;/?#%2F+é" + "w" * 100


def test_names_and_bodies_stay_text_and_fit_a_narrow_window(console, cluster, api, request):
    api.put("vhosts", HOSTILE, description=HOSTILE)
    request.addfinalizer(lambda: api.delete("vhosts", HOSTILE))
    api.add_user(HOSTILE, HOSTILE, tags=[HOSTILE], **dict.fromkeys(EVERYTHING, "<b>"))
    request.addfinalizer(lambda: api.delete("users", HOSTILE))
    api.put("policies", HOSTILE, HOSTILE, pattern="<img", definition={"dead-letter-routing-key": HOSTILE})
    table = {HOSTILE: HOSTILE}
    channel = cluster.connect(0, virtual_host=HOSTILE, client_properties={"connection_name": HOSTILE}).channel()
    channel.confirm_delivery()
    channel.exchange_declare(HOSTILE, arguments=table)
    channel.queue_declare(HOSTILE, durable=True, arguments=table)
    channel.queue_bind(HOSTILE, HOSTILE, HOSTILE, table)
    for body in (HOSTILE.encode(), b"\xff\x00"):
        channel.basic_publish(HOSTILE, HOSTILE, body, pika.BasicProperties(headers=table, type=HOSTILE))
    console.page.set_viewport_size({"width": 360, "height": 700})

    def check(part):
        expect(part).to_contain_text(HOSTILE)
        assert part.locator("img, script").count() == 0
        assert console.page.evaluate("document.documentElement.scrollWidth") <= 360

    for view in ("vhosts", "policies", "users", "connections", "exchanges", "queues"):
        console.visit(view, view.capitalize().replace("Vhosts", "Virtual hosts"), vhost=HOSTILE)
        check(console.main)
        if view in ("users", "connections", "exchanges", "queues"):
            link = console.rows().get_by_role("link", name="->" if view == "connections" else HOSTILE)
            title = link.text_content()
            link.press("Enter")
            console.await_title(title)
            check(console.main)
    console.button("Peek").click()
    expect(console.dialog.locator("pre")).to_have_text([HOSTILE, "/wA="])
    check(console.dialog)
    console.close_dialog()
    console.do("Unbind")
    assert api.get("exchanges", HOSTILE, HOSTILE, "bindings", "source") == []
    console.do("Delete")
    assert api.get("queues", HOSTILE) == []


def test_a_name_that_a_browser_would_resolve_reaches_nothing_else(console, api, vhost):
    console.visit("queues", "Queues", vhost=vhost)
    console.button("Declare a queue").click()
    console.submit({"Name": ".."})
    expect(console.dialog.get_by_role("alert")).to_contain_text("a browser cannot ask for the name '..'")
    assert {method for method, _ in console.requests} == {"GET"}
