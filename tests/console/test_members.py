from playwright.sync_api import expect

from tests.console.driver import MARKS

pytestmark = MARKS


def test_the_list_follows_the_death_of_the_leader_and_then_of_the_serving_member(tab, start_cluster):
    cluster = start_cluster(3)
    tab.open(cluster.http_url(1))
    names, states = (tab.rows("Members").locator(f"td:nth-child({index})") for index in (2, 3))
    expect(names).to_have_text(["a", "b (here)", "c"])
    expect(states).to_have_text(["leader", "next to lead", "following"])

    cluster[0].kill()
    expect(names).to_have_text(["b (here)", "c", "a"])
    expect(states).to_have_text(["leader", "next to lead", "absent"])
    expect(tab.card("Members")).to_contain_text("a left the list, b leads")

    cluster[1].kill()
    outage = tab.page.get_by_role("alert")
    expect(outage.filter(has_text="Member b, which serves this page, does not answer")).to_be_visible()
    expect(outage.get_by_role("link")).to_have_text(["c"])
    outage.get_by_role("link").click()
    tab.page.wait_for_url(cluster.http_url(2) + "/")
    tab.log_in("guest", "guest")
    expect(states).to_have_text(["leader", "absent", "absent"])
