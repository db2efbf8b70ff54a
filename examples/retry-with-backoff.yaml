# Retries that wait longer each time, and then stop. Pub/Sub moves what the billing consumer could not handle to its
# subscription's dead-letter topic, and this reads that topic. A consumer can also publish a failed message there itself,
# with the attributes that it came with. Only billing reads the topic billing, so no other consumer sees a retry.
project-id: my-project
ingress-subscription: billing-failed-subs

default:
  steps:
    - backoff: {first: 10s, max: 1h, attempts: 12}
    - send: billing

# Each wait is between half of its limit and all of it.
tests:
  - name: the first retry waits up to 10 seconds
    send:
      - {data: order 1, attributes: {CloudPubSubDeadLetterSourceDeliveryCount: 5}}
    expect:
      - {at: [5s, 10s], topic: billing, data: order 1, attributes: {retry-attempt: 1}}

  - name: the fourth waits up to 80 seconds, and the last up to an hour
    send:
      - {data: order 1, attributes: {retry-attempt: 3}}
      - {data: order 2, attributes: {retry-attempt: 11}}
    expect:
      - {at: [40s, 80s], topic: billing, data: order 1, attributes: {retry-attempt: 4}}
      - {at: [30m, 1h], topic: billing, data: order 2, attributes: {retry-attempt: 12}}

  - name: a message that fails its last retry is a dead letter
    send:
      - {data: order 1, attributes: {retry-attempt: 12}}
    expect:
      - {dead-letter: gave up after 12 attempts, data: order 1}
