// Sends raw strokes, each [xs, ys, times], as the game records them.
export default function ({ parentElement, setStateValue, data }) {
  const canvas = parentElement.querySelector("canvas");
  const pen = canvas.getContext("2d");
  const state = (canvas.state ??= { strokes: data ?? [], pointer: null }); // It outlives each rerun.

  function paint() {
    pen.clearRect(0, 0, canvas.width, canvas.height);
    pen.strokeStyle = getComputedStyle(canvas).color;
    pen.lineWidth = 9;
    pen.lineCap = pen.lineJoin = "round";
    for (const [xs, ys] of state.strokes) {
      pen.beginPath();
      pen.moveTo(xs[0] - 0.1, ys[0]); // so that a dot shows
      xs.forEach((x, i) => pen.lineTo(x, ys[i]));
      pen.stroke();
    }
  }

  function extend(event) {
    const box = canvas.getBoundingClientRect();
    const scale = canvas.width / box.width;
    const point = [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale, event.timeStamp];
    state.strokes.at(-1).forEach((axis, i) => axis.push(Math.round(point[i])));
    paint();
  }

  function send(strokes) {
    state.strokes = strokes;
    state.pointer = null;
    paint();
    setStateValue("strokes", structuredClone(strokes));
  }

  canvas.onpointerdown = (event) => {
    if (state.pointer !== null || event.button !== 0) return;
    state.pointer = event.pointerId;
    canvas.setPointerCapture(event.pointerId);
    state.strokes.push([[], [], []]);
    extend(event);
  };
  canvas.onpointermove = (event) => event.pointerId === state.pointer && extend(event);
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (event.pointerId === state.pointer) send(state.strokes);
  };
  parentElement.querySelector("[name=undo]").onclick = () => send(state.strokes.slice(0, -1));
  parentElement.querySelector("[name=clear]").onclick = () => send([]);
  paint();
}
