"use strict";

const SIDE = 28;
const MOST_CLASSES = 10;

/** @type {(id: string) => any} */
const element = (id) => document.getElementById(id);
/** @param {string} id */
const embedded = (id) => Uint8Array.from(atob(element(id).textContent), (letter) => letter.charCodeAt(0));

// A worker from a blob may start even in a page that was opened as a file.
const worker = new Worker(URL.createObjectURL(new Blob([embedded("worker")], { type: "text/javascript" })));
/** @type {CanvasRenderingContext2D} */
const pad = element("pad").getContext("2d");
/** @type {number[]} */
const losses = [];

function drawing() {
  const small = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(SIDE, SIDE).getContext("2d"));
  small.imageSmoothingQuality = "high";
  small.drawImage(pad.canvas, 0, 0, SIDE, SIDE);
  return small.getImageData(0, 0, SIDE, SIDE).data.filter((_, index) => index % 4 === 3);
}

function clear() {
  pad.clearRect(0, 0, pad.canvas.width, pad.canvas.height);
}

/** @param {PointerEvent} event */
function stroke(event) {
  if (event.buttons !== 1) return;
  if (event.type === "pointerdown") pad.beginPath();
  const scale = pad.canvas.width / pad.canvas.clientWidth;
  pad.lineTo(event.offsetX * scale, event.offsetY * scale);
  pad.stroke();
}

/** @param {string} name */
function addClass(name) {
  const row = element("row").content.querySelector("tr").cloneNode(true);
  const label = element("classes").rows.length;
  row.querySelector("input").value = name;
  row.querySelector("button").onclick = () => {
    const pixels = drawing();
    if (!pixels.some(Boolean)) return;
    worker.postMessage({ type: "add", pixels, label });
    ++row.querySelector("output").value;
    clear();
  };
  element("classes").append(row);
  element("more").disabled = label + 1 === MOST_CLASSES;
}

function drawCurve() {
  /** @type {CanvasRenderingContext2D} */
  const curve = element("curve").getContext("2d");
  const { width, height } = curve.canvas;
  const top = losses.reduce((a, b) => Math.max(a, b));
  curve.clearRect(0, 0, width, height);
  curve.beginPath();
  losses.forEach((loss, step) => curve.lineTo((step / losses.length) * width, height - 4 - (loss / top) * (height - 8)));
  curve.strokeStyle = "#2a6fb0";
  curve.stroke();
}

/** @type {Record<string, (message: any) => void>} */
const handlers = {
  status: ({ text }) => (element("status").textContent = text),
  progress({ step, loss, seconds }) {
    losses.push(loss);
    drawCurve();
    handlers.status({ text: `Step ${step} has a loss of ${loss.toFixed(3)}, and took ${(1000 * seconds).toFixed(0)} ms.` });
  },
  guess({ shares }) {
    const rows = [...element("classes").rows];
    rows.forEach((row, label) => (row.querySelector("meter").value = shares[label]));
    element("guess").textContent = `This looks like: ${rows[shares.indexOf(Math.max(...shares))].querySelector("input").value}`;
  },
  checkpoint({ bytes }) {
    const href = URL.createObjectURL(new Blob([bytes]));
    Object.assign(document.createElement("a"), { href, download: "drawings.safetensors" }).click();
  },
};

Object.assign(pad, { strokeStyle: "#fff", lineWidth: 20, lineCap: "round", lineJoin: "round" });
pad.canvas.onpointerdown = pad.canvas.onpointermove = stroke;
pad.canvas.onpointerup = () => worker.postMessage({ type: "guess", pixels: drawing() });
element("clear").onclick = clear;
element("more").onclick = () => addClass(`class ${element("classes").rows.length + 1}`);
element("save").onclick = () => worker.postMessage({ type: "save" });
["circle", "cross", "line"].forEach(addClass);
worker.onmessage = ({ data }) => handlers[data.type](data);
worker.postMessage({ type: "load", step: embedded("step") });
