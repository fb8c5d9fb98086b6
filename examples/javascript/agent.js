// An A2A agent on @a2a-js/sdk that tells where an order is. It knows nothing of onetree.
const { randomUUID } = require("node:crypto");

const { AGENT_CARD_PATH, AgentCard, Message } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { UserBuilder, agentCardHandler, jsonRpcHandler } = require("@a2a-js/sdk/server/express");
const { trace } = require("@opentelemetry/api");
const express = require("express");

const PORT = Number(process.env.PORT ?? 9003);
const ORDERS = { 1001: "was delivered on Monday", 1002: "is on its way" };

// The SDK makes no spans. An agent framework would make these two, and one for each model call.
function traced(operation, name, attributes, work) {
  const options = { attributes: { "gen_ai.operation.name": operation, ...attributes } };
  return trace.getTracer("orders").startActiveSpan(`${operation} ${name}`, options, async (span) => {
    try {
      const result = await work();
      span.setAttribute("output.value", result);
      return result;
    } finally {
      span.end();
    }
  });
}

function findOrder(number) {
  const attributes = { "gen_ai.tool.name": "find_order", "input.value": number };
  return traced("execute_tool", "find_order", attributes, () => `Order ${number} ${ORDERS[number] ?? "is unknown"}.`);
}

const executor = {
  async execute({ contextId, userMessage }, bus) {
    const question = userMessage.parts.map((part) => part.content?.value).join(" ");
    const number = question.match(/\d+/)?.[0];
    const attributes = { "gen_ai.agent.name": "orders", "input.value": question };
    const text = await traced("invoke_agent", "orders", attributes, () =>
      number ? findOrder(number) : "Please give the order's number.",
    );
    const answer = { messageId: randomUUID(), contextId, role: "ROLE_AGENT", parts: [{ text }] };
    bus.publish(AgentEvent.message(Message.fromJSON(answer)));
    bus.finished();
  },
  async cancelTask() {},
};

const card = AgentCard.fromJSON({
  name: "orders",
  description: "Tells where an order is.",
  version: "1.0.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${PORT}/`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: true },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "orders", name: "Orders", description: "Finds an order by its number.", tags: ["order"] }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);

const app = express();
app.get("/health", (request, response) => response.send("ok"));
app.use(`/${AGENT_CARD_PATH}`, agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.listen(PORT, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`orders is ready at http://127.0.0.1:${PORT}`);
});
