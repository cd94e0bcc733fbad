// A Sketchray model in the browser. It needs onnxruntime-web, and the files beside this one.
//
//   const model = await load("./my-export/", ort);
//   await model.guess([[[10, 60, 110], [90, 5, 90]]], 3);   // [[class, probability], ...]
//   await model.guess(scribble, 3, { reject: true });       // [] if it is none of the classes
//
// A stroke is [xs, ys], [xs, ys, times], a list of {x, y}, or an object with such `points`.

import { encode } from "./encode.js";
import { readStrokes } from "./strokes.js";

export async function load(baseUrl, ort) {
  const folder = String(baseUrl).replace(/([^/])$/, "$1/");
  const [card, weights] = await Promise.all([fetched(`${folder}model.json`), fetched(`${folder}model.onnx`)]);
  const session = await ort.InferenceSession.create(new Uint8Array(await weights.arrayBuffer()));
  return new Model(await card.json(), session, ort);
}

async function fetched(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answers ${response.status}.`);
  return response;
}

class Model {
  constructor(card, session, ort) {
    Object.assign(this, { card, session, ort, classes: card.classes, canReject: card.reject_below != null });
  }

  /** The model's inputs, each as {shape, values}. */
  encode(strokes) {
    return encode(readStrokes(strokes), this.card.encoding);
  }

  async logits(strokes) {
    const { session, ort } = this;
    const views = this.encode(strokes);
    const feeds = {};
    for (const { name, shape } of session.inputMetadata) {
      const view = views.find((each) => each.shape.at(-1) === shape.at(-1)) ?? views[0];
      feeds[name] = new ort.Tensor("float32", view.values, [1, ...view.shape]);
    }
    const output = Array.from((await session.run(feeds))[session.outputNames[0]].data);
    return this.card.gives === "logits" ? output : output.map((p) => Math.log(p + 1e-30));
  }

  /** The likeliest classes, with calibrated probabilities. With `reject`, none for a scribble. */
  async guess(strokes, top = 3, { reject = false } = {}) {
    if (reject && !this.canReject) throw new Error("This model has no threshold for rejecting. Train it again.");
    const logits = await this.logits(strokes);
    const most = logits.reduce((a, b) => Math.max(a, b));
    if (reject && most < this.card.reject_below) return [];
    const odds = logits.map((logit) => Math.exp((logit - most) / this.card.temperature));
    const total = odds.reduce((a, b) => a + b);
    const guesses = odds.map((each, index) => [this.classes[index], each / total]);
    return guesses.sort((a, b) => b[1] - a[1]).slice(0, top);
  }
}
