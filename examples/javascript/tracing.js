// Stock OpenTelemetry. By default it sends OTLP to localhost:4318, where `onetree collect` listens.
const { ExpressInstrumentation } = require("@opentelemetry/instrumentation-express");
const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");
const { NodeSDK } = require("@opentelemetry/sdk-node");

const sdk = new NodeSDK({
  serviceName: "orders",
  instrumentations: [new HttpInstrumentation(), new ExpressInstrumentation()],
});
sdk.start();

// Without this, the spans of the last five seconds would be lost.
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => sdk.shutdown().finally(() => process.exit()));
}
