// The table of views, and what surrounds each of them.

import { cluster, consoleOf } from "./cluster.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { href, place } from "./place.js";
import { may, session } from "./session.js";
import { connection } from "./views/connection.js";
import { connections } from "./views/connections.js";
import { exchange } from "./views/exchange.js";
import { exchanges } from "./views/exchanges.js";
import { federation } from "./views/federation.js";
import { mqtt } from "./views/mqtt.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { user } from "./views/user.js";
import { users } from "./views/users.js";
import { vhosts } from "./views/vhosts.js";
import { button, muted } from "./widgets.js";

// A view has a `tab` of its own, or lies `under` another's.
export const VIEWS = new Map(
  Object.entries({
    overview: { render: overview, tab: "Overview" },
    queues: { render: queues, tab: "Queues" },
    queue: { render: queue, under: "queues" },
    exchanges: { render: exchanges, tab: "Exchanges" },
    exchange: { render: exchange, under: "exchanges" },
    connections: { render: connections, tab: "Connections" },
    connection: { render: connection, under: "connections" },
    mqtt: { render: mqtt, tab: "MQTT" },
    policies: { render: policies, tab: "Policies" },
    federation: { render: federation, tab: "Federation", needs: "monitoring or policymaker" },
    vhosts: { render: vhosts, tab: "Virtual hosts" },
    users: { render: users, tab: "Users", needs: "administrator" },
    user: { render: user, under: "users", needs: "administrator" },
  }),
);

export function header(logOut) {
  const { view } = place();
  const current = VIEWS.get(view)?.under ?? view;
  const tabs = [...VIEWS]
    .filter(([, { tab, needs = "management" }]) => tab && may(needs))
    .map(([name, { tab }]) => h("a", { href: href(name), "aria-current": name === current && "page" }, tab));
  return [
    h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "qcluster"),
    h("nav", { "aria-label": "Views" }, tabs),
    h(
      "div.who",
      h("span.name", session.name, cluster.list && muted(` on ${cluster.list.name}`)),
      button("Log out", logOut),
    ),
  ];
}

export function outage() {
  const { name, members } = cluster.list;
  const others = members.filter((member) => member.name !== name);
  const links = others.map((member) => h("a", { href: consoleOf(member) }, member.name));
  return [
    h("p", h("b", `Member ${name}, which serves this page, does not answer. `)),
    h("p", `The figures are from ${clock(cluster.seenAt)}. The page keeps trying.`),
    links.length > 0 && h("p.actions", "Carry on at", links),
  ];
}
