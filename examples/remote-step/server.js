// A remote step that totals an order's items: node server.js [HOST:PORT] [path of step.proto]
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [
  address = "127.0.0.1:50051",
  proto = fileURLToPath(new URL("../../jorel/connectors/step.proto", import.meta.url)),
] = process.argv.slice(2);

// Returns the message's outputs: none drops it, and several split it.
function total(message) {
  const order = JSON.parse(message.data);
  if (!Array.isArray(order.items)) throw new Error("the order has no items");
  if (order.items.length === 0) return [];
  order.total = order.items.reduce((sum, item) => sum + item.cents * item.quantity, 0);
  if (!Number.isSafeInteger(order.total)) throw new Error("each item needs whole cents and a quantity");
  const attributes = { ...message.attributes, size: order.total >= 10000 ? "large" : "small" };
  return [{ ...message, data: Buffer.from(JSON.stringify(order)), attributes }];
}

function transform(call, respond) {
  const results = call.request.messages.map((message) => {
    try {
      return { outputs: total(message) };
    } catch (error) {
      return { error: String(error) }; // fails this message alone
    }
  });
  respond(null, { results });
}

const { Step } = grpc.loadPackageDefinition(protoLoader.loadSync(proto, { defaults: true })).jorel.step.v1;
const server = new grpc.Server({ "grpc.max_receive_message_length": 16_000_000 });
server.addService(Step.service, { transform });
server.bindAsync(address, grpc.ServerCredentials.createInsecure(), (error, port) => {
  if (error) {
    console.error(`cannot listen on ${address}: ${error.message}`);
    process.exit(1);
  }
  console.log(`listening on port ${port}`);
});
process.on("SIGTERM", () => server.tryShutdown(() => process.exit(0)));
