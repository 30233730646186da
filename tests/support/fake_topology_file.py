"""A topology file in memory. Like SQLite's, a save is whole and synced once it returns."""


class FakeTopologyFile:
    def __init__(self):
        self.entries = {}
        self.summary = None

    def load(self):
        return list(self.entries.values()), self.summary

    def save(self, entries, summary):
        self.entries = {key: value for key, value in (self.entries | entries).items() if value is not None}
        self.summary = summary
