// BullMQ on a Redis that syncs its log before it answers, as Postgres does.
import { Queue, Worker } from "bullmq";
import { consume, publish } from "./bridge.mjs";

const connection = { host: "127.0.0.1", port: Number(process.env.PEER_REDIS_PORT) };
const queue = new Queue("outbox", { connection, defaultJobOptions: { removeOnComplete: true } });
new Worker("outbox", (job) => publish(job.data), { connection, concurrency: 1000 });
consume((jobs) => {
  const lastOfEachKey = [...new Map(jobs.map((job, index) => [job.key ?? index, job])).values()];
  const added = lastOfEachKey.filter(({ cancel }) => !cancel).map(({ payload, due, key }) => {
    const timestamp = Date.now();
    const delay = Math.max(1, due - timestamp);
    const debounced = payload.attributes["message-type"] === "last";
    const handle = debounced ? { deduplication: { id: key, ttl: delay, extend: true, replace: true } } : { jobId: key && `k${key}` };
    return { name: "publish", data: payload, opts: { timestamp, delay, ...handle } };
  });
  return Promise.all([queue.addBulk(added), ...lastOfEachKey.filter(({ cancel }) => cancel).map(({ key }) => queue.remove(`k${key}`))]);
});
