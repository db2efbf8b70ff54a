// graphile-worker with all its batching on. It polls every 2 s by default; the race picks what suits each race.
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { consume, publish } from "./bridge.mjs";

const connectionString = process.env.JOR_EL_POSTGRES_URL;
const logger = new Logger(() => () => {});
await run({
  logger,
  taskList: { publish },
  preset: {
    worker: {
      connectionString,
      concurrentJobs: 4000,
      pollInterval: Number(process.env.PEER_POLL_MS),
      localQueue: { size: 8000 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    },
  },
});
const utils = await makeWorkerUtils({ connectionString, logger });
// One statement for a batch of cancels, where its own remove_job takes a key at a time.
const REMOVE = "delete from graphile_worker._private_jobs where key = any($1) and locked_at is null";
consume((jobs) => {
  const lastOfEachKey = [...new Map(jobs.map((job, index) => [job.key ?? index, job])).values()];
  const added = lastOfEachKey.filter(({ cancel }) => !cancel);
  const removed = lastOfEachKey.filter(({ cancel }) => cancel).map(({ key }) => key);
  return Promise.all([
    added.length &&
      utils.addJobs(added.map(({ payload, due, key }) => ({ identifier: "publish", payload, runAt: due, jobKey: key }))),
    removed.length && utils.withPgClient((client) => client.query(REMOVE, [removed])),
  ]);
});
