// An A2A 0.3 client. It reads streams with fetch, because EventSource can neither POST nor send a token.

export class Refused extends Error {}

// crypto.randomUUID is missing on plain http beyond localhost.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);

export async function post(url, body, headers, options = {}) {
  const response = await fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
    ...options,
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new (response.status === 401 ? Refused : Error)(error ?? `The server answered HTTP ${response.status}.`);
}

// A read may end anywhere: inside an event, inside a character, or between CR and LF.
async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let begun = "";
  for (let read; !(read = await reader.read()).done; ) {
    const pieces = read.value.split("\n");
    pieces[0] = begun + pieces[0];
    begun = pieces.pop();
    for (const line of pieces) yield line.endsWith("\r") ? line.slice(0, -1) : line;
  }
}

/** The JSON of each server-sent event. */
export async function* events(body) {
  let data = [];
  for await (const line of lines(body)) {
    if (line.startsWith("data:")) data.push(line.slice(5));
    else if (!line && data.length) yield JSON.parse(data.splice(0).join("\n"));
  }
}

const call = (method, params) => ({ jsonrpc: "2.0", id: newId(), method, params });
const textOf = (status) => status.message?.parts.map((part) => part.text).join(" ") ?? "";
const PATIENCE = 5000;

/**
 * Send a message, and yield the parts of each piece of the answer. Throws unless the task completes.
 * `showNote` gets what the agent says about a wait, and "" when the answer goes on.
 *
 * Hanging up would leave the task running, so `stopped` cancels it, and the stream is read to its end.
 */
export async function* stream(url, message, headers, stopped, showNote = () => {}) {
  stopped.throwIfAborted();
  const connection = new AbortController();
  let taskId, status;
  const cancel = () => {
    setTimeout(() => connection.abort(), PATIENCE);
    // With keepalive the call outlives a closing tab. It fails if the task has just ended, which is as good.
    if (taskId) post(url, call("tasks/cancel", { id: taskId }), headers, { keepalive: true }).catch(() => {});
  };
  stopped.addEventListener("abort", cancel);
  try {
    const params = { message: { kind: "message", role: "user", messageId: newId(), ...message } };
    const response = await post(url, call("message/stream", params), headers, { signal: connection.signal });
    const streams = response.headers.get("content-type").startsWith("text/event-stream");
    for await (const { result, error } of streams ? events(response.body) : [await response.json()]) {
      if (error) throw new Error(error.message);
      status = result.status ?? status;
      if (result.kind === "task") {
        taskId = result.id;
        if (stopped.aborted) cancel();
      }
      if (stopped.aborted) continue;
      showNote(result.status?.state === "working" ? textOf(status) : "");
      if (result.artifact) yield result.artifact.parts;
    }
  } finally {
    stopped.removeEventListener("abort", cancel);
  }
  stopped.throwIfAborted();
  if (status?.state === "completed") return;
  const ended = ["failed", "rejected", "canceled"].includes(status?.state);
  throw new Error((ended && textOf(status)) || "The agent broke off before it had finished. Send again.");
}
