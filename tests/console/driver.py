"""Uses the console as a person would: by the words on it."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

MARKS = [pytest.mark.qcluster_only, pytest.mark.xdist_group("console")]


class Console:
    def __init__(self, page):
        self.page = page
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.faults = []
        self.requests = []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._note)
        page.on("request", lambda request: self.requests.append((request.method, request.url)))

    def _note(self, message):
        # The browser also logs each refusal by the API.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def open(self, url, user="guest", password="guest"):
        self.page.goto(url)
        self.log_in(user, password)
        self.await_title("Overview")

    def log_in(self, user, password):
        self.page.get_by_label("User", exact=True).fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def visit(self, view, title, **params):
        self.page.evaluate("hash => { location.hash = hash }", f"{view}?{urlencode(params)}")
        self.await_title(title)

    def await_title(self, title):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def rows(self, card=None):
        return (self.card(card) if card else self.main).locator("tbody tr")

    def button(self, label, within=None):
        return (within or self.main).get_by_role("button", name=label, exact=True)

    def field(self, label):
        return self.dialog.locator("label", has=self.page.get_by_text(label, exact=True)).locator(
            "input, select, textarea"
        )

    def submit(self, values):
        """Fill in the open dialog, by label, and send it."""
        for label, value in values.items():
            field = self.field(label)
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("node => node.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)
        self.dialog.get_by_role("button").last.press("Enter")

    def do(self, label, values=None, within=None):
        """Press a button, and see its dialog through."""
        self.button(label, within).press("Enter")
        self.submit(values or {})
        expect(self.dialog).to_have_count(0)

    def close_dialog(self):
        self.page.keyboard.press("Escape")
        expect(self.dialog).to_have_count(0)
