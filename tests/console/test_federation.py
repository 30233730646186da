from playwright.sync_api import expect

from tests.console.driver import MARKS
from tests.support.ports import HOST
from tests.support.waiting import eventually

pytestmark = MARKS


def test_a_link_shows_its_error_and_runs_once_its_upstream_is_corrected(console, cluster, api, vhost):
    place = f"{HOST}:{cluster.port(0)}/%2F"
    api.put("exchanges", vhost, "events", type="fanout")
    api.put("policies", vhost, "federate", pattern="^events$", definition={"federation-upstream-set": "sites"})
    console.visit("federation", "Federation", vhost=vhost)
    settings = '{"exchange": "<absent>"}'
    console.do("Add an upstream", {"Name": "paris", "URI": f"amqp://guest:guest@{place}", "Settings": settings})
    console.do("Add an upstream set", {"Name": "sites", "Upstreams": '[{"upstream": "paris"}]'})
    link, upstream = (console.rows(card).filter(has_text=vhost) for card in ("Links", "Upstreams"))
    expect(link).to_contain_text("shutdown")
    expect(link.locator(".error")).to_contain_text("<absent>")
    expect(upstream).to_contain_text(f"amqp://guest:****@{place}")

    console.button("Edit", upstream).click()
    console.submit({"Settings": '{"exchange": "amq.fanout"}'})
    expect(console.dialog.get_by_role("alert")).to_contain_text("given with its password")
    console.submit({"URI": f"amqp://guest:guest@{place}"})
    expect(link).to_contain_text("running")

    def running_since():
        return [each["timestamp"] for each in api.get("federation-links", vhost) if each["status"] == "running"]

    before = running_since()
    console.do("Restart", within=link)
    eventually(lambda: running_since() > before)
    console.do("Delete", within=upstream)
    expect(link).to_have_count(0)
    eventually(lambda: api.get("queues", "/", name=vhost), [])
