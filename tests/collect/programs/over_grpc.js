// One trace from stock OpenTelemetry, which takes the protocol and the address from the environment.
const { trace } = require("@opentelemetry/api");
const { NodeSDK } = require("@opentelemetry/sdk-node");

const sdk = new NodeSDK({ serviceName: "orders" });
sdk.start();
const tracer = trace.getTracer("app");
tracer.startActiveSpan("invoke_agent orders", { attributes: { "session.id": "s" } }, (root) => {
  tracer.startSpan("execute_tool find_order").end();
  root.end();
});
sdk.shutdown();
