"""What a link remembers of the messages that it has brought."""

from qcluster.federation.stamper import Stamper
from qcluster.topology.hops import RECEIVED_FROM, HopRule
from qcluster.wire.properties import PropertyScan, join_properties
from qcluster.wire.tables import encode_table


def test_long_trails_are_extended_and_not_kept():
    stamper, scan = Stamper({"uri": "amqp://paris"}, HopRule(2, "here", "/"), False), PropertyScan()
    for number in range(3):
        properties = join_properties({"headers": encode_table({RECEIVED_FROM: [{"uri": str(number) * 5000}]})})
        scan.scan(properties)
        assert b"amqp://paris" in stamper.stamp(properties, scan, bytes(3))
    assert stamper._trails == {}
