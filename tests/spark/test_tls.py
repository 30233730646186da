"""The source and the sink with https addresses."""

import pytest

from qcluster.spark.errors import PipelineError
from qcluster.testing.ports import Port
from tests.spark.test_planning import batch_values, source
from tests.spark.test_sink import write
from tests.support.certificates import Authority


@pytest.mark.parametrize("tls_links", [False, True])
def test_https_addresses_read_and_write_with_a_client_certificate(start_cluster, tmp_path, tls_links):
    authority, amqps, https = Authority(tmp_path), Port(), Port()
    cert, key = authority.issue("member")
    files = {"tls_cert": cert, "tls_key": key, "tls_ca": authority.file, "tls_require_client_cert": True}
    cluster = start_cluster(1, tls_port=amqps.number, https_port=https.number, tls_links=tls_links, **files)
    uri = f"https://127.0.0.1:{https.number}"
    cert, key = authority.issue("spark")
    options = {"uri": uri, "caFile": str(authority.file), "certFile": str(cert), "keyFile": str(key)}

    source(cluster, subscribe="events", exchange="amq.fanout", **options).schema()
    write(cluster, {"value": ["1", "2"]}, exchange="amq.fanout", **options)
    write(cluster, {"value": ["3"]}, exchange="amq.fanout", **options | {"uri": f"amqps://127.0.0.1:{amqps.number}"})
    assert batch_values(cluster, subscribe="events", **options) == [1, 2, 3]

    with pytest.raises(PipelineError, match=r"is not trusted.*caFile"):
        batch_values(cluster, subscribe="events", uri=uri)
    for port in (amqps, https):
        port.release()
