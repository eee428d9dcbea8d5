// Shows a frame with its labels and the guess, and turns pointers into edits.
//
// Class ids live in byte arrays, and shapes are drawn into those here. Canvases only show them.

import { VOID, runsOf } from "./edits.js";

const STROKE_ALPHA = 215, ACCEPTED_ALPHA = 135, GUESS_ALPHA = 88;
const MAX_ZOOM = 48, CLOSING_DISTANCE = 10;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// A picture of a map, of which rows can be drawn again.
class Layer {
  constructor(width, height) {
    this.canvas = Object.assign(document.createElement("canvas"), { width, height });
  }

  // `colorAt` takes a pixel's index, and gives its bytes as 0xAABBGGRR.
  paint(colorAt, [left, top, right, bottom] = [0, 0, this.canvas.width, this.canvas.height]) {
    if (right <= left || bottom <= top) return;
    const image = new ImageData(right - left, bottom - top);
    const words = new Uint32Array(image.data.buffer), width = this.canvas.width;
    for (let y = top, at = 0; y < bottom; y++) for (let x = left; x < right; x++) words[at++] = colorAt(y * width + x);
    this.canvas.getContext("2d").putImageData(image, left, top);
  }
}

export class Easel {
  // `onEdit` takes 'paint' or 'accept', and the runs.
  constructor(canvas, onEdit) {
    Object.assign(this, { canvas, onEdit, tool: "brush", size: 8, classId: null, showsGuess: true, showsDoubt: false });
    Object.assign(this, { colors: new Uint32Array(256), pointers: new Map(), corners: [], view: { x: 0, y: 0, zoom: 1 } });
    new ResizeObserver(() => this.fit()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    for (const kind of ["pointerup", "pointercancel"]) canvas.addEventListener(kind, (event) => this.release(event));
    canvas.addEventListener("pointerleave", () => ((this.cursor = null), this.draw()));
    canvas.addEventListener("dblclick", () => this.closePolygon());
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -150, 150) / 400), this.onScreen(event));
    }, { passive: false });
  }

  isLabel = (id) => this.colors[id] !== 0;

  setClasses(classes) {
    this.colors.fill(0);
    for (const { id, color } of classes) {
      const [red, green, blue] = [1, 3, 5].map((at) => parseInt(color.substr(at, 2), 16));
      this.colors[id] = 0xff000000 | (blue << 16) | (green << 8) | red;
    }
    if (this.picture) this.setMaps(this.maps), this.setGuess(this.guess);
  }

  // Takes the picture, and [labels, accepted].
  setFrame(picture, maps) {
    const keepsView = picture.width === this.width && picture.height === this.height;
    Object.assign(this, { picture, width: picture.width, height: picture.height, stroke: null, corners: [] });
    this.labelLayer = new Layer(this.width, this.height);
    this.setGuess(null);
    this.setMaps(maps);
    if (!keepsView) this.fit();
  }

  setMaps(maps) {
    this.maps = maps;
    this.paintLabels();
  }

  // Takes {width, height, planes}, whose planes are the classes and the doubt from 0 to 31.
  setGuess(guess) {
    this.guess = guess?.planes ? guess : null;
    if (this.guess) {
      const [[ids, doubt], { width, height }] = [guess.planes, guess];
      this.guessLayer = new Layer(width, height);
      this.guessLayer.paint((pixel) => {
        if (this.showsDoubt) return (Math.min(255, 16 * doubt[pixel]) << 24) | 0x00e0ff;
        const isEdge = (pixel % width > 0 && ids[pixel] !== ids[pixel - 1]) || (pixel >= width && ids[pixel] !== ids[pixel - width]);
        return this.tinted(ids[pixel], isEdge ? STROKE_ALPHA : GUESS_ALPHA);
      });
    }
    this.draw();
  }

  tinted(id, alpha) {
    return this.colors[id] && (this.colors[id] & 0xffffff) | (alpha << 24);
  }

  paintLabels(box) {
    const [[labels, accepted], stroke] = [this.maps, this.stroke];
    this.labelLayer.paint((pixel) => {
      if (stroke?.marks[pixel]) return this.tinted(stroke.value, STROKE_ALPHA);
      return this.tinted(labels[pixel], labels[pixel] === accepted[pixel] ? ACCEPTED_ALPHA : STROKE_ALPHA);
    }, box);
    this.draw();
  }

  // The view.

  fit() {
    const { clientWidth, clientHeight } = this.canvas;
    if (!this.picture || !clientWidth) return;
    const zoom = (this.fittingZoom = 0.98 * Math.min(clientWidth / this.width, clientHeight / this.height));
    this.view = { zoom, x: (clientWidth - zoom * this.width) / 2, y: (clientHeight - zoom * this.height) / 2 };
    this.draw();
  }

  zoomBy(factor, [x, y] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const view = this.view;
    factor = clamp(view.zoom * factor, this.fittingZoom / 2, Math.max(MAX_ZOOM, this.fittingZoom)) / view.zoom;
    this.view = { zoom: view.zoom * factor, x: x - (x - view.x) * factor, y: y - (y - view.y) * factor };
    this.draw();
  }

  onScreen(event) {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  inPicture(event) {
    const [x, y] = this.onScreen(event);
    return [(x - this.view.x) / this.view.zoom, (y - this.view.y) / this.view.zoom];
  }

  draw() {
    this.pendingDraw ??= requestAnimationFrame(() => {
      this.pendingDraw = null;
      if (this.picture) this.drawNow();
    });
  }

  drawNow() {
    const { canvas, view: { x, y, zoom } } = this, ratio = devicePixelRatio;
    Object.assign(canvas, { width: canvas.clientWidth * ratio, height: canvas.clientHeight * ratio });
    canvas.classList.toggle("panning", this.tool === "pan" || Boolean(this.holdsSpace));
    const pen = canvas.getContext("2d");
    pen.setTransform(zoom * ratio, 0, 0, zoom * ratio, x * ratio, y * ratio);
    pen.imageSmoothingEnabled = zoom < 4;
    pen.imageSmoothingQuality = "medium";
    pen.drawImage(this.picture, 0, 0);
    if (this.guess && (this.showsGuess || this.showsDoubt)) pen.drawImage(this.guessLayer.canvas, 0, 0, this.width, this.height);
    pen.imageSmoothingEnabled = zoom < 1;
    pen.drawImage(this.labelLayer.canvas, 0, 0);
    pen.beginPath();
    if (this.corners.length) {
      pen.arc(...this.corners[0], 5 / zoom, 0, 2 * Math.PI);
      for (const point of [...this.corners, ...(this.cursor ? [this.cursor] : [])]) pen.lineTo(...point);
    } else if (this.cursor && (this.tool === "brush" || this.tool === "eraser")) {
      pen.arc(...this.cursor, this.size / 2, 0, 2 * Math.PI);
    }
    for (const [style, width] of [["#000a", 3], ["#fff", 1.2]]) {
      Object.assign(pen, { strokeStyle: style, lineWidth: width / zoom }).stroke();
    }
  }

  // Pointers. Once a pen has been used, fingers only move the view.

  press(event) {
    if (!this.picture) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.hasPen ||= event.pointerType === "pen";
    if (event.pointerType === "touch" && this.hasPen && this.stroke) return; // A resting palm.
    if (event.pointerType !== "touch") this.pointers.clear();
    this.pointers.set(event.pointerId, this.onScreen(event));
    const isPenEraser = event.button === 5;
    this.isPanning = this.pointers.size > 1 || this.tool === "pan" || this.holdsSpace ||
      (event.button > 0 && !isPenEraser) || (event.pointerType === "touch" && this.hasPen);
    if (this.isPanning) {
      if (this.stroke) (this.stroke = null), this.paintLabels(); // It was the first finger of two.
    } else if (this.tool === "eraser" || isPenEraser || (this.tool === "brush" && this.classId !== null)) {
      this.begin(this.tool === "eraser" || isPenEraser ? VOID : this.classId);
      this.extend(this.inPicture(event));
    }
  }

  move(event) {
    const before = this.pointers.get(event.pointerId), now = this.onScreen(event);
    this.cursor = this.inPicture(event);
    if (before && this.isPanning) {
      const other = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
      const apart = ([x, y]) => Math.max(Math.hypot(x - other[0], y - other[1]), 1);
      this.view.x += (now[0] - before[0]) / this.pointers.size;
      this.view.y += (now[1] - before[1]) / this.pointers.size;
      if (other) this.zoomBy(apart(now) / apart(before), [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2]);
    } else if (before && this.stroke) {
      const finer = event.getCoalescedEvents?.() ?? [];
      for (const each of finer.length ? finer : [event]) this.extend(this.inPicture(each));
    }
    if (before) this.pointers.set(event.pointerId, now);
    this.draw();
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId) || this.isPanning) return;
    const point = this.inPicture(event);
    if (this.stroke) this.finish();
    else if (event.type === "pointercancel") return;
    else if (this.tool === "region") this.acceptRegion(point);
    else if (this.tool === "polygon" && this.classId !== null) this.addCorner(point);
  }

  // Shapes.

  begin(value) {
    this.stroke = { value, marks: new Uint8Array(this.width * this.height), top: this.height, bottom: 0 };
  }

  // Marks each pixel whose centre lies within the brush on its way to a point.
  extend(point) {
    const { stroke, width, height } = this, radius = this.size / 2;
    const [toX, toY] = point.map((value) => Math.floor(value) + (this.size % 2) / 2);
    const [fromX, fromY] = stroke.last ?? [toX, toY], [dx, dy] = [toX - fromX, toY - fromY];
    const span = (a, b, end) => [clamp(Math.floor(Math.min(a, b) - radius), 0, end), clamp(Math.ceil(Math.max(a, b) + radius), 0, end)];
    const [[left, right], [top, bottom]] = [span(fromX, toX, width), span(fromY, toY, height)];
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const offX = x + 0.5 - fromX, offY = y + 0.5 - fromY;
        const along = clamp((offX * dx + offY * dy) / (dx * dx + dy * dy || 1), 0, 1);
        if ((offX - along * dx) ** 2 + (offY - along * dy) ** 2 <= radius * radius) stroke.marks[y * width + x] = 1;
      }
    }
    Object.assign(stroke, { last: [toX, toY], top: Math.min(stroke.top, top), bottom: Math.max(stroke.bottom, bottom) });
    this.paintLabels([left, top, right, bottom]);
  }

  finish() {
    const { marks, value, top, bottom } = this.stroke;
    this.stroke = null;
    const runs = runsOf(top * this.width, bottom * this.width, (pixel) => (marks[pixel] ? value : -1));
    if (runs.length) this.onEdit("paint", runs);
    this.paintLabels([0, top, this.width, bottom]);
  }

  addCorner(point) {
    const isNear = ([x, y]) => Math.hypot(x - point[0], y - point[1]) * this.view.zoom < CLOSING_DISTANCE;
    if (this.corners.length > 2 && isNear(this.corners[0])) return this.closePolygon();
    this.corners.push(point);
    this.draw();
  }

  // Fills the pixels whose centres lie inside.
  closePolygon() {
    const { corners, width, height } = this;
    if (corners.length < 3) return;
    this.corners = [];
    this.begin(this.classId);
    const rows = corners.map(([, y]) => clamp(Math.round(y), 0, height));
    Object.assign(this.stroke, { top: Math.min(...rows), bottom: Math.max(...rows) });
    for (let y = this.stroke.top; y < this.stroke.bottom; y++) {
      const crossings = corners.flatMap(([x1, y1], at) => {
        const [x2, y2] = corners[(at + 1) % corners.length];
        return y1 <= y + 0.5 === y2 <= y + 0.5 ? [] : [clamp(Math.round(x1 + ((y + 0.5 - y1) * (x2 - x1)) / (y2 - y1)), 0, width)];
      }).sort((a, b) => a - b);
      for (let at = 0; at < crossings.length; at += 2) this.stroke.marks.fill(1, y * width + crossings[at], y * width + crossings[at + 1]);
    }
    this.finish();
  }

  // Guesses. What is accepted is what was on show.

  guessedAt(x, y) {
    return Math.floor((y * this.guess.height) / this.height) * this.guess.width + Math.floor((x * this.guess.width) / this.width);
  }

  // Accepts all of the guess, or those of its pixels that `region` marks.
  accept(region) {
    if (!this.guess) return;
    const ids = this.guess.planes[0], labels = this.maps[0], width = this.width;
    const runs = runsOf(0, labels.length, (pixel) => {
      const at = this.guessedAt((pixel % width) + 0.5, Math.floor(pixel / width) + 0.5);
      return this.isLabel(labels[pixel]) || !this.isLabel(ids[at]) || (region && !region[at]) ? -1 : ids[at];
    });
    if (runs.length) this.onEdit("accept", runs);
    this.paintLabels();
  }

  acceptRegion([x, y]) {
    if (!this.guess || x < 0 || y < 0 || x >= this.width || y >= this.height) return;
    const ids = this.guess.planes[0], width = this.guess.width, start = this.guessedAt(x, y);
    const region = new Uint8Array(ids.length), open = [start];
    while (open.length) {
      const at = open.pop();
      if (region[at] || ids[at] !== ids[start]) continue;
      region[at] = 1;
      open.push(at - width, at + width, at % width ? at - 1 : at, (at + 1) % width ? at + 1 : at);
    }
    this.accept(region);
  }
}
