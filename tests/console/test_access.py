from playwright.sync_api import expect

from tests.console.driver import MARKS

pytestmark = MARKS


def test_a_login_outlasts_a_reload_but_the_browser_itself_never_holds_it(tab, cluster):
    url = cluster.http_url(0)
    tab.page.goto(url)
    tab.log_in("guest", "wrong")
    expect(tab.main.get_by_role("alert")).to_contain_text("wrong user or password")
    tab.log_in("guest", "guest")
    tab.await_title("Overview")
    tab.page.reload()
    tab.await_title("Overview")
    unaided = "fetch('api/whoami', {headers: {'X-Requested-With': 'test'}}).then(reply => reply.status)"
    assert tab.page.evaluate(unaided) == 401
    assert all(asked.startswith(url + "/") for _, asked in tab.requests)
    tab.page.get_by_role("button", name="Log out").click()
    expect(tab.button("Log in")).to_be_visible()
    assert tab.page.evaluate("sessionStorage.length + localStorage.length + document.cookie.length") == 0


def test_an_administrator_sets_up_a_user_who_is_offered_only_what_its_tags_allow(console, cluster, api, name):
    console.visit("vhosts", "Virtual hosts")
    console.do("Add a virtual host", {"Name": name})
    console.visit("policies", "Policies")
    console.button("Add a policy").click()
    console.submit({"Name": "short", "Virtual host": name, "Pattern": "^q", "Definition": "{"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("Definition: this is not JSON")
    console.submit({"Definition": '{"max-length": 5}'})
    console.do("Edit", {"Priority": "3"}, within=console.rows().filter(has_text=name))
    policy = api.get("policies", name, "short")
    assert (policy["pattern"], policy["definition"], policy["priority"]) == ("^q", {"max-length": 5}, 3)

    console.visit("users", "Users")
    console.button("Add a user").click()
    console.submit({"Name": "guest", "Password": "pässword", "Tags": "management"})
    expect(console.dialog.get_by_role("alert")).to_have_text("'guest' exists already")
    console.submit({"Name": name})
    console.await_title(name)
    console.do("Set a permission", {"Virtual host": name, "Configure": "^q"})
    assert api.get("permissions", name, name)["configure"] == "^q"

    console.page.get_by_role("button", name="Log out").click()
    console.log_in(name, "pässword")
    expect(console.page.get_by_role("alert")).to_have_text("this needs a user with the administrator tag")
    expect(console.page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Overview", "Queues", "Exchanges", "Connections", "MQTT", "Policies", "Virtual hosts"]
    )
    for view, title in (("policies", "Policies"), ("vhosts", "Virtual hosts")):
        console.visit(view, title)
        expect(console.rows()).to_have_count(1)
        expect(console.main.locator(".actions button")).to_have_count(0)
    console.visit("overview", "Overview")
    expect(console.rows("Members")).to_have_count(3)

    api.delete("users", name)
    api.delete("vhosts", name)
    expect(console.main.get_by_role("alert")).to_contain_text("wrong user or password")
