// Tables. A column is {title, cell, sort, isNumber}, where `sort` names the API's field.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { place, setParams } from "./place.js";
import { session } from "./session.js";
import { muted } from "./widgets.js";

const PAGE_SIZE = 50;
const SHORT_LIST = 10;

export const column = (title, cell, sort) => ({ title, cell, sort });
export const numbers = (title, cell, sort) => ({ title, cell, sort, isNumber: true });
export const actions = (cell) => numbers(h("span.unseen", "Actions"), (row) => h("div.actions", cell(row)));
export const vhostColumn = () =>
  session.vhosts.length > 1 && column("Virtual host", (row) => h("span.name", row.vhost), "vhost");
/** The path of a list, in the virtual host that is chosen. */
export const inVhost = (...path) => [...path, place().params.vhost].filter(Boolean);

export function table(rows, { columns, key = (row) => [row.vhost, row.name], empty, header = plainHeader }) {
  if (!rows.length) return h("p.empty", empty);
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map((each) => h(each.isNumber ? "td.number" : "td", [each.cell(row)]));
  const body = rows.map((row) => h("tr", { "data-key": JSON.stringify(key(row)) }, cells(row)));
  return h("div.scroller", h("table", h("thead", h("tr", shown.map(header))), h("tbody", body)));
}

/**
 * One page of a list, which the member filters, sorts and cuts.
 * `id` tells apart two lists in one view, and `filter` is the label of the box, or null for none.
 */
export async function pagedTable(path, { id = "", filter = "Filter by name", byVhost = false, ...options }) {
  const { params } = place();
  const [wanted, page, sort, reverse] = ["filter", "page", "sort", "reverse"].map((name) => params[id + name] ?? "");
  const set = (changes) =>
    setParams(Object.fromEntries(Object.entries({ page: "", ...changes }).map(([name, value]) => [id + name, value])));
  const query = { name: wanted, sort, sort_reverse: Boolean(reverse), page_size: PAGE_SIZE };
  const list = await getPage(path, query, Number(page) || 1);

  const oninput = (event) => set({ filter: event.target.value });
  const box =
    filter && h("input", { type: "search", value: wanted, placeholder: filter, "aria-label": filter, oninput });
  const header = (each) => (each.sort ? sortingHeader(each, sort, reverse, set) : plainHeader(each));
  const empty = list.total_count ? "Nothing matches the filter." : options.empty;
  const hasTools = byVhost || wanted || list.total_count > SHORT_LIST;
  return h(
    "div",
    Boolean(hasTools) && h("div.toolbar", box, byVhost && vhostChooser(params.vhost), pager(list, set)),
    table(list.items, { ...options, empty, header }),
  );
}

/** A list may have shrunk since its page was chosen. */
async function getPage(path, query, page) {
  try {
    return await get(path, { ...query, page });
  } catch (error) {
    if (error.status !== 400 || page === 1) throw error;
    const first = await get(path, { ...query, page: 1 });
    return first.page_count > 1 ? get(path, { ...query, page: first.page_count }) : first;
  }
}

function plainHeader({ title, isNumber }) {
  return h(isNumber ? "th.number" : "th", { scope: "col" }, title);
}

function sortingHeader(each, sort, reverse, set) {
  const isSorted = each.sort === sort;
  // Of numbers, the largest are the ones to look at.
  const onclick = () => set({ sort: each.sort, reverse: (isSorted ? !reverse : each.isNumber) ? "1" : "" });
  const cell = plainHeader({ ...each, title: h("button", { type: "button", onclick }, each.title) });
  if (isSorted) cell.setAttribute("aria-sort", reverse ? "descending" : "ascending");
  return cell;
}

function vhostChooser(chosen) {
  if (session.vhosts.length < 2 && !chosen) return null;
  const options = session.vhosts.map((name) =>
    h("option", { value: name, selected: name === chosen, "data-key": name }, name),
  );
  const onchange = (event) => setParams({ vhost: event.target.value, page: "" });
  return h(
    "select",
    { "aria-label": "Virtual host", onchange },
    h("option", { value: "" }, "All virtual hosts"),
    options,
  );
}

function pager({ page, page_count: pages, page_size: size, item_count: items, filtered_count: matches }, set) {
  const turn = (label, to) => {
    // A button that is really disabled would lose the focus.
    const isOff = to < 1 || to > pages;
    return h(
      "button",
      { type: "button", "aria-disabled": String(isOff), onclick: () => isOff || set({ page: to }) },
      label,
    );
  };
  const before = (page - 1) * size;
  const range = pages > 1 ? `${count(before + 1)}–${count(before + items)} of ${count(matches)}` : `${matches} in all`;
  return h("div.pager", muted(range), pages > 1 && [turn("Previous", page - 1), turn("Next", page + 1)]);
}
