// A peer on @a2a-js/sdk 1.x. It takes the commands of ../a2a1_peer.py, and does the same.
// That SDK has no tracing, so the spans and the propagation here are plain OpenTelemetry.
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";

import * as a2a from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { SpanKind, context, propagation, trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import express from "express";

const stampSession = {
  onStart(span, parent) {
    for (const [key, { value }] of propagation.getBaggage(parent)?.getAllEntries() ?? []) {
      if (key.endsWith(".id")) span.setAttribute(key, value);
    }
  },
  onEnd() {},
  async forceFlush() {},
  async shutdown() {},
};
const provider = new NodeTracerProvider({
  spanProcessors: [stampSession, new SimpleSpanProcessor(new OTLPTraceExporter())],
});
provider.register();

function inSpan(name, kind, work) {
  return trace.getTracer("peer").startActiveSpan(name, { kind }, (span) => work(span).finally(() => span.end()));
}

const message = (role, text, more) => ({ messageId: randomUUID(), role, parts: [{ text }], ...more });

class Echo {
  contexts = new Map();

  async execute({ taskId, contextId, task, userMessage }, bus) {
    const said = userMessage.parts[0].content.value;
    const artifact = (parts) =>
      bus.publish(
        AgentEvent.artifactUpdate(
          a2a.TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact: { artifactId: "answer", parts } }),
        ),
      );
    this.contexts.set(taskId, contextId);
    const submitted = { id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } };
    bus.publish(AgentEvent.task(task ?? a2a.Task.fromJSON(submitted)));
    this.update(bus, taskId, "TASK_STATE_WORKING");
    if (said === "vague") return this.update(bus, taskId, "TASK_STATE_INPUT_REQUIRED", "Which part?");
    await setTimeout({ slow: 600, forever: 600_000 }[said] ?? 0);
    await inSpan("invoke_agent echo", SpanKind.INTERNAL, async () =>
      artifact(said === "data" ? [{ data: { prime: true } }] : [{ text: `You said: ${said}` }]),
    );
    this.update(bus, taskId, "TASK_STATE_COMPLETED");
  }

  async cancelTask(taskId, bus) {
    console.log("canceled");
    this.update(bus, taskId, "TASK_STATE_CANCELED");
  }

  update(bus, taskId, state, note) {
    const ids = { taskId, contextId: this.contexts.get(taskId) };
    const status = { state, message: note && message("ROLE_AGENT", note, ids) };
    bus.publish(AgentEvent.statusUpdate(a2a.TaskStatusUpdateEvent.fromJSON({ ...ids, status })));
  }
}

function serve(port) {
  const app = express();
  app.use((request, response, next) => {
    if (request.method !== "POST") return next();
    const served = () => new Promise((ended) => (response.on("close", ended), next()));
    context.with(propagation.extract(context.active(), request.headers), () =>
      inSpan("POST", SpanKind.SERVER, served),
    );
  });
  for (const [name, protocolBinding, protocolVersion] of [
    ["jsonrpc-1.0", "JSONRPC", "1.0"],
    ["http-1.0", "HTTP+JSON", "1.0"],
    ["jsonrpc-0.3", "JSONRPC", "0.3"],
    ["http-0.3", "HTTP+JSON", "0.3"],
  ]) {
    const card = a2a.AgentCard.fromJSON({
      name: "echo",
      description: "Repeats the question.",
      capabilities: { streaming: true },
      supportedInterfaces: [{ url: `http://127.0.0.1:${port}/${name}/a2a`, protocolBinding, protocolVersion }],
    });
    const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), new Echo());
    const legacyCompat = { enabled: protocolVersion === "0.3" };
    const routes = protocolBinding === "JSONRPC" ? jsonRpcHandler : restHandler;
    app.use(`/${name}/${a2a.AGENT_CARD_PATH}`, agentCardHandler({ agentCardProvider: requestHandler, legacyCompat }));
    app.use(`/${name}/a2a`, routes({ requestHandler, userBuilder: UserBuilder.noAuthentication, legacyCompat }));
  }
  app.listen(port, "127.0.0.1");
}

async function call(url, binding, token, webhook) {
  const fetchImpl = (address, options) =>
    inSpan("call", SpanKind.CLIENT, () => {
      const headers = { ...options.headers, authorization: `Bearer ${token}` };
      propagation.inject(context.active(), headers);
      return fetch(address, { ...options, headers });
    });
  const transports = [new JsonRpcTransportFactory({ fetchImpl }), new RestTransportFactory({ fetchImpl })];
  const client = await new ClientFactory({ transports, preferredTransports: [binding] }).createFromUrl(url);
  const request = (text, more) => a2a.SendMessageRequest.fromJSON({ message: message("ROLE_USER", text, more) });
  const all = async (stream, events = []) => {
    for await (const event of stream) events.push(a2a.StreamResponse.toJSON(event));
    return events;
  };
  // The client does not parse a card whose security has the fields of 0.3 as well.
  const { securitySchemes } = a2a.AgentCard.toJSON(a2a.AgentCard.fromJSON(await client.getAgentCard()));
  const told = { securitySchemes };

  await inSpan("invoke_agent caller", SpanKind.INTERNAL, async (root) => {
    told.traceId = root.spanContext().traceId;
    told.asked = await all(client.sendMessageStream(request("vague")));
    const { id, contextId } = told.asked[0].task;

    const config = a2a.TaskPushNotificationConfig.fromJSON({ taskId: id, url: webhook });
    const kept = await client.createTaskPushNotificationConfig(config);
    await client.createTaskPushNotificationConfig({ ...config, id: "other" });
    await client.deleteTaskPushNotificationConfig({ taskId: id, id: "other" });
    told.webhook = (await client.getTaskPushNotificationConfig({ taskId: id, id: kept.id })).url;
    told.webhooks = (await client.listTaskPushNotificationConfig({ taskId: id })).configs.length;

    const subscription = client.resubscribeTask({ id });
    const first = a2a.StreamResponse.toJSON((await subscription.next()).value);
    await client.sendMessage(request("hooks", { taskId: id }));
    told.subscribed = await all(subscription, [first]);

    told.got = a2a.Task.toJSON(await client.getTask({ id }));
    told.listed = (await client.listTasks({ contextId })).tasks.map((task) => task.id);
    told.refused = await client.cancelTask({ id }).catch((error) => error.message);
  });
  console.log(JSON.stringify(told));
}

const [command, ...given] = process.argv.slice(2);
if (command === "serve") {
  serve(Number(given[0]));
} else {
  const baggage = propagation.createBaggage({ "session.id": { value: "from-1.0" } });
  await context.with(propagation.setBaggage(context.active(), baggage), () => call(...given));
  await provider.shutdown();
}
