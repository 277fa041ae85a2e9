// The small elements that every part of the page uses. Text only ever becomes text nodes, never markup.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "rect", "title"]);
const STATES = {
  ok: ["✓", "ok"],
  warn: ["!", "warn"],
  not_ready: ["…", "not ready"],
  error: ["✕", "error"],
  gone: ["–", "gone"],
  unknown: ["?", "unknown"],
};

export function make(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function badge(state) {
  const [sign, word] = STATES[state];
  return make("span", { class: `badge ${state}` }, make("b", { "aria-hidden": true }, sign), word);
}

export function why({ reason, message }) {
  return make("span", { class: "why" }, reason && make("code", {}, reason), " ", message);
}

export function link(key, text) {
  if (key.startsWith("component.")) return make("strong", {}, text);
  return make("a", { href: `#${encodeURIComponent(key)}` }, text);
}

export const number = (value) => value.toLocaleString("en");
export const moment = (at) => make("time", { datetime: at, title: at }, new Date(at).toLocaleTimeString());
