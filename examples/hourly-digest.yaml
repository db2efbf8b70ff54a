# One message for each user, an hour after their first notification, with all that came in that hour.
project-id: my-project
ingress-subscription: ingress-subs

default:
  topic-name: default-topic

routing:
  - message-type: notification
    topic-name: digests
    delay: 1h
    aggregation: all
    max-wait: 1h
    format: json

tests:
  - name: each user gets an hour's notifications in one message
    send:
      - {at: 0m, data: {likes: 1}, attributes: &one {message-type: notification, aggregation-id: user-1}}
      - {at: 10m, data: {likes: 7}, attributes: {message-type: notification, aggregation-id: user-2}}
      - {at: 59m, data: {comments: 2}, attributes: *one}
      - {at: 61m, data: {likes: 3}, attributes: *one}
    expect:
      - {at: 1h, topic: digests, data: [{likes: 1}, {comments: 2}], attributes: {aggregation-id: user-1}}
      - {at: 1h10m, topic: digests, data: [{likes: 7}], attributes: {aggregation-id: user-2}}
      - {at: 2h1m, topic: digests, data: [{likes: 3}], attributes: {aggregation-id: user-1}}

  - name: a flush sends the digest now
    send:
      - {at: 0m, data: {likes: 1}, attributes: *one}
      - {at: 5m, attributes: {<<: *one, jorel-control: flush}}
    expect:
      - {at: 5m, topic: digests, data: [{likes: 1}], attributes: {jorel-trigger: flush}}

  - name: a body that is not JSON stays out of the digest
    send:
      - {data: {likes: 1}, attributes: *one}
      - {data: <html>, attributes: *one}
    expect:
      - {at: 1h, topic: digests, data: [{likes: 1}]}
      - {dead-letter: not JSON, data: <html>}
