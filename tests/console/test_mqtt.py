from playwright.sync_api import expect

from tests.console.driver import MARKS
from tests.support.mqtt import MqttClient

pytestmark = MARKS


def test_a_session_is_still_shown_after_its_connection_is_closed(console, cluster, name, request):
    client, client_id = MqttClient(cluster[0].mqtt_port), f"<b>{name}"
    request.addfinalizer(client.vanish)
    client.connect(client_id, resume=True, session_expiry=7000).subscribe(f"{name}/<i>/+")
    console.visit("mqtt", "MQTT sessions", filter=name)
    for text in (client_id, "connected", f"{name}/<i>/+ QoS 1", "116 min after it leaves"):
        expect(console.rows()).to_contain_text(text)

    console.visit("connections", "Connections")
    console.rows().filter(has_text=client_id).get_by_role("link").click()
    expect(console.card("Details")).to_contain_text("MQTT")
    console.do("Close")
    client.await_close()
    console.visit("mqtt", "MQTT sessions", filter=name)
    expect(console.rows()).to_contain_text("away")
    console.rows().get_by_role("link", name="Its queue").click()
    expect(console.card("Consumers")).to_contain_text("It has no consumers.")
    # A clean start ends the stored session, which would outlast the test.
    MqttClient(cluster[0].mqtt_port).connect(client_id).vanish()
