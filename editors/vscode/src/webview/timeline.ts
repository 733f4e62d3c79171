// Draws a timeline: a row for each unit, a lane for each of its slots, and time to the right.

import type { Timeline } from "../protocol";

declare function acquireVsCodeApi(): { postMessage(message: "ready" | number): void };

const host = acquireVsCodeApi();
const SVG = "http://www.w3.org/2000/svg";
/** The lines that hold units longest get a colour each. The rest share grey. */
const COLOURS = 8;
const LANE_HEIGHT = 11;

addEventListener("message", (event: MessageEvent<Timeline>) => draw(event.data));
host.postMessage("ready");

function draw(timeline: Timeline): void {
  const lanesOf = new Map(timeline.units.map(({ unit, lanes }) => [unit, lanes]));
  const held = timeline.places.map(() => 0);
  for (const { place, length, unit } of timeline.bars) {
    if (place !== null) {
      held[place] = (held[place] ?? 0) + length / (lanesOf.get(unit) ?? 1);
    }
  }
  const ranked = [...held.keys()]
    .filter((index) => timeline.places[index])
    .sort((a, b) => (held[b] ?? 0) - (held[a] ?? 0));
  const colour = (place: number | null): string => {
    const rank = place === null ? -1 : ranked.indexOf(place);
    return rank >= 0 && rank < COLOURS ? `c${rank}` : "other";
  };

  const labels = element("div", "labels");
  const rows = element("div", "rows");
  for (const { unit, label, lanes } of timeline.units) {
    const bars = timeline.bars.filter((bar) => bar.unit === unit);
    const busy = bars.reduce((sum, { length }) => sum + length, 0) / (lanes * timeline.bundles);
    const name = element("div", "label", label);
    name.append(
      element("span", "quiet", busy > 0 && busy < 0.005 ? "<1%" : `${Math.round(busy * 100)}%`),
    );
    const row = svg("svg", {
      viewBox: `0 0 ${timeline.bundles} ${lanes}`,
      preserveAspectRatio: "none",
    });
    name.style.height = row.style.height = `${Math.max(lanes, 2) * LANE_HEIGHT}px`;
    for (const { start, length, lane, place } of bars) {
      const rect = svg("rect", {
        x: start,
        y: lanes - 1 - lane,
        width: length,
        height: 1,
        class: colour(place),
      });
      link(rect, place);
      row.append(rect);
    }
    labels.append(name);
    rows.append(row);
  }
  rows.append(axis(timeline.bundles));

  const legend = element("div", "legend");
  const byLine = [...ranked].sort(
    (a, b) => (timeline.places[a]?.line ?? 0) - (timeline.places[b]?.line ?? 0),
  );
  for (const index of byLine) {
    const entry = element("button", "entry");
    const place = timeline.places[index];
    entry.append(
      element("span", `swatch ${colour(index)}`),
      element("span", "quiet number", `${place?.line}`),
      element("code", "", place?.text),
    );
    link(entry, index);
    legend.append(entry);
  }

  const scroller = element("div", "scroller");
  scroller.append(rows);
  const chart = element("div", "chart");
  chart.append(labels, scroller);
  const help =
    "Empty space is an idle unit. Point at a bar or a line to pick it out, and click to go there. Waits for transfers are not drawn.";
  document.body.replaceChildren(
    element("h2", "", timeline.title),
    element("p", "quiet", timeline.summary),
    chart,
    zoom(rows, timeline.bundles),
    legend,
    element("p", "quiet", help),
  );
}

/** Pointing at `node` picks out all that belongs to its line, which works without colour. */
function link(node: HTMLElement | SVGElement, place: number | null): void {
  if (place === null) {
    return;
  }
  node.dataset.place = `${place}`;
  const pickOut = (isOn: boolean) => (): void => {
    document.body.classList.toggle("picking", isOn);
    document
      .querySelectorAll(`[data-place="${place}"]`)
      .forEach((other) => other.classList.toggle("picked", isOn));
  };
  ["pointerenter", "focus"].forEach((type) => node.addEventListener(type, pickOut(true)));
  ["pointerleave", "blur"].forEach((type) => node.addEventListener(type, pickOut(false)));
  node.addEventListener("click", () => host.postMessage(place));
}

function axis(cycles: number): HTMLElement {
  const power = 10 ** Math.floor(Math.log10(Math.max(cycles / 4, 1)));
  const step =
    [1, 2, 5, 10].map((factor) => factor * power).find((size) => cycles / size <= 8) ?? power;
  const ticks = element("div", "axis quiet");
  for (let cycle = 0; cycle < cycles * 0.95; cycle += step) {
    const tick = element("span", "", cycle === 0 ? "cycle 0" : cycle.toLocaleString("en"));
    tick.style.left = `${(cycle / cycles) * 100}%`;
    ticks.append(tick);
  }
  return ticks;
}

function zoom(rows: HTMLElement, cycles: number): HTMLElement {
  const slider = document.createElement("input");
  Object.assign(slider, {
    type: "range",
    min: 0,
    max: Math.max(Math.log2(cycles / 60), 1),
    step: 0.1,
    value: 0,
  });
  slider.addEventListener(
    "input",
    () => (rows.style.width = `${100 * 2 ** slider.valueAsNumber}%`),
  );
  const label = element("label", "zoom quiet", "zoom");
  label.append(slider);
  return label;
}

function element(tag: string, className: string, text = ""): HTMLElement {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function svg(tag: string, attributes: Record<string, string | number>): SVGElement {
  const node = document.createElementNS(SVG, tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, `${value}`));
  return node;
}
