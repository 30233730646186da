import { get } from "../api.js";
import { depthChart, rateChart } from "../chart.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { may } from "../session.js";
import { columns, heading, link, tiles } from "../widgets.js";
import { members } from "./members.js";

export async function overview() {
  const [all, nodes] = await Promise.all([get(["overview"]), may("monitoring") ? get(["nodes"]) : null]);
  const totals = all.object_totals;
  const silent = all.silent_members.join(", ");
  return [
    heading("Overview", `Cluster ${all.cluster_name} · qcluster ${all.product_version}`),
    silent && h("p.warning", `No answer from ${silent}, whose figures are missing.`),
    members(nodes, all.silent_members),
    columns(rateChart(null, all.message_stats), depthChart(null, all.queue_totals)),
    tiles({
      Messages: count(all.queue_totals.messages),
      Queues: link(count(totals.queues), "queues"),
      Exchanges: link(count(totals.exchanges), "exchanges"),
      Connections: link(count(totals.connections), "connections"),
      Channels: count(totals.channels),
      Consumers: count(totals.consumers),
    }),
  ];
}
