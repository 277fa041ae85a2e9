// Turns verdicts into elements. Text only ever becomes text nodes, never markup.

const STATES = {
  ok: ["✓", "ok"],
  warn: ["!", "warn"],
  not_ready: ["…", "not ready"],
  error: ["✕", "error"],
  gone: ["–", "gone"],
  unknown: ["?", "unknown"],
};
const ROLES = { uses: "uses", needs: "needs", waits: "waits for" };

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function badge(state) {
  const [sign, word] = STATES[state];
  return make("span", { class: `badge ${state}` }, make("b", { "aria-hidden": true }, sign), word);
}

function why({ reason, message }) {
  return make("span", { class: "why" }, reason && make("code", {}, reason), " ", message);
}

function link(key, text) {
  if (key.startsWith("component.")) return make("strong", {}, text);
  return make("a", { href: `#${encodeURIComponent(key)}` }, text);
}

const number = (value) => value.toLocaleString("en");
const moment = (at) => make("time", { datetime: at, title: at }, new Date(at).toLocaleTimeString());

export function title({ kind, namespace, name }) {
  return `${kind} ${namespace && namespace !== "_" ? `${namespace}/` : ""}${name}`;
}

export function headline({ state, ready }) {
  if (state === "unknown") return "State unknown";
  if (!ready) return "Not ready";
  return state === "ok" ? "Ready" : "Ready, with problems";
}

export function overall(verdict) {
  return [badge(verdict.state), make("strong", {}, headline(verdict)), why(verdict)];
}

export function causes({ overall, cause_keys }) {
  return overall.causes.map((cause, index) =>
    make(
      "li",
      {},
      make("span", { class: "count" }, `${number(cause.count)} affected`),
      make("span", {}, link(cause_keys[index], title(cause)), " ", why(cause)),
    ),
  );
}

export function counts({ resources }) {
  return Object.entries(resources)
    .filter(([, count]) => count)
    .map(([state, count]) => make("span", {}, number(count), " ", badge(state)));
}

export function components(summary) {
  const card = (verdict, note) =>
    make(
      "li",
      {},
      make("strong", {}, verdict.name),
      make("div", { class: "heading" }, badge(verdict.state), make("small", {}, note)),
      verdict.state !== "ok" && why(verdict),
    );
  const replicas = ({ required, instances }) => {
    const all = Object.values(instances);
    const ready = all.filter((instance) => instance.ready).length;
    return `${required ? "required" : "optional"}, ${ready} of ${all.length}`;
  };
  const members = (group) => `group of ${Object.keys(group.components).join(", ")}`;
  const ordered = summary.components.toSorted((a, b) => b.required - a.required);
  return [
    ...ordered.map((component) => card(component, replicas(component))),
    ...summary.groups.map((group) => card(group, members(group))),
  ];
}

export function range({ total, offset, rows }) {
  if (!total) return "No resource matches";
  return `${number(offset + 1)}–${number(offset + rows.length)} of ${number(total)}`;
}

export function resources({ rows }) {
  const row = ({ key, verdict }) =>
    make(
      "tr",
      {},
      make("td", {}, badge(verdict.state)),
      make("td", {}, verdict.kind),
      make("td", {}, link(key, verdict.name)),
      make("td", {}, why({ reason: verdict.reason, message: verdict.cause && `← ${title(verdict.cause)}` })),
    );
  const heading = (namespace) =>
    make("th", { colspan: 4, scope: "rowgroup" }, namespace === "_" ? "no namespace" : namespace);
  const names = ["State", "Kind", "Name", "Why"];
  return [
    make("thead", {}, make("tr", {}, names.map((name) => make("th", { scope: "col" }, name)))),
    ...[...Map.groupBy(rows, ({ verdict }) => verdict.namespace)].map(([namespace, some]) =>
      make("tbody", {}, make("tr", {}, heading(namespace)), some.map(row)),
    ),
  ];
}

function chain(node) {
  const edge = node.broken ? `✕ ${ROLES[node.role]}` : ROLES[node.role];
  const rest = node.left_out > 0 && make("li", {}, make("small", {}, `and ${node.left_out} more`));
  return make(
    "li",
    { class: node.broken ? "broken" : "" },
    edge && make("small", { class: "edge" }, edge),
    make(
      "div",
      { class: node.at_fault ? "node at-fault" : "node" },
      make("div", { class: "heading" }, link(node.key, title(node.verdict)), badge(node.verdict.state)),
      node.at_fault && make("div", {}, make("em", {}, "Root cause"), why(node.verdict)),
    ),
    (node.links.length > 0 || rest) && make("ul", {}, node.links.map(chain), rest),
  );
}

function condition(one) {
  const listener = one.listener ?? one.parent?.section_name;
  const scope = [`${one.type}=${one.status}`, one.parent && title(one.parent), listener && `listener ${listener}`];
  scope.push(one.parent?.port && `port ${one.parent.port}`);
  const where = make("small", {}, scope.filter(Boolean).join(", "));
  return make("li", {}, badge(one.state), make("div", {}, where, make("div", {}, why(one))));
}

// A lone condition of the whole resource says no more than the reason does.
function conditions({ conditions: all }) {
  if (all.length < 2 && !all.some((one) => one.parent || one.listener)) return [];
  return [make("h3", {}, "Conditions"), make("ul", { class: "conditions" }, all.map(condition))];
}

export function detail({ chain: top, transitions }) {
  const { verdict } = top;
  const revisions = `Revision ${verdict.revision ?? "none"}; in effect: ${verdict.active_revision ?? "none"}`;
  const transition = (one) => make("li", {}, moment(one.at), badge(one.state), why(one));
  return [
    make("p", {}, badge(verdict.state), " ", why(verdict)),
    make("small", {}, revisions),
    ...conditions(verdict),
    make("h3", {}, "Dependency chain"),
    make("ul", { class: "chain" }, chain(top)),
    make("h3", {}, "Recent transitions"),
    transitions.length
      ? make("ol", { class: "transitions" }, transitions.map(transition))
      : make("small", {}, "None lately."),
  ];
}
