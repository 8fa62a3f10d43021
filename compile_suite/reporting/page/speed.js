// The two plots of timed cells. `timed`, `add` and `find` come from page.js, which stands before this.
const PLOT = { width: 520, left: 56, right: 16, row: 38, height: 260, bottom: 36 };

function draw(parent, tag, attributes = {}, text = "") {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  Object.entries(attributes).forEach(([name, value]) => shape.setAttribute(name, value));
  shape.textContent = text;
  return shape;
}

const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from)) * (end - start);
const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((it) => it * power).find((it) => most / it <= 6);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}

function newPlot(figure, caption, height) {
  figure.replaceChildren();
  add(figure, "figcaption", caption);
  return draw(figure, "svg", { viewBox: `0 0 ${PLOT.width} ${height}`, role: "group", "aria-label": caption });
}

// The axis is logarithmic, so that half as fast and twice as fast lie equally far from eager.
function drawSpeedups() {
  const bottom = timed.length * PLOT.row + 6;
  const plot = newPlot(find("#speedups"), "Speed-up over eager and its interval, on a logarithmic axis", bottom + 22);
  const ends = timed.flatMap(({ cost }) => [cost.speedup_low, cost.speedup_high]).map(Math.log2);
  const [least, most] = [Math.floor(Math.min(-1, ...ends)), Math.ceil(Math.max(1, ...ends))];
  const place = scale(least, most, PLOT.right + 8, PLOT.width - PLOT.right - 8);
  const x = (speedup) => place(Math.log2(speedup));
  const every = Math.ceil((most - least) / 8);
  for (let power = Math.ceil(least / every) * every; power <= most; power += every) {
    draw(plot, "line", { x1: place(power), x2: place(power), y1: 0, y2: bottom, class: power ? "grid" : "eager" });
    const label = !power ? "eager" : power > 0 ? `${2 ** power}×` : `1/${2 ** -power}`;
    draw(plot, "text", { x: place(power), y: bottom + 15, "text-anchor": "middle" }, label);
  }
  timed.forEach((cell, index) => {
    const { cost, figures } = cell;
    const [top, y] = [index * PLOT.row, index * PLOT.row + 27];
    const row = draw(plot, "g", { class: `speedup ${figures.speed.replace(" ", "-")}`, tabindex: 0, role: "button" });
    draw(row, "title", {}, cell.name);
    draw(row, "rect", { x: 0, y: top, width: PLOT.width, height: PLOT.row });
    draw(row, "text", { x: 4, y: top + 15 }, cell.name.length > 54 ? `…${cell.name.slice(-53)}` : cell.name);
    draw(row, "text", { x: PLOT.width - 4, y: top + 15, "text-anchor": "end" }, `${figures["speed-up"]}, ${figures.speed}`);
    draw(row, "line", { x1: x(cost.speedup_low), x2: x(cost.speedup_high), y1: y, y2: y });
    draw(row, "circle", { cx: x(cost.speedup), cy: y, r: 3.5 });
    row.onclick = row.onfocus = () => choose(row, cell);
    if (!index) choose(row, cell);
  });
}

function choose(row, cell) {
  find("#speedups [aria-pressed]")?.removeAttribute("aria-pressed");
  row.setAttribute("aria-pressed", true);
  drawTotals(cell);
}

function drawTotals({ name, cost, figures }) {
  const plot = newPlot(find("#break-even"), `Total time of ${name}. Break-even: ${figures["break-even"]}`, PLOT.height);
  const lines = [
    ["eager", "eager", 0, cost.eager_seconds],
    ["cold", "compiled, cold", cost.compile_seconds, cost.seconds],
    ["warm", "compiled, warm caches", cost.warm_compile_seconds, cost.seconds],
  ];
  // Without a break-even point, go as far as it takes for the slopes to outweigh the compile time.
  const calls = Math.max(10, 2 * (cost.break_even_calls ?? cost.compile_seconds / cost.eager_seconds));
  const seconds = Math.max(...lines.map(([, , start, each]) => start + each * calls));
  const floor = PLOT.height - PLOT.bottom;
  const [x, y] = [scale(0, calls, PLOT.left, PLOT.width - PLOT.right), scale(0, seconds, floor, 8)];
  for (const tick of ticks(seconds)) {
    draw(plot, "line", { x1: x(0), x2: x(calls), y1: y(tick), y2: y(tick), class: "grid" });
    draw(plot, "text", { x: x(0) - 6, y: y(tick) + 4, "text-anchor": "end" }, `${brief(tick)} s`);
  }
  ticks(calls).forEach((tick) => draw(plot, "text", { x: x(tick), y: floor + 15, "text-anchor": "middle" }, brief(tick)));
  draw(plot, "text", { x: x(calls / 2), y: floor + 31, "text-anchor": "middle" }, "calls");
  lines.forEach(([kind, label, start, each], index) => {
    draw(plot, "line", { x1: x(0), y1: y(start), x2: x(calls), y2: y(start + each * calls), class: `total ${kind}` });
    draw(plot, "line", { x1: x(0) + 10, x2: x(0) + 34, y1: 16 + index * 16, y2: 16 + index * 16, class: kind });
    draw(plot, "text", { x: x(0) + 40, y: 20 + index * 16 }, label);
  });
  if (!cost.break_even_calls) return;
  const [cx, cy] = [x(cost.break_even_calls), y(cost.break_even_calls * cost.eager_seconds)];
  draw(plot, "circle", { cx, cy, r: 4.5 });
  draw(plot, "text", { x: cx - 8, y: cy - 8, "text-anchor": "end" }, `${cost.break_even_calls.toLocaleString("en")} calls`);
}

find("#speed").hidden = !timed.length;
if (timed.length) drawSpeedups();
