// Publishing a message, and looking at those that wait.

import { post } from "../api.js";
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { areaField, ask, checkField, jsonField, numberField, textField } from "../forms.js";
import { badge, exchangeName, facts, pairs } from "../widgets.js";

const SHOWN_BYTES = 50_000;

/** With `queue`, the message goes straight to it. */
export function publish(vhost, exchange, queue) {
  const submit = async ({ key = queue, payload, isBase64, isPersistent, headers, more }) => {
    const properties = {
      delivery_mode: isPersistent ? 2 : 1,
      ...(Object.keys(headers).length && { headers }),
      ...more,
    };
    const message = { routing_key: key, properties, payload, payload_encoding: isBase64 ? "base64" : "string" };
    const { routed } = await post(["exchanges", vhost, exchangeName(exchange), "publish"], message);
    return routed ? h("p.success", "Published.") : h("p.warning", "No queue took the message.");
  };
  ask({
    title: `Publish to ${queue ?? exchangeName(exchange)}`,
    fields: {
      key: !queue && textField("Routing key"),
      payload: areaField("Body", { rows: 5 }),
      isBase64: checkField("Decode it from base64"),
      isPersistent: checkField("Persistent", true),
      headers: jsonField("Headers", { placeholder: '{"region": "north"}' }),
      more: jsonField("Properties", { placeholder: '{"content_type": "application/json"}' }),
    },
    verb: "Publish",
    submit,
  });
}

export function peek(vhost, name) {
  const submit = async ({ count }) => {
    const request = { count, ackmode: "ack_requeue_true", encoding: "auto", truncate: SHOWN_BYTES };
    const messages = await post(["queues", vhost, name, "get"], request);
    return messages.length ? messages.map(show) : h("p.empty", "No message is ready.");
  };
  ask({
    title: `Peek at ${name}`,
    note: "The messages stay in the queue, and are not marked as redelivered.",
    fields: { count: numberField("How many", { value: 5, min: 1, max: 100 }) },
    verb: "Peek",
    submit,
  }).requestSubmit();
}

function show(message, index) {
  const { headers, ...properties } = message.properties;
  const marks = [
    bytes(message.payload_bytes),
    message.payload_bytes > SHOWN_BYTES && `first ${bytes(SHOWN_BYTES)} shown`,
    message.payload_encoding === "base64" && "shown as base64",
    message.redelivered && "redelivered",
  ];
  return h(
    "article.message",
    h(
      "h3.badges",
      `Message ${index + 1}`,
      marks.filter(Boolean).map((mark) => badge(mark)),
    ),
    h("pre", { tabindex: 0 }, message.payload),
    facts({
      Exchange: exchangeName(message.exchange),
      "Routing key": message.routing_key,
      Headers: pairs(headers),
      Properties: pairs(properties),
    }),
  );
}
