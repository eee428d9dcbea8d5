// Talks to the server. Each edit waits in the browser's storage until the server has it on disk.

export const VOID = 255;
export const FOLDER = document.querySelector("meta[name=folder]").content;
const PREFIX = `edit ${FOLDER} `;
const RETRY_MS = 1000;

// Fetches, or posts a body as JSON. A refusal is thrown with its status, and no answer without one.
export async function ask(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const reply = await fetch(path, { ...options, headers: { "X-Label-Page": FOLDER } });
  if (!reply.ok) throw Object.assign(new Error((await reply.json()).error), { status: reply.status });
  return reply;
}

export const about = (route, frame) => `${route}?frame=${encodeURIComponent(frame)}`;

// Gives {version, width, height, planes}: two maps with a byte for each pixel, or none.
export async function askForPlanes(route, frame) {
  const reply = await ask(about(route, frame));
  const { version, size } = JSON.parse(reply.headers.get("X-Planes"));
  const bytes = new Uint8Array(await reply.arrayBuffer());
  const [height, width] = size ?? [0, 0];
  return { version, width, height, planes: size && [bytes.subarray(0, width * height), bytes.subarray(width * height)] };
}

// Lists a map's runs as class, first pixel, length, and so on. `valueAt` gives -1 to pass a pixel over.
export function runsOf(first, end, valueAt) {
  const runs = [];
  for (let pixel = first, open = -1; pixel < end; pixel++) {
    const value = valueAt(pixel);
    if (value >= 0 && value === open) runs[runs.length - 1]++;
    else if (value >= 0) runs.push(value, pixel, 1);
    open = value;
  }
  return runs;
}

// Does to [labels, accepted] what the server does. `isLabel` says which ids are classes.
export function apply([labels, accepted], { kind, runs }, isLabel) {
  for (let at = 0; at < runs.length; at += 3) {
    const [value, start, end] = [runs[at], runs[at + 1], runs[at + 1] + runs[at + 2]];
    for (let pixel = start; pixel < end; pixel++) {
      if (kind === "accept" && isLabel(labels[pixel])) continue;
      labels[pixel] = value;
      accepted[pixel] = kind === "accept" ? value : VOID;
    }
  }
}

export class Outbox {
  // `onSaved` takes an edit and the server's answer. `onChange` takes the reason for any delay.
  constructor(onSaved, onChange) {
    Object.assign(this, { onSaved, onChange, isSending: false, lastOrder: 0 });
    // Those that a closed or another tab has left are sent too, as a repeat does no harm.
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    this.waiting = keys.map((key) => JSON.parse(localStorage[key])).sort((a, b) => a.order - b.order);
    addEventListener("beforeunload", (event) => this.waiting.some((edit) => edit.isOnlyInMemory) && event.preventDefault());
  }

  add(edit) {
    edit.order = this.lastOrder = Math.max(Date.now(), this.lastOrder + 1);
    try {
      localStorage[this.storageKey(edit)] = JSON.stringify(edit);
    } catch {
      edit.isOnlyInMemory = true;
    }
    this.waiting.push(edit);
    this.send();
  }

  storageKey(edit) {
    return `${PREFIX}${edit.order} ${edit.key}`;
  }

  // The strokes that the server lacks, without those that are already undone.
  strokesOf(frame) {
    const isUndone = (key) => this.waiting.findLast((edit) => edit.key === key).kind === "undo";
    return this.waiting.filter((edit) => edit.frame === frame && edit.runs && !isUndone(edit.key));
  }

  async send() {
    this.onChange();
    if (this.isSending) return;
    this.isSending = true;
    const refusedFrames = new Set(); // Their edits wait, and do not hold up those of other frames.
    while (this.waiting.length) {
      const edit = this.waiting.find(({ frame }) => !refusedFrames.has(frame));
      try {
        if (!edit) {
          refusedFrames.clear();
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
          continue;
        }
        const answer = await (await ask("edit", edit)).json();
        this.waiting.splice(this.waiting.indexOf(edit), 1);
        localStorage.removeItem(this.storageKey(edit));
        this.onSaved(edit, answer);
        this.onChange(null);
      } catch (error) {
        refusedFrames.add(edit.frame);
        this.onChange(error);
      }
    }
    this.isSending = false;
  }
}
