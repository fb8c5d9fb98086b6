// One turn: open its root span, call the comment agent, call the speech agent, play, and end the span.
// Whatever an agent says reaches the page as text nodes, never as markup.

import { Refused, events, newId, post, stream } from "./a2a.js";
import { captured, filePart, fitted } from "./images.js";
import { Player } from "./player.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const session = newId();
let image = null;
let arriving = null; // the promise of an image that is still being read or shrunk
let current = null; // the AbortController of the latest turn
let lastTurn = null; // a promise that is kept when that turn is over

function send(question) {
  current?.abort();
  current = new AbortController();
  lastTurn = takeTurn(question, arriving ?? image, current, lastTurn);
}

async function takeTurn(question, comingImage, turn, turnBefore) {
  const player = new Player(showSpeaking);
  turn.signal.addEventListener("abort", () => player.stop());
  const token = ui.token.value.trim();
  const auth = token ? { authorization: `Bearer ${token}` } : {};
  const ending = { answer: "", error: "" };
  const holding = new AbortController();
  let root, isWhole;
  clear();
  try {
    // A browser opens six connections to a server, and a turn needs up to three. Several turns at once could
    // take them all, and none would be left to end a turn with.
    await turnBefore;
    const picture = await comingImage;
    turn.signal.throwIfAborted();
    if (/[^!-~]/.test(token)) throw new Refused();
    root = await openRoot(question || "[image]", auth, holding);
    turn.signal.throwIfAborted();
    const headers = { ...auth, ...root?.headers };
    const ask = (agent, parts) => stream(`agents/${agent}`, { contextId: session, parts }, headers, turn.signal, showNote);
    const text = picture ? await comment(ask, picture, question) : question;
    turn.signal.throwIfAborted();
    isWhole = await speak(ask, text, player, ending);
  } catch (error) {
    if (!turn.signal.aborted) ending.error = showError(error);
  }
  await player.finish(); // until then, Stop still cancels the turn
  if (root) {
    post(`turns/${root.id}`, { ...ending, stopped: turn.signal.aborted }, auth)
      .then((response) => response.json())
      .then((trace) => current === turn && showTrace(trace))
      .catch(() => {}) // tracing never spoils an answer
      .finally(() => holding.abort());
  }
  if (current !== turn) return;
  ui.stop.disabled = true;
  showNote("");
  ui.status.textContent = ending.error ? "Failed" : turn.signal.aborted ? "Stopped" : isWhole ? "Done" : "Partly spoken";
}

/** The turn's id and trace headers. The server ends the span by itself if this stream closes. */
async function openRoot(question, auth, holding) {
  const late = setTimeout(() => holding.abort(), 10_000);
  try {
    const held = await post("turns", { session, question }, auth, { signal: holding.signal });
    return (await events(held.body).next()).value;
  } catch (error) {
    if (!holding.signal.aborted) throw error;
    ui.error.textContent = "A proxy seems to hold streams back, so speech comes late and the trace is in pieces.";
  } finally {
    clearTimeout(late);
  }
}

async function comment(ask, picture, question) {
  ui.status.textContent = "Looking…";
  const parts = [await filePart(picture), ...(question ? [{ kind: "text", text: question }] : [])];
  for await (const answer of ask("comment", parts)) {
    ui.commented.hidden = false;
    ui.comment.append(...answer.map((part) => part.text ?? ""));
  }
  if (!ui.comment.textContent.trim()) throw new Error("The model made no comment.");
  return ui.comment.textContent;
}

/** Resolves to whether all of the text was spoken. */
async function speak(ask, text, player, ending) {
  ui.status.textContent = "Preparing speech…";
  const credits = new Set();
  let firstFailure = "";
  let isWhole = true;
  for await (const [sentence, audio] of ask("speech", [{ kind: "text", text }])) {
    if (!sentence.text) continue; // the empty piece that closes the artifact
    if (sentence.metadata.left_out) {
      ui["left-out"].textContent = sentence.text;
      isWhole = false;
      continue;
    }
    const item = ui.sentences.appendChild(make("li", { textContent: sentence.text }));
    const fail = (reason) => {
      const isRepeated = item.previousSibling?.title === reason;
      item.title = reason;
      firstFailure ||= reason;
      item.append(make("small", { textContent: isRepeated ? "Not spoken." : `Not spoken. ${reason}` }));
      isWhole = false;
    };
    if (!audio) {
      fail(sentence.metadata.error);
      continue;
    }
    ui.status.textContent = "Speaking…";
    ui.credit.textContent = `Voice: ${[...credits.add(audio.metadata.credit)].join("; ")}`;
    try {
      await player.add(audio.file.bytes, item);
      ending.answer = `${ending.answer} ${sentence.text}`.trim();
    } catch (error) {
      fail(error.message);
    }
  }
  if (!ending.answer) throw new Error(`Nothing was spoken. ${firstFailure}`);
  return isWhole;
}

function showNote(note) {
  ui.note.textContent = note;
}

function clear() {
  for (const id of ["comment", "sentences", "left-out", "credit", "error", "status", "note"]) ui[id].replaceChildren();
  ui.commented.hidden = ui.trace.hidden = true;
  ui.stop.disabled = false;
}

function showSpeaking(item) {
  for (const each of ui.sentences.children) each.ariaCurrent = each === item ? "true" : null;
}

function showError(error) {
  let message = error.message;
  if (error instanceof TypeError) message = `The page's server does not answer (${message}). Run \`make run-voice\` again.`;
  if (error instanceof Refused) {
    message = ui.token.value ? "That token was refused." : "Enter the token (ONETREE_TOKEN), and send again.";
    ui["sign-in"].hidden = false;
    ui.token.select();
  }
  return (ui.error.textContent = message);
}

function showTrace({ id = "", url, rows, note }) {
  ui["no-tree"].textContent = note;
  ui.link.textContent = url ? `${id} in Langfuse` : id;
  if (url) ui.link.href = url;
  else ui.link.removeAttribute("href");
  // The root lasts until the audio has played, which would squeeze the agents' work into a corner.
  const total = Math.max(...rows.slice(rows.length > 1 ? 1 : 0).map((row) => row.end));
  const cells = rows.flatMap(({ label, start, end, outcome }) => {
    const bar = make("div", { className: `bar ${outcome}` });
    bar.style.marginLeft = `${(100 * start) / total}%`;
    bar.style.width = `${(100 * (Math.min(end, total) - start)) / total}%`;
    bar.classList.toggle("goes-on", end > total);
    return [
      make("div", { className: `label ${outcome}`, textContent: outcome ? `${label} (${outcome})` : label }),
      make("div", { className: "time", textContent: `${Math.round(end - start)} ms` }),
      bar,
    ];
  });
  ui.spans.replaceChildren(...cells);
  ui.trace.hidden = false;
}

/** Of several images on their way, the one that was given last stays. */
async function attach(coming) {
  arriving = coming;
  const [{ value, reason }] = await Promise.allSettled([coming]);
  if (arriving !== coming) return;
  arriving = null;
  ui.error.textContent = reason?.message ?? "";
  if (reason) return;
  image = value;
  URL.revokeObjectURL(ui.preview.src);
  if (image) ui.preview.src = URL.createObjectURL(image);
  ui.preview.hidden = ui.remove.hidden = !image;
  ui.hint.hidden = Boolean(image);
}

function receive(event, [file]) {
  if (!file) return;
  event.preventDefault();
  attach(fitted(file));
}

/** A picture arrives wherever the focus is. Text that comes with it, or that is pasted outside a field, is the question. */
function paste(event) {
  const [file] = event.clipboardData.files;
  const text = event.clipboardData.getData("text/plain");
  if (!file && [ui.token, ui.text].includes(event.target)) return;
  if (file) attach(fitted(file));
  // A copied file brings its name or its path as text.
  if (!text || (file && text.trim().split(/[/\\]/).pop() === file.name)) {
    event.preventDefault();
    return;
  }
  // The browser then pastes the text over the last question, and can undo that.
  ui.text.focus();
  ui.text.select();
}

ui.form.onsubmit = (event) => {
  event.preventDefault();
  const question = ui.text.value.trim().toWellFormed();
  if (question || image || arriving) send(question);
  else ui.error.textContent = "Add an image, or type something.";
};
ui.form.onkeydown = (event) => {
  // While Japanese is being composed, Enter confirms the conversion. Safari says so only by key code 229.
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229) return;
  if (event.target === ui.text && event.shiftKey) return; // a new line
  if (event.repeat) {
    event.preventDefault(); // a key that is held down sends once
  } else if (event.target === ui.text) {
    event.preventDefault();
    ui.form.requestSubmit();
  }
};
ui.stop.onclick = window.onpagehide = () => current?.abort();
ui.capture.onclick = () => attach(captured());
ui.capture.hidden = !navigator.mediaDevices?.getDisplayMedia;
ui.choose.onclick = () => ui.file.click();
ui.remove.onclick = () => attach(null);
ui.file.onchange = (event) => {
  receive(event, ui.file.files);
  ui.file.value = "";
};
document.onpaste = paste;
document.ondrop = (event) => receive(event, event.dataTransfer.files);
document.ondragover = (event) => event.preventDefault();
