// Who is logged in, and what that user's tags allow.

import { get } from "./api.js";

const MET_BY = {
  management: ["management", "monitoring", "policymaker"],
  monitoring: ["monitoring"],
  policymaker: ["policymaker"],
  "monitoring or policymaker": ["monitoring", "policymaker"],
  administrator: [],
};

export const session = { name: null, tags: [], vhosts: [] };

export async function loadSession() {
  // One after the other, so that a wrong password counts as one failed login.
  const { name, tags } = await get(["whoami"]);
  const vhosts = await get(["vhosts"], { columns: "name" });
  Object.assign(session, { name, tags, vhosts: vhosts.map((vhost) => vhost.name) });
}

export function may(need) {
  return session.tags.some((tag) => tag === "administrator" || MET_BY[need].includes(tag));
}
