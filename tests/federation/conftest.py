import pytest

from tests.federation.sites import Cable, Site


@pytest.fixture
def new_site(cluster, new_name):
    """new_site(broker): on the shared cluster by default, where sites take turns at the members."""
    sites = []

    def make(broker=cluster):
        sites.append(Site(broker, new_name(), len(sites) % 3))
        return sites[-1]

    yield make
    for site in sites:
        site.broker.close_clients()
    for site in reversed(sites):
        site.api.delete("vhosts", site.vhost)


@pytest.fixture
def up(new_site):
    return new_site()


@pytest.fixture
def down(up, new_site):
    return new_site()


@pytest.fixture
def new_cable(request):
    def make(site):
        cable = Cable(site.broker.port(site.member))
        request.addfinalizer(cable.close)
        return cable

    return make
