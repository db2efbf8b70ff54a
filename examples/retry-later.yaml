# Pub/Sub's own backoff stops at 10 minutes. To try again hours later, the billing consumer acks the message and
# publishes it to the ingress topic under a type of its own, so that shipping does not get the order twice.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: order-placed
    topic-name: [billing, shipping]
    delay: 0s
  - message-type: billing-retry
    topic-name: billing

tests:
  - name: a retry reaches only the consumer that asked for it
    send:
      - {at: 0s, data: order 1, attributes: {message-type: order-placed}}
      - {at: 2s, data: order 1, attributes: {message-type: billing-retry, delay: 4h, attempt: 2}}
    expect:
      - {at: 0s, topic: billing, data: order 1}
      - {at: 0s, topic: shipping, data: order 1}
      - {at: 4h2s, topic: billing, data: order 1, attributes: {attempt: 2}}

  - name: a consumer that crashes before its ack and asks twice gets one retry
    send:
      - {at: 0s, data: order 1, attributes: &retry {message-type: billing-retry, delay: 4h, jorel-dedup-id: order-1/2}}
      - {at: 20s, data: order 1, attributes: *retry}
    expect:
      - {at: 4h, topic: billing, data: order 1}
