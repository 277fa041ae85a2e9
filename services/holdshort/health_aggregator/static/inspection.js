// Turns what xds knows into elements: proxies, certificates, and a route with its traffic.

import { badge, link, make, number } from "./elements.js";

const PLOT_HEIGHT = 40;
const DAY_MS = 86_400_000;

const note = (text) => make("li", {}, make("small", {}, text));
const row = (state, name, detail) =>
  make("li", {}, badge(state), make("div", {}, name, " ", make("span", { class: "why" }, detail)));
const problemsFirst = (a, b) => (a.state === "ok") - (b.state === "ok");

export function proxies(found) {
  if (!found) return [note("xds does not answer.")];
  const rows = found.proxies.map((proxy) => {
    const [kind, namespace, ...name] = proxy.node.split(".");
    const facts = [
      proxy.address,
      proxy.behind > 0 && `${number(proxy.behind)} behind`,
      kind === "gateway" && !proxy.observes && "observes nothing",
      proxy.last_refusal && `last refusal: ${proxy.last_refusal}`,
    ];
    const title = `${kind === "gateway" ? "Gateway" : "Dataplane"} ${namespace}/${name.join(".")}`;
    return { state: proxy.behind > 0 ? "warn" : "ok", title, facts: facts.filter(Boolean).join(", ") };
  });
  if (!rows.length) return [note("None is connected.")];
  return rows.toSorted(problemsFirst).map((one) => row(one.state, make("strong", {}, one.title), one.facts));
}

function expiry(at, now) {
  const days = Math.trunc((new Date(at) - now * 1000) / DAY_MS);
  const distance = new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(days, "day");
  return `${new Date(at) > now * 1000 ? "expires" : "expired"} ${distance} (${at.slice(0, 10)})`;
}

export function certificates(found, { now }) {
  if (!found) return [note("xds does not answer.")];
  if (!found.certificates.length) return [note("No listener has one.")];
  return found.certificates.toSorted(problemsFirst).map(({ secret, names, expires_at, state }) => {
    const name = secret.replace(/^secret\.([^.]*)\./, "$1/");
    return row(state, link(secret, name), [expiry(expires_at, now), ...names].join(", "));
  });
}

function plot(traffic, { now, seconds, step }) {
  const count = seconds / step;
  const first = (Math.floor(now / step) - count + 1) * step;
  const steps = Array.from({ length: count }, (_, index) => traffic[first + index * step] ?? [0, 0]);
  const [requests, errors] = [0, 1].map((part) => steps.reduce((sum, one) => sum + one[part], 0));
  const span = `the last ${seconds / 60} minutes`;
  if (!requests) return make("small", {}, `No request reached its backends in ${span}.`);
  const peak = Math.max(...steps.map(([all]) => all));
  const bar = (index, value, kind) => {
    const height = Math.max((value / peak) * PLOT_HEIGHT, 1);
    return value > 0 && make("rect", { class: kind, x: index, y: PLOT_HEIGHT - height, width: 0.8, height });
  };
  const bars = steps.map(([all, failed], index) => {
    const at = new Date((first + index * step) * 1000).toLocaleTimeString();
    const title = make("title", {}, `${at}: ${number(all)} requests, ${number(failed)} errors`);
    return all > 0 && make("g", {}, title, bar(index, all, "requests"), bar(index, failed, "errors"));
  });
  const totals = `${number(requests)} requests and ${number(errors)} errors in ${span}`;
  const frame = { viewBox: `0 0 ${count} ${PLOT_HEIGHT}`, preserveAspectRatio: "none" };
  return make(
    "figure",
    {},
    make("svg", { ...frame, role: "img", "aria-label": totals }, bars),
    make(
      "figcaption",
      {},
      make("span", { class: "requests" }, `${number(requests)} requests`),
      make("span", { class: "errors" }, `${number(errors)} errors`),
      `in ${span}, at most ${number(peak)} in ${step} s. Other routes to the same backends count too.`,
    ),
  );
}

function backend({ name, endpoints, left_out }) {
  const endpoint = ({ address, state, error }) =>
    row(state ?? "unknown", make("code", {}, address), state ? error : "not probed");
  const rest = left_out > 0 ? note(`and ${number(left_out)} more`) : !endpoints.length && note("None is ready.");
  return make("div", {}, make("small", {}, name), make("ul", { class: "facts" }, endpoints.map(endpoint), rest));
}

export function route(found, window) {
  if (!found?.route) return [];
  const { hosts, matches, backends, traffic } = found.route;
  const codes = (texts) => make("dd", {}, texts.map((text) => make("code", {}, text)));
  const named = hosts.map((host) => (host === "*" ? "any host" : host));
  const requests = make("dl", {}, make("dt", {}, "Hosts"), codes(named), make("dt", {}, "Matches"), codes(matches));
  if (!backends.length) return [requests];
  return [requests, make("h3", {}, "Traffic"), plot(traffic, window), make("h3", {}, "Endpoints"), ...backends.map(backend)];
}
