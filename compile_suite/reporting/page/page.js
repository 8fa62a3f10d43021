"use strict";
const { gaps, notes, lists, support, timed, columns, rows } = JSON.parse(document.getElementById("data").textContent);
const STATUSES = {
  red: ["✕", "needs attention"],
  pass: ["✓", "agrees with eager"],
  delegated: ["↩", "agrees, but handed back"],
  fallback: ["○", "agrees, but not compiled"],
  xfail: ["!", "known failure"],
  skip: ["–", "not run"],
};
// Only this many cells are drawn at a time, which keeps a large matrix quick.
const ROWS_PER_PAGE = Math.max(40, Math.floor(2000 / Math.max(1, columns.length)));
const find = (selector) => document.querySelector(selector);
const view = { status: "", rows: [], drawn: 0 };

// Text only ever enters the page through textContent.
function add(parent, tag, text = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }, properties));
}

const startsEnvironment = (index) => !index || columns[index].environment !== columns[index - 1].environment;

function drawHeader() {
  const cells = rows.flatMap((row) => Object.values(row.cells));
  const count = (status) => cells.filter((cell) => cell.status === status).length;
  const state = count("red") ? "red" : gaps.length || !cells.length ? "incomplete" : "green";
  find("#headline").textContent = `${state}: ${cells.length} cells, ${rows.length} scenarios`;
  gaps.forEach((gap) => add(find("#gaps"), "p", gap));
  notes.forEach((note) => add(find("#notes"), "p", note));
  for (const [status, [sign, meaning]] of Object.entries(STATUSES)) {
    const button = add(find("#totals"), "button", "", { className: count(status) ? status : "skip", value: status });
    add(button, "b", `${sign} ${count(status)} ${status}`);
    add(button, "small", meaning);
    button.onclick = () => {
      view.status = view.status === status ? "" : status;
      for (const other of find("#totals").children) other.setAttribute("aria-pressed", other.value === view.status);
      filter();
    };
  }
  add(find("#family"), "option", "All families", { value: "" });
  new Set(rows.map((row) => row.family)).forEach((family) => add(find("#family"), "option", family, { value: family }));
  const [environments, modes] = [add(find("thead"), "tr"), add(find("thead"), "tr")];
  add(environments, "th", "scenario", { rowSpan: 2 });
  columns.forEach((column, index) => {
    const className = startsEnvironment(index) ? "edge" : "";
    if (className) add(environments, "th", column.environment, { className });
    else environments.lastChild.colSpan += 1;
    add(modes, "th", column.mode, { className });
  });
}

function drawLists() {
  for (const [title, entries] of lists) {
    const box = add(find("#lists"), "details");
    add(box, "summary", `${title}: ${entries.length}`);
    const list = add(box, "ol");
    for (const [text, link] of entries) {
      const item = add(list, "li", link ? `${text} ` : text);
      if (link) add(item, "a", "torch's page", { href: link, rel: "noreferrer" });
    }
  }
}

const SUPPORT_CLASSES = { right: "pass", wrong: "red", refused: "xfail", delegated: "delegated", "not tried": "skip" };

function drawSupport() {
  for (const { title, dtypes, rows } of support) {
    const box = add(find("#support"), "details");
    add(box, "summary", title);
    const table = add(add(box, "div"), "table");
    const header = add(table, "tr");
    ["operator", ...dtypes].forEach((name) => add(header, "th", name));
    for (const [operator, entries] of rows) {
      const line = add(table, "tr");
      add(line, "th", operator, { scope: "row" });
      entries.forEach(([state, detail]) => add(line, "td", state, { className: SUPPORT_CLASSES[state], title: detail }));
    }
  }
}

// A rerun command and a traceback hold words that nearly every row would match.
const factsOf = (cell) => Object.values({ ...cell.facts, rerun: [], traceback: [] });

function searchable(row) {
  const parts = Object.values(row.cells).flatMap((c) => [c.outcome, c.message, ...factsOf(c)]);
  return (row.text ??= [row.family, row.name, ...parts].join(" ").toLowerCase());
}

function filter() {
  const words = find("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const family = find("#family").value;
  view.rows = rows.filter(
    (row) =>
      (!family || row.family === family) &&
      (!view.status || Object.values(row.cells).some((cell) => cell.status === view.status)) &&
      words.every((word) => searchable(row).includes(word)),
  );
  view.drawn = 0;
  find("tbody").replaceChildren();
  find("#count").textContent = `${view.rows.length} of ${rows.length} scenarios`;
  drawMore();
}

function drawMore() {
  const end = Math.min(view.rows.length, view.drawn + ROWS_PER_PAGE);
  for (; view.drawn < end; view.drawn++) {
    const row = view.rows[view.drawn];
    if (view.rows[view.drawn - 1]?.family !== row.family) {
      add(add(find("tbody"), "tr", "", { className: "family" }), "th", row.family, { colSpan: columns.length + 1 });
    }
    const line = add(find("tbody"), "tr");
    const short = row.name.startsWith(`${row.family}/`) ? row.name.slice(row.family.length + 1) : row.name;
    add(line, "th", short, { title: row.name, scope: "row" });
    columns.forEach((column, index) => {
      const [slot, cell] = [add(line, "td", "", { className: startsEnvironment(index) ? "edge" : "" }), row.cells[index]];
      if (!cell) return;
      const despiteAPass = cell.facts?.cost ? "too slow" : "changed";
      const word = cell.status !== "red" ? cell.status : cell.outcome === "pass" ? despiteAPass : cell.outcome;
      const button = add(slot, "button", `${STATUSES[cell.status][0]} ${word}`, { className: cell.status });
      button.onclick = () => showDetails(button, row, column, cell);
    });
  }
  const left = view.rows.length - end;
  Object.assign(find("#more"), { hidden: !left, textContent: `Show more (${left} scenarios left)` });
}

function showDetails(button, row, column, cell) {
  find("td [aria-pressed]")?.removeAttribute("aria-pressed");
  button.setAttribute("aria-pressed", true);
  const panel = find("#details");
  panel.replaceChildren();
  panel.hidden = false;
  button.scrollIntoView({ block: "nearest", inline: "nearest" }); // the panel may now cover it
  add(panel, "button", "Close", { id: "close", onclick: () => (panel.hidden = true) });
  add(panel, "h2", row.name);
  add(panel, "p", `${column.mode} on ${column.environment}`);
  add(panel, "p", `Outcome: ${cell.outcome}. Graphs executed: ${cell.graphs ?? 0}.`);
  if (cell.first) add(panel, "p", `First failing mode: ${cell.first}.`);
  if (cell.message) add(panel, "pre", cell.message);
  for (const [label, texts] of Object.entries(cell.facts ?? {})) {
    add(panel, "h3", label[0].toUpperCase() + label.slice(1));
    texts.forEach((text) => add(panel, "pre", text));
  }
  if (cell.links) add(panel, "h3", "Upstream");
  for (const link of cell.links ?? []) {
    if (/^https?:\/\//.test(link)) add(add(panel, "p"), "a", link, { href: link, rel: "noreferrer" });
    else add(panel, "p", link);
  }
}

find("#search").oninput = find("#family").onchange = filter;
find("#more").onclick = drawMore;
new IntersectionObserver(([seen]) => seen.isIntersecting && drawMore()).observe(find("#more"));
document.onkeydown = (event) => {
  if (event.key === "Escape") find("#details").hidden = true;
};
drawHeader();
drawLists();
drawSupport();
filter();
