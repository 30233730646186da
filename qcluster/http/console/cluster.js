// The member list as the serving member last gave it, and the way to the others for when that member is gone.

import { call, get } from "./api.js";
import { h } from "./dom.js";

const PATIENCE_MS = 4000;
const MAX_CHANGES = 5;
const COLOURS = 6;

export const cluster = { list: null, seenAt: null, changes: [], listeners: null };

/** Tells whether the list has changed. */
export async function loadCluster() {
  const list = await call("GET", ["cluster"], { timeoutMs: PATIENCE_MS });
  const before = cluster.list;
  Object.assign(cluster, { list, seenAt: Date.now() });
  const news = before ? describeChange(before, list) : "";
  if (news) cluster.changes = [{ at: cluster.seenAt, news }, ...cluster.changes].slice(0, MAX_CHANGES);
  return Boolean(news);
}

export async function loadListeners() {
  cluster.listeners = (await get(["overview"], { columns: "listeners" })).listeners;
}

function describeChange(before, after) {
  const [was, is] = [before, after].map((list) => list.members.map((member) => member.name));
  return [
    ...was.filter((name) => !is.includes(name)).map((name) => `${name} left the list`),
    ...is.filter((name) => !was.includes(name)).map((name) => `${name} joined`),
    ...(after.leader && after.leader !== before.leader ? [`${after.leader} leads`] : []),
  ].join(", ");
}

/** The address of the same view on another member. */
export function consoleOf(member) {
  const split = ({ address }) => address.match(/^(.*):(\d+)$/).slice(1);
  const [host, port] = split(member);
  const [ownHost, ownPort] = split(cluster.list.members.find(({ name }) => name === cluster.list.name) ?? member);
  const url = new URL(location.href);
  const listener = cluster.listeners?.find((each) => each.node === member.name && `${each.protocol}:` === url.protocol);
  // Only monitoring users are told the ports. For others, they are taken to lie as they do on this member.
  url.port = listener?.port ?? Number(port) + Number(url.port || (url.protocol === "https:" ? 443 : 80)) - ownPort;
  if (host !== ownHost) url.hostname = host;
  return url.href;
}

/** By the order of names, so that a member keeps its colour when the list changes. */
export function colourOf(name) {
  const names = [...cluster.list.members.map((member) => member.name), ...cluster.list.absent].sort();
  return `colour-${Math.max(names.indexOf(name), 0) % COLOURS}`;
}

export const memberName = (name, ...more) => h(`span.key.${colourOf(name)}`, name, more);
