"""A certificate authority, with its files in a directory."""

import ssl

import trustme

from tests.support.ports import HOST


class Authority:
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.file = directory / "ca.pem"
        self._ca = trustme.CA()
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name, host=HOST, **options):
        """The paths of a new certificate and its key."""
        leaf = self._ca.issue_cert(host, common_name=name, **options)
        cert, key = self.directory / f"{name}.pem", self.directory / f"{name}.key"
        leaf.cert_chain_pems[0].write_to_path(cert)
        leaf.private_key_pem.write_to_path(key)
        return cert, key

    def client(self, pair=None):
        context = ssl.create_default_context(cafile=self.file)
        if pair:
            context.load_cert_chain(*pair)
        return context
