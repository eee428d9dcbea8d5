// Joins the easel, the server's state and the controls. Names only ever become text.

import { Easel } from "./canvas.js";
import { FOLDER, Outbox, about, apply, ask, askForPlanes } from "./edits.js";

const POLL_MS = 700, NOTICE_MS = 9000, THUMBNAILS = 60;
const part = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let state = null; // As the server last told it.
let frame = null; // {name, saved}: the open frame, and its maps as the server has them.
let wanted = null, isOffline = false, saveFailure = null, guessFailure = null, reason = "", noticeTimer;
const visited = new Set();
// Each frame's {undo, redo}: the keys of this tab's edits.
const histories = new Map(JSON.parse(sessionStorage[FOLDER] ?? "[]"));
const easel = new Easel(part("canvas"), addEdit);
const outbox = new Outbox(onSaved, (failure = saveFailure) => ((saveFailure = failure), show()));

// Runs a job, and once more if it was asked for meanwhile. So requests never queue up.
function oneAtATime(job) {
  let isRunning = false, isAskedAgain = false;
  return async () => {
    isAskedAgain = true;
    if (isRunning) return;
    isRunning = true;
    while (isAskedAgain) {
      isAskedAgain = false;
      await job().catch((error) => error.status && notify(error.message));
    }
    isRunning = false;
  };
}

function notify(text, actionName, action) {
  part("notice-text").textContent = text;
  Object.assign(part("notice-action"), { hidden: !action, textContent: actionName, onclick: () => ((part("notice").hidden = true), action()) });
  part("notice").hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (part("notice").hidden = true), NOTICE_MS);
}

// Frames and edits.

function withUnsaved() {
  const maps = frame.saved.planes.map((plane) => plane.slice());
  for (const edit of outbox.strokesOf(frame.name)) apply(maps, edit, easel.isLabel);
  return maps;
}

const loadFrame = oneAtATime(async () => {
  const name = wanted;
  const [picture, saved] = await Promise.all([
    ask(about("image", name)).then((reply) => reply.blob()).then(createImageBitmap),
    askForPlanes("labels", name),
  ]).catch((error) => {
    if (name === wanted) wanted = frame?.name ?? null;
    throw error;
  });
  while (easel.stroke) await pause(50);
  if (name !== wanted) return;
  frame = { name, saved };
  visited.add(name);
  history.replaceState(null, "", `/#${encodeURIComponent(name)}`);
  easel.setFrame(picture, withUnsaved());
  loadGuess();
  show();
});

function open(name, why = "") {
  if (name === undefined || name === wanted) return;
  [wanted, reason] = [name, why];
  loadFrame();
  show();
}

const loadLabels = oneAtATime(async () => {
  const [own, version] = [frame, frame.saved.version];
  const saved = await askForPlanes("labels", own.name);
  if (own !== frame || saved.version === own.saved.version) return;
  if (own.saved.version !== version) return void loadLabels(); // An edit was saved meanwhile.
  own.saved = saved;
  easel.setMaps(withUnsaved());
});

const loadGuess = oneAtATime(async () => {
  const own = frame;
  try {
    const guess = await askForPlanes("guess", own.name);
    [own.guessVersion, guessFailure] = [guess.version, null];
    if (own === frame) easel.setGuess(guess);
  } catch (error) {
    guessFailure = error.status && error.message;
    await pause(3 * POLL_MS);
  }
  show();
});

function historyOf(name) {
  if (!histories.has(name)) histories.set(name, { undo: [], redo: [] });
  return histories.get(name);
}

function send(edit) {
  sessionStorage[FOLDER] = JSON.stringify([...histories]);
  outbox.add({ ...edit, frame: frame.name });
}

function addEdit(kind, runs) {
  const key = [...crypto.getRandomValues(new Uint32Array(3))].map((word) => word.toString(36)).join("");
  apply(easel.maps, { kind, runs }, easel.isLabel);
  Object.assign(historyOf(frame.name), { redo: [] }).undo.push(key);
  send({ kind, key, runs });
}

function travel(kind) {
  if (kind === "undo" && easel.corners.pop()) return easel.draw();
  const history = frame && historyOf(frame.name), key = history?.[kind].pop();
  if (!key) return;
  history[kind === "undo" ? "redo" : "undo"].push(key);
  send({ kind, key });
  easel.setMaps(withUnsaved());
}

function onSaved(edit, { before, after }) {
  if (edit.frame === frame?.name && edit.runs && before === frame.saved.version && after !== before) {
    apply(frame.saved.planes, edit, easel.isLabel);
    frame.saved.version = after;
  } else if (edit.frame === frame?.name) {
    loadLabels();
  }
  if (frame) loadGuess();
}

const loadState = oneAtATime(async () => {
  const before = state;
  try {
    state = await (await ask("state")).json();
    isOffline = false;
  } catch (error) {
    isOffline = error.status ? error.message : true;
    return show();
  }
  if (JSON.stringify(before?.classes) !== JSON.stringify(state.classes)) {
    easel.setClasses(state.classes);
    if (!state.classes.some(({ id }) => id === easel.classId)) easel.classId = state.classes.at(-1)?.id ?? null;
    showClasses();
  }
  if (!wanted) {
    const named = decodeURIComponent(location.hash.slice(1));
    open(state.frames.includes(named) ? named : Object.keys(state.painted).at(-1) ?? state.frames[0]);
  } else if (frame) {
    // Another tab may have painted here.
    const isPainted = frame.name in state.painted || frame.name in (before?.painted ?? {});
    if (isPainted && state.painted[frame.name] !== frame.saved.version) loadLabels();
    if (state.model !== frame.guessVersion) loadGuess();
  }
  show();
});

function openNext() {
  const isNew = (name) => !(name in state.painted) && name !== frame?.name;
  const picks = state.picks.filter(([name]) => isNew(name)), others = state.frames.filter(isNew);
  const pick = picks.find(([name]) => !visited.has(name)) ?? picks[0];
  if (pick) return open(...pick);
  if (!others.length) return notify("There is no other frame without labels.");
  // Until the frames have been looked at, the one that is furthest from any that was open.
  const places = [...visited, ...Object.keys(state.painted)].map((name) => state.frames.indexOf(name));
  const distance = (name) => Math.min(...places.map((place) => Math.abs(place - state.frames.indexOf(name))));
  open(others.reduce((best, name) => (distance(name) > distance(best) ? name : best)), "It is far from those that you have seen.");
}

// Classes.

async function setClass(change) {
  try {
    const { id } = await (await ask("class", change)).json();
    state = await (await ask("state")).json();
    easel.setClasses(state.classes);
    if (change.id === undefined) chooseClass(id);
    if (!easel.isLabel(easel.classId)) easel.classId = state.classes[0]?.id ?? null;
    return true;
  } catch (error) {
    notify(error.status ? error.message : "The server has gone, so classes cannot be changed.");
  } finally {
    showClasses();
    show();
  }
}

function chooseClass(id) {
  if (id === undefined) return;
  easel.classId = id;
  if (easel.tool !== "polygon") easel.tool = "brush";
  show();
}

function showClasses() {
  part("classes").replaceChildren(...state.classes.map((one, place) => {
    const name = make("button", { className: "name", title: one.name, onclick: () => chooseClass(one.id) }, one.name);
    const rename = () => {
      const field = make("input", { value: one.name, maxLength: 100, ariaLabel: "New name" });
      field.onkeydown = (event) => {
        if (event.key === "Escape") field.value = one.name;
        if (event.key === "Escape" || event.key === "Enter") field.blur();
      };
      field.onblur = () => setClass({ ...one, name: field.value });
      name.replaceWith(field);
      field.focus();
      field.select();
    };
    const remove = async () => {
      if (await setClass({ id: one.id, name: null })) notify(`Deleted "${one.name}" and its strokes.`, "Bring it back", () => setClass(one));
    };
    name.ondblclick = rename;
    return make("li", { classId: one.id },
      make("kbd", {}, place < 10 ? String((place + 1) % 10) : ""),
      make("input", { type: "color", value: one.color, ariaLabel: "Colour", onchange: (event) => setClass({ ...one, color: event.target.value }) }),
      name,
      make("button", { className: "rename", title: "Rename", ariaLabel: "Rename", onclick: rename }, "✎"),
      make("button", { className: "delete", title: "Delete", ariaLabel: "Delete", onclick: remove }, "✕"));
  }));
}

// What is shown.

function hint() {
  if (!frame) return "Opening the first frame…";
  if (easel.corners.length || easel.tool === "polygon") return "Click the corners. Enter or the first corner closes it, and Esc drops it.";
  if (state.classes.length < 2) return "Start here: add a class for each thing that you want to find.";
  if (guessFailure) return `You can paint, but there is no guess. ${guessFailure}`;
  if (frame.guessVersion === undefined) return "You can paint already. The guess is on its way.";
  if (!easel.guess) return "Draw a stroke on each class, and one on the background. The model then guesses the rest.";
  if (easel.tool === "region") return "Click a region that the guess has right.";
  if (Object.keys(state.painted).length < 2 && !state.trained) return "Paint where the guess is wrong. Then take the next best frame.";
  return "";
}

function trouble() {
  const count = outbox.waiting.length, kept = count ? ` ${count} ${count === 1 ? "edit waits" : "edits wait"} in this browser.` : "";
  if (isOffline === true || (saveFailure && !saveFailure.status)) return `The server has gone. Run the same command again.${kept}`;
  if (isOffline) return isOffline + kept;
  return count && saveFailure && saveFailure.status !== 503 ? saveFailure.message + kept : "";
}

const thumbnails = new Map();
let thumbnailQueue = Promise.resolve();

function thumbnail(name) {
  if (!thumbnails.has(name)) {
    const image = make("img", { alt: "" });
    const load = async () => (image.src = URL.createObjectURL(await (await ask(`${about("image", name)}&small`)).blob()));
    thumbnailQueue = thumbnailQueue.then(load).catch(() => thumbnails.delete(name));
    thumbnails.set(name, make("button", { title: name, onclick: () => open(name) }, image));
  }
  return Object.assign(thumbnails.get(name), { ariaPressed: name === wanted });
}

function setText(id, text) {
  if (part(id).textContent !== text) part(id).textContent = text; // Or a selection would be lost.
}

function show() {
  setText("trouble", trouble());
  setText("saved", !outbox.waiting.length ? "Saved" : trouble() ? "Not saved" : "Saving…");
  part("saved").classList.toggle("waiting", outbox.waiting.length > 0);
  for (const button of part("tools").children) button.ariaPressed = button.dataset.tool === easel.tool;
  for (const row of part("classes").children) row.classList.toggle("chosen", row.classId === easel.classId);
  part("show-guess").ariaPressed = easel.showsGuess;
  part("show-doubt").ariaPressed = easel.showsDoubt;
  easel.size = Math.round(2 ** (part("size").value / 2)) + (part("size").value > 0);
  setText("size-text", `${easel.size} px`);
  easel.draw();
  if (!state) return;
  const history = frame && historyOf(frame.name), names = Object.keys(state.painted), place = state.frames.indexOf(wanted);
  part("undo").disabled = !history?.undo.length;
  part("redo").disabled = !history?.redo.length;
  part("accept").disabled = !easel.guess;
  part("train").disabled = !names.length || outbox.waiting.length > 0;
  setText("hint", trouble() ? "" : hint());
  setText("reason", state.held_out.includes(wanted) ? "This frame is for scoring, so the model does not learn from it." : reason);
  setText("name", `${place + 1} of ${state.frames.length} · ${wanted ?? ""}${wanted === frame?.name ? "" : " …"}`);
  if (!part("position").matches(":active")) Object.assign(part("position"), { max: state.frames.length - 1 }).value = place;
  const buttons = names.slice(-THUMBNAILS).map(thumbnail), shown = part("painted").children;
  if (buttons.length !== shown.length || buttons.some((button, at) => button !== shown[at])) part("painted").replaceChildren(...buttons);
  const { text, done, total } = state.activity ?? {};
  setText("activity", state.problem ?? (text ? `${text}${total ? `: ${done} of ${total}` : "…"}` : ""));
  part("activity").title = part("activity").textContent;
  showAccuracy();
  showTraining();
}

function showAccuracy() {
  const last = state.accuracies.slice(-3), mean = last.reduce((sum, value) => sum + value, 0) / last.length;
  part("accuracy").hidden = !last.length;
  part("bars").replaceChildren(...state.accuracies.slice(-18).map((value) => make("div", { style: `height: ${100 * value}%` })));
  const which = last.length === 1 ? "new frame" : `${last.length} new frames`;
  const advice = last.length === 3 && mean >= 0.9 ? " That is enough to train." : "";
  setText("accuracy-text", `On the last ${which}, the first guess matched ${Math.round(100 * mean)}% of what you left (mIoU).${advice}`);
}

function showTraining() {
  const { state: phase, lines, share, command, has_report } = state.training, isRunning = phase === "running";
  setText("source", state.trained ? `Guesses come from ${state.trained}, corrected by your strokes.` : "Guesses come from your strokes alone.");
  for (const option of part("recipe").options) option.disabled = !(option.value in state.commands);
  part("start").hidden = isRunning;
  part("running").hidden = !isRunning;
  if (share === null) part("training-progress").removeAttribute("value");
  else part("training-progress").value = share;
  const failure = lines.slice(Math.max(lines.findIndex((line) => line.startsWith("Error")), 0)).join("\n");
  setText("training-text", { running: lines.at(-1) ?? "Starting…", done: "Training is done.", cancelled: "Training was cancelled.", failed: failure }[phase] ?? "");
  part("report").hidden = !has_report;
  setText("command", isRunning ? command : state.commands[part("recipe").value]);
}

// Controls.

const step = (by) => open(state.frames[state.frames.indexOf(wanted) + by]);
const train = (recipe) => ask("train", { recipe }).then(loadState, (error) => notify(error.message));
const clicks = {
  undo: () => travel("undo"),
  redo: () => travel("redo"),
  accept: () => easel.accept(),
  next: openNext,
  previous: () => step(-1),
  following: () => step(1),
  fit: () => easel.fit(),
  "zoom-in": () => easel.zoomBy(1.5),
  "zoom-out": () => easel.zoomBy(1 / 1.5),
  "show-guess": () => (easel.showsGuess = !easel.showsGuess),
  "show-doubt": () => ((easel.showsDoubt = !easel.showsDoubt), easel.setGuess(easel.guess)),
  train: () => train(part("recipe").value),
  cancel: () => train(null),
};
for (const [id, action] of Object.entries(clicks)) part(id).onclick = () => state && (action(), show());
for (const button of part("tools").children) button.onclick = () => (Object.assign(easel, { tool: button.dataset.tool, corners: [] }), show());
part("size").oninput = part("recipe").onchange = show;
part("position").onchange = (event) => (open(state.frames[event.target.value]), event.target.blur());
part("canvas").addEventListener("pointerdown", () => document.activeElement.blur());
part("add-class").onsubmit = async (event) => {
  event.preventDefault();
  const name = part("new-class").value;
  part("new-class").value = "";
  if (!(await setClass({ name }))) part("new-class").value = name;
};

addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type]), select") || event.altKey || !state) return;
  let key = event.key.toLowerCase().replace("=", "+");
  if (key === "z" && event.shiftKey) key = "y";
  if ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y") return;
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);
  if (key === "z") travel("undo");
  else if (button) button.click();
  else if (/^\d$/.test(key)) chooseClass(state.classes[(Number(key) + 9) % 10]?.id);
  else if (key === "[" || key === "]") part("size").value -= key === "[" ? 1 : -1;
  else if (key === " " && !event.target.matches(":focus-visible")) easel.holdsSpace = true;
  else if (key === "enter" && easel.corners.length) easel.closePolygon();
  else if (key === "escape") easel.corners = [];
  else return;
  event.preventDefault();
  show();
});
for (const kind of ["keyup", "blur"]) addEventListener(kind, () => ((easel.holdsSpace = false), easel.draw()));

window.easel = easel; // For a script that must turn the picture's pixels into the screen's.
outbox.send();
setInterval(loadState, POLL_MS);
loadState();
