// Sketchray's encodings, each after its file in trainers/strokes. model.json has test vectors.

import { distance, extent, inkOf, moved } from "./strokes.js";

const [EARLY, LATE, LEFTWARD, UPWARD, FIRST, CLOSED, SHORT, LIFTED, STARTS, ENDS, CORNERS, BENDS] = [
  4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
];
const clamp = (value) => Math.min(Math.max(value, 0), 1);
const totalInk = (strokes) => strokes.reduce((sum, stroke) => sum + inkOf(stroke), 1e-6);

export function encode({ strokes, side }, { name, size, points, line_width: width, keep_size: keepSize }) {
  const plain = (shape, levels) => ({ shape, values: Float32Array.from(levels, (level) => level / 255) });
  const view = (shape, levels) => (keepSize ? plain(...withSize(shape, levels, side)) : plain(shape, levels));
  const picture = (levels) => view([size, size, levels.length / size / size], levels);
  const lines = (shade) => grey(strokes, size, width, shade);
  const byStroke = (order) => 255 - 13 * Math.min(order, 10);
  const byProgress = (_, i, count) => 255 - ((i * Math.trunc((192 << 16) / count)) >> 16);
  const views = {
    pen: () => picture(pen(strokes, size)),
    points: () => view([points, 6], sequence(strokes, points)),
    strokes: () => view([8, 20], summaries(strokes)),
    directions: () => picture(directions(strokes, size)),
    grey: () => picture(lines(byStroke)),
    order: () => {
      const planes = [() => 255, byStroke, byProgress].map(lines);
      return picture(Array.from(planes[0]).flatMap((_, at) => planes.map((plane) => plane[at])));
    },
  };
  return ({ both: ["pen", "points"], all: ["pen", "points", "strokes"] }[name] ?? [name]).map((each) => views[each]());
}

// Returns the shape and the levels, with three more channels that tell the drawing's size.
function withSize(shape, levels, side) {
  const octaves = Math.log2(Math.min(Math.max(side, 2 ** -8), 2 ** 16));
  const angle = (2 * Math.PI * octaves) / 8;
  const added = [(octaves + 8) / 24, (1 + Math.cos(angle)) / 2, (1 + Math.sin(angle)) / 2];
  const channels = shape.at(-1);
  const joined = [];
  for (let at = 0; at < levels.length; at += channels) {
    joined.push(...levels.slice(at, at + channels), ...added.map((value) => Math.trunc(value * 255 + 0.5)));
  }
  return [[...shape.slice(0, -1), channels + added.length], joined];
}

// Small maps, in which ink is shared among the four nearest cells.
class Maps {
  constructor(size, planes) {
    Object.assign(this, { size, planes, cells: new Float32Array(size * size * planes) });
  }

  mark([x, y], plane, ink) {
    const [column, row] = [Math.trunc(x), Math.trunc(y)];
    for (const [c, across] of [[column, 1 - (x - column)], [column + 1, x - column]]) {
      for (const [r, down] of [[row, 1 - (y - row)], [row + 1, y - row]]) {
        if (c < this.size && r < this.size) this.cells[(r * this.size + c) * this.planes + plane] += ink * across * down;
      }
    }
  }

  // `inkAt` gives [plane, ink] pairs for a share of the way.
  line(from, to, samplesPerCell, inkAt) {
    const length = distance(from, to);
    const samples = Math.trunc(length * samplesPerCell) + 1;
    for (let sample = 0; sample < samples; sample++) {
      const along = (sample + 0.5) / samples;
      const point = [from[0] + (to[0] - from[0]) * along, from[1] + (to[1] - from[1]) * along];
      for (const [plane, ink] of inkAt(along)) if (ink) this.mark(point, plane, (ink * length) / samples);
    }
  }

  levels() {
    return this.cells.map((ink) => Math.trunc(Math.sqrt(clamp(ink / 4)) * 255 + 0.5));
  }
}

// Stretches the shorter side part of the way.
function fillingTheSquare(placed, side) {
  const [fillX, fillY] = [0, 1].map((axis) => {
    const [low, high] = extent(placed, axis);
    const [middle, gain] = [(low + high) / 2, 1 / Math.sqrt(Math.max(high - low, 0.1))];
    return (value) => clamp(middle + (value - middle) * gain) * side;
  });
  return moved(placed, (x, y) => [fillX(x), fillY(y)]);
}

function pen(placed, size) {
  const strokes = fillingTheSquare(placed, size - 1);
  const [maps, total] = [new Maps(size, 16), totalInk(strokes)];
  let drawn = 0;
  strokes.forEach((stroke, order) => {
    const [whole, gap] = [inkOf(stroke) + 1e-6, distance(stroke[0], stroke.at(-1))];
    maps.mark(stroke[0], STARTS, 1.5);
    maps.mark(stroke.at(-1), ENDS, 1.5);
    if (order) maps.line(strokes[order - 1].at(-1), stroke[0], 1.2, () => [[LIFTED, 0.3]]);
    for (let i = 1; i < stroke.length; i++) {
      const [from, to, next] = [stroke[i - 1], stroke[i], stroke[i + 1]];
      const length = distance(from, to);
      if (!length) continue;
      const [dx, dy] = [(to[0] - from[0]) / length, (to[1] - from[1]) / length];
      const [level, slant, late] = [dx * dx - dy * dy, 2 * dx * dy, (drawn + length / 2) / total];
      const ink = [
        ...[level, slant, -level, -slant].map((part, plane) => [plane, Math.max(part, 0) ** 2]),
        [EARLY, (1 - late) ** 2],
        [LATE, late ** 2],
        [LEFTWARD, Math.max(-dx, 0)],
        [UPWARD, Math.max(-dy, 0)],
        [FIRST, Number(order === 0)],
        [CLOSED, Math.max(1 - (5 * gap) / whole, 0)],
        [SHORT, Math.max(1 - whole / (0.6 * size), 0)],
      ];
      maps.line(from, to, 1.2, () => ink);
      drawn += length;
      if (next && distance(to, next)) {
        const turn = Math.max(1 - (dx * (next[0] - to[0]) + dy * (next[1] - to[1])) / distance(to, next), 0);
        maps.mark(to, CORNERS, turn * turn);
        maps.mark(to, BENDS, 2 * Math.sqrt(turn) * Math.max(1 - turn, 0));
      }
    }
  });
  return maps.levels();
}

function directions(placed, size) {
  const strokes = moved(placed, (x, y) => [x * (size - 1), y * (size - 1)]);
  const [maps, total] = [new Maps(size, 8), totalInk(strokes)];
  let drawn = 0;
  for (const stroke of strokes) {
    maps.mark(stroke[0], 4, 1);
    maps.mark(stroke.at(-1), 5, 1);
    for (let i = 1; i < stroke.length; i++) {
      const [from, to, length] = [stroke[i - 1], stroke[i], distance(stroke[i - 1], stroke[i])];
      const turn = Math.atan2(to[1] - from[1], to[0] - from[0]) * (4 / Math.PI) + 8;
      const [plane, blend] = [Math.trunc(turn), turn % 1];
      maps.line(from, to, 1.5, (along) => {
        const late = (drawn + length * along) / total;
        return [[plane & 3, 1 - blend], [(plane + 1) & 3, blend], [6, 1 - late], [7, late]];
      });
      drawn += length;
    }
  }
  return maps.levels();
}

function sequence(strokes, count) {
  const PAUSE = 0.1; // Each stroke counts as this much longer, so that dots get points too.
  const lines = strokes.flatMap((stroke) =>
    stroke.map((to, i) => ({ from: stroke[i && i - 1], to, starts: !i, length: i ? distance(stroke[i - 1], to) : PAUSE })),
  );
  const spacing = lines.reduce((sum, line) => sum + line.length, 0) / count;
  const values = [];
  for (let [index, i, passed, fresh] = [0, 0, 0, true]; index < count; index++, fresh = false) {
    while (i < lines.length - 1 && passed + lines[i].length < (index + 0.5) * spacing) {
      passed += lines[i++].length;
      fresh ||= lines[i].starts;
    }
    const { from, to } = lines[i];
    const [dx, dy, length] = [to[0] - from[0], to[1] - from[1], Math.max(lines[i].length, 1e-9)];
    const along = Math.min(((index + 0.5) * spacing - passed) / length, 1);
    values.push(from[0] + dx * along, from[1] + dy * along, (1 + dx / length) / 2, (1 + dy / length) / 2);
    values.push(Number(fresh), Math.sqrt((spacing * count) / 25));
  }
  return values.map((value) => Math.trunc(clamp(value) * 255 + 0.5));
}

function summaries(placed) {
  const rows = fillingTheSquare(placed, 1).slice(0, 8);
  const values = rows.flatMap((stroke, order) => [1, order / 12, placed.length / 16, ...measurements(stroke)]);
  return Array.from({ length: 8 * 20 }, (_, at) => Math.trunc(clamp(values[at] ?? 0) * 255 + 0.5));
}

function measurements(stroke) {
  const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
  const [[left, right], [top, bottom]] = [extent([stroke], 0), extent([stroke], 1)];
  const [width, height, length] = [right - left, bottom - top, inkOf(stroke) + 1e-6];
  const [[startX, startY], [endX, endY]] = [stroke[0], stroke.at(-1)];
  const lines = stroke
    .slice(1)
    .map(([x, y], i) => ({ x, y, dx: x - stroke[i][0], dy: y - stroke[i][1], step: distance(stroke[i], [x, y]) }))
    .filter(({ step }) => step);
  const turns = lines.slice(1).map(({ dx, dy }, i) => {
    const last = lines[i];
    return Math.atan2(last.dx * dy - last.dy * dx, last.dx * dx + last.dy * dy) / Math.PI;
  });
  const area = sum(lines, ({ x, y, dx, dy }) => ((x - startX) * dy - (y - startY) * dx) / 2);
  return [
    ...[(left + right) / 2, (top + bottom) / 2, width, height, width / (width + height + 1e-3)],
    ...[Math.sqrt(length / 6), (1 + area / (width * height + 1e-3)) / 2],
    ...[distance(stroke[0], stroke.at(-1)) / length, (1 + endX - startX) / 2, (1 + endY - startY) / 2],
    sum(lines, ({ dx, step }) => (dx * dx) / step) / length,
    0.5 + sum(lines, ({ dx, dy, step }) => (dx * dy) / step) / length,
    sum(lines, ({ dx, dy, step }) => (2 * dx * dy) ** 2 / step ** 3) / length,
    0.5 + sum(turns, (turn) => turn * Math.min(1, 12 * (1 - Math.abs(turn)))) / 6,
    Math.sqrt(sum(turns, Math.abs) / 12),
    Math.sqrt(sum(turns, (turn) => turn ** 2) / 8),
    Math.sqrt(sum(turns, (turn) => Math.abs(turn) ** 5) / 5),
  ];
}

// Anti-aliased lines. Each is drawn along its longer axis u, one cross-section at a time.
function grey(placed, size, width, shadeOf) {
  const [canvas, margin, radius] = [new Uint8Array(size * size), 1.1 * width + 0.55, width / 2];
  const strokes = moved(placed, (x, y) => [x, y].map((value) => value * (size - 2 * margin) + margin));
  strokes.forEach((stroke, order) =>
    stroke.forEach((to, i) => {
      const from = stroke[i && i - 1];
      const steep = Math.abs(to[1] - from[1]) >= Math.abs(to[0] - from[0]);
      const [u0, u1, v0, v1] = steep ? [from[1], to[1], from[0], to[0]] : [from[0], to[0], from[1], to[1]];
      const slope = u1 === u0 ? 0 : (v1 - v0) / (u1 - u0);
      const [secant, shade] = [Math.sqrt(1 + slope * slope), shadeOf(order, i, stroke.length)];
      const [start, stop] = [Math.min(u0, u1) - radius / secant, Math.max(u0, u1) + radius / secant];
      const thickness = width * (1 + ((Math.SQRT2 - 1) * Math.round(((secant - 1) * 7) / (Math.SQRT2 - 1))) / 7);
      for (let u = Math.floor(start); u <= stop; u++) {
        const ink = (Math.trunc((Math.min(stop, u + 1) - Math.max(start, u)) * 256) * shade) >> 8;
        const edge = Math.floor((v0 + slope * (u + 0.5 - u0) - radius * secant) * 32 + 0.5) / 32;
        for (let v = Math.floor(edge); v < edge + thickness; v++) {
          const cover = Math.trunc(256 * (Math.min(edge + thickness, v + 1) - Math.max(edge, v)));
          const at = steep ? u * size + v : v * size + u;
          canvas[at] = Math.max(canvas[at], (cover * ink) >> 8);
        }
      }
    }),
  );
  return canvas;
}
