// Keeps the page current. The server searches and pages, so the page stays small at any size.

import * as inspection from "./inspection.js";
import * as render from "./render.js";

const REFRESH_MS = 500;
const INSPECT_MS = 2000;
const PATIENCE_MS = 4000;

const byId = (id) => document.getElementById(id);
const drawn = new Map();
let page = { offset: 0, size: 0, total: 0 };
let offset = 0;
let generation = null;
let lastHeard = null;
let opener = null;
let justOpened = false;

class Refusal extends Error {}

async function ask(path, parameters = {}) {
  const url = `dashboard/${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 400) return null;
  if (response.status === 503) throw new Refusal("", { cause: await response.json() });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Redraws only what differs, and keeps the keyboard's place across a redraw.
function draw(id, children) {
  const parent = byId(id);
  const markup = children.map((child) => child.outerHTML).join("");
  if (drawn.get(id) === markup) return;
  drawn.set(id, markup);
  const focused = parent.contains(document.activeElement) && document.activeElement.hash;
  parent.replaceChildren(...children);
  if (focused) linkTo(focused, parent)?.focus({ preventScroll: true });
}

function linkTo(hash, parent) {
  return [...parent.querySelectorAll("a")].find((link) => link.hash === hash);
}

function showOverall(verdict, connection) {
  draw("overall", render.overall(verdict));
  document.body.dataset.state = verdict.state;
  document.title = `${render.headline(verdict)} · Holdshort`;
  byId("connection").textContent = connection;
}

function showLoss(error) {
  generation = null;
  const since = lastHeard ? ` What follows is from ${lastHeard.toLocaleTimeString()}.` : "";
  const [reason, message] =
    error instanceof Refusal
      ? [error.cause.reason, `The aggregator cannot hear the others: ${error.cause.message}.`]
      : ["ConnectionLost", "The health-aggregator does not answer."];
  showOverall({ state: "unknown", reason, message: message + since }, "Connection lost; trying again");
}

// Of answers that overtake each other, only the newest question's is shown.
function newestOnly(load, show) {
  let newest = 0;
  return async () => {
    const mine = ++newest;
    try {
      const answer = await load();
      if (mine === newest) show(answer);
    } catch (error) {
      showLoss(error);
    }
  };
}

const refreshResources = newestOnly(
  () => ask("resources", { search: byId("search").value, state: byId("state").value, offset }),
  (answer) => {
    page = answer;
    offset = page.offset;
    draw("resources", render.resources(page));
    byId("range").textContent = render.range(page);
    // Not `disabled`, which would take the focus away from the keyboard.
    byId("previous").ariaDisabled = offset === 0;
    byId("next").ariaDisabled = offset + page.size >= page.total;
  },
);

function askOfChosen(path) {
  const key = new URLSearchParams(`key=${location.hash.slice(1)}`).get("key");
  return key ? ask(path, { key }) : null;
}

const refreshRoute = newestOnly(
  () => askOfChosen("inspection"),
  (answer) => draw("route", answer ? inspection.route(answer.found, answer.window) : []),
);

const refreshEdge = newestOnly(
  () => ask("inspection"),
  ({ found, window }) => {
    draw("proxies", inspection.proxies(found));
    draw("certificates", inspection.certificates(found, window));
  },
);

const refreshDetail = newestOnly(
  () => askOfChosen("resource"),
  (answer) => {
    byId("detail").hidden = !answer;
    if (!answer) return;
    byId("detail-heading").textContent = render.title(answer.chain.verdict);
    draw("verdict", render.verdict(answer));
    draw("background", render.background(answer));
    if (justOpened) byId("detail-heading").focus();
    justOpened = false;
  },
);

async function refresh() {
  const summary = await ask("summary");
  lastHeard = new Date();
  showOverall(summary.overall, "Live");
  draw("causes", render.causes(summary));
  draw("components", render.components(summary));
  draw("counts", render.counts(summary.overall));
  const changed = summary.generation !== generation;
  generation = summary.generation;
  await Promise.all([changed && refreshResources(), refreshDetail()]);
}

function turnTo(wanted) {
  offset = Math.max(0, wanted);
  refreshResources();
}

byId("search").addEventListener("input", () => turnTo(0));
byId("state").addEventListener("change", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(offset - page.size));
byId("next").addEventListener("click", () => turnTo(offset + page.size));
byId("close").addEventListener("click", closeDetail);

function closeDetail() {
  history.pushState(null, "", location.pathname + location.search);
  refreshDetail();
  (linkTo(opener, byId("resources")) ?? byId("search")).focus();
}

addEventListener("hashchange", () => {
  if (linkTo(location.hash, byId("resources"))) opener = location.hash;
  justOpened = true;
  draw("route", []);
  refreshDetail();
  refreshRoute();
});

addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && !byId("detail").hidden) closeDetail();
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
});

async function repeat(work, pause) {
  for (;;) {
    await work().catch(showLoss);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

repeat(refresh, REFRESH_MS);
// Apart from the verdicts, so that a slow xds does not hold them up.
repeat(() => Promise.all([refreshEdge(), refreshRoute()]), INSPECT_MS);
